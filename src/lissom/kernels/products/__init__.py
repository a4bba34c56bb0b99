"""GEMM and GEMV: the micro-kernel, packed weights, and the kernels that are built on them."""
