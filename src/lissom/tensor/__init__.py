"""Tensors with contents, dense or sparse."""

from lissom.tensor.layout import Layout
from lissom.tensor.tensor import Tensor

__all__ = ["Layout", "Tensor"]
