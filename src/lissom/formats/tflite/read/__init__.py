"""From a TFLite file to a graph."""
