"""From a graph to a TFLite file."""
