"""Layouts, conversions, and exchange with SciPy and PyTorch."""

import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from engine.systems import on_linux
from lissom import InputError, Layout, Tensor
from sparse.matrices import pruned, stored


def test_layouts_have_codes_and_names():
    assert [layout.code for layout in Layout] == [0, 1, 2, 2, 2, 2]
    assert Layout("sparse_csr") is Layout.SPARSE_CSR


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "bool"])
def test_any_layout_converts_to_any_other(dtype):
    array = pruned(dtype=dtype)
    for source, target in itertools.product(Layout, Layout):
        tensor = stored(stored(array, source), target)
        assert (tensor.layout, tensor.shape, tensor.nnz) == (target, array.shape, np.count_nonzero(array))
        assert_array_equal(tensor.numpy(), array, strict=True)
        assert_array_equal(tensor.T.numpy(), array.T, strict=True)


@pytest.mark.parametrize("name", ["coo", "csr", "csc", "bsr"])
def test_scipy_shares_buffers(name):
    matrix = scipy.sparse.csr_array(pruned()).asformat(name)
    tensor = Tensor(matrix)
    back = tensor.to_scipy()
    assert (tensor.layout.value, back.format) == (f"sparse_{name}", name)
    for part in ("data", "row", "col") if name == "coo" else ("data", "indices", "indptr"):
        assert np.shares_memory(getattr(back, part), getattr(matrix, part))


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support")
@pytest.mark.parametrize("layout", Layout)
def test_torch_shares_values(layout):
    torch = pytest.importorskip("torch")
    array = pruned()
    tensor = stored(array.copy(), layout)
    theirs = tensor.to_torch()
    assert theirs.layout == getattr(torch, layout.value)
    assert_array_equal(theirs.to_dense(), array)
    assert_array_equal(tensor.T.to_torch().to_dense(), array.T)
    back = Tensor(theirs)
    values = {Layout.STRIDED: lambda: theirs, Layout.SPARSE_COO: theirs._values}.get(layout, theirs.values)
    values().mul_(2)
    assert back.layout is layout
    assert_array_equal([tensor.numpy(), back.numpy()], [2 * array] * 2)


def test_duplicates_are_summed_in_a_copy():
    coo = scipy.sparse.coo_array(([1.0, 2, 4], ([1, 0, 1], [0, 1, 0])), (2, 2))
    csr = scipy.sparse.csr_array(([2.0, 1, 4], [1, 0, 0], [0, 1, 3]), (2, 2))
    for matrix in (coo, csr):
        tensor = Tensor(matrix)
        assert (tensor.nnz, tensor.numpy().tolist(), len(matrix.data)) == (2, [[0, 2], [5, 0]], 3)


@pytest.mark.parametrize(
    ("name", "part", "position", "value", "complaint"),
    [
        ("coo", "row", 0, 12, "row index 12"),
        ("csr", "indices", 0, -1, "column index -1"),
        ("csc", "indices", 0, 12, "row index 12"),
        ("csr", "indptr", 0, 1, "must run from 0"),
        ("csr", "indptr", 3, 999, "must not decrease"),
        ("bsr", "indices", 0, 18, "column index 18"),
    ],
)
def test_bad_structure_is_refused_whenever_it_appears(name, part, position, value, complaint):
    matrix = scipy.sparse.csr_array(pruned()).asformat(name)
    tensor = Tensor(matrix)
    getattr(matrix, part)[position] = value
    for use in (lambda: Tensor(matrix), tensor.numpy, tensor.to_scipy, lambda: tensor @ np.ones(18)):
        with pytest.raises(InputError, match=complaint):
            use()


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: Tensor(pruned()).to("csr"), "none of the layouts"),
        (lambda: Tensor(pruned()).to("sparse_csr", 2), "has no blocks"),
        (lambda: Tensor(pruned()).to("sparse_bsr", 5), "do not tile"),
        (lambda: Tensor(np.ones(3)).to("sparse_coo"), "hold matrices"),
        (lambda: Tensor([1j]), "complex128"),
        (lambda: Tensor(pruned()) @ np.ones(5), r"cannot multiply \[12, 18\] by \[5\]"),
    ],
)
def test_mistakes(mistake, complaint):
    with pytest.raises(InputError, match=complaint):
        mistake()


def test_a_tensor_and_its_copies_multiply_by_what_the_buffers_hold():
    matrix, x = scipy.sparse.csr_array(pruned(dtype="int32")), np.arange(18)
    tensor = Tensor(matrix)
    before = tensor @ x
    matrix.data *= 2
    assert_array_equal(pickle.loads(pickle.dumps(tensor)) @ x, 2 * before)
    assert_array_equal(Tensor(tensor) @ x, 2 * before)
    assert_array_equal(tensor @ x, 2 * before)
    matrix.indices[:] = 1 << 30
    with pytest.raises(InputError, match="out of range"):
        tensor @ x


HUGE = """
import re, sys, numpy as np, lissom
g = lissom.Graph()
g.output(g.input("x", [2]) + 1)
lissom.load(g)
assert not {"scipy", "torch"} & set(sys.modules)

import scipy.sparse
n, random = 1_000_000, np.random.default_rng(0)
matrix = scipy.sparse.coo_array((random.random(n), random.integers(n, size=(2, n))), (n, n))
tensor, x = lissom.Tensor(matrix), random.random(n)
for layout, block in [("csc", None), ("bsr", 2), ("bsc", None), ("csr", None), ("coo", None)]:
    tensor = tensor.to(f"sparse_{layout}", block)
np.testing.assert_allclose(tensor @ x, matrix @ x)
np.testing.assert_allclose(x @ tensor, x @ matrix)
print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
"""


@on_linux
def test_nothing_goes_through_dense():
    assert int(subprocess.check_output([sys.executable, "-c", HUGE])) * 1024 < 1e9
