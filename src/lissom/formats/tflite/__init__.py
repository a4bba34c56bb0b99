"""Reading and writing TFLite models."""
