"""The core operators. Each is one class: its type rule, its NumPy meaning, and what it does to axes."""

from lissom.ops.base import Op
from lissom.ops.conv import Conv, ConvTranspose, Pool, Window
from lissom.ops.coupling import PairwiseCoupling
from lissom.ops.fractions import SimplestFraction
from lissom.ops.indexing import Gather, Scatter
from lissom.ops.keys import Find
from lissom.ops.matmul import MatMul, SquaredDistances
from lissom.ops.movement import Concat, Expand, Movement, Pad, Reshape, Slice, Transpose
from lissom.ops.order import Cumulative, TopK
from lissom.ops.pointwise import Pointwise
from lissom.ops.quantize import Blocks, Dequantize, Quantize
from lissom.ops.random import Random
from lissom.ops.recurrent import Activation, Recurrent
from lissom.ops.reduce import ArgReduce, Norm, Reduce, Softmax
from lissom.ops.regions import RoiAlign, RoiPool
from lissom.ops.resize import Resize, Sampling
from lissom.ops.sampling import DeformConv, GridSample
from lissom.ops.selection import NonMaxSuppression, NonZero, Unique
from lissom.ops.sizes import Iota, Measure, Sizes
from lissom.ops.sparse import SparseMatMul
from lissom.ops.trees import TreeEnsemble

__all__ = [
    "Activation",
    "ArgReduce",
    "Blocks",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Cumulative",
    "DeformConv",
    "Dequantize",
    "Expand",
    "Find",
    "Gather",
    "GridSample",
    "Iota",
    "MatMul",
    "Measure",
    "Movement",
    "NonMaxSuppression",
    "NonZero",
    "Norm",
    "Op",
    "Pad",
    "PairwiseCoupling",
    "Pointwise",
    "Pool",
    "Quantize",
    "Random",
    "Recurrent",
    "Reduce",
    "Reshape",
    "Resize",
    "RoiAlign",
    "RoiPool",
    "Sampling",
    "Scatter",
    "SimplestFraction",
    "Sizes",
    "Slice",
    "Softmax",
    "SparseMatMul",
    "SquaredDistances",
    "TopK",
    "Transpose",
    "TreeEnsemble",
    "Unique",
    "Window",
]
