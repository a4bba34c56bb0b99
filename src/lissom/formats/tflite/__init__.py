"""Reading and writing TFLite models."""

from lissom.formats.tflite.reader import read
from lissom.formats.tflite.registry import all_importers

__all__ = ["all_importers", "read"]
