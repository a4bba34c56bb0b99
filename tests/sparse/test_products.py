"""Products with a Tensor: by `@`, in a Graph, and in the CSR kernel."""

import numpy as np
import pytest
import scipy.sparse

import lissom
from engine.harness import ROUNDING, Compiled, Free, Machine, assert_close, noise, weights
from lissom import Layout, ModelError, Tensor
from lissom.tensor import products
from sparse.matrices import pruned, stored


def times(x, on_left=False):
    matrix = pruned((21, 18) if on_left else (18, 21), x.dtype, density=0.5)
    return products.add_product(Tensor(matrix).to("sparse_csr")._storage, x, on_left)


@pytest.mark.parametrize("layout", Layout)
def test_either_side_compiles_once_for_any_shape(layout, monkeypatch):
    compiled, compile_graph = [], products.compile_graph
    monkeypatch.setattr(products, "compile_graph", lambda *given: compiled.append(given) or compile_graph(*given))
    array = pruned()
    tensor = stored(array, layout)
    for x in map(noise, [(18,), (18, 0), (18, 1), (18, 77), (2, 3, 18, 5)]):
        assert_close(tensor @ x, array @ x, ROUNDING)
    for x in map(noise, [(12,), (0, 12), (77, 12), (2, 3, 5, 12)]):
        assert_close(x @ tensor, x @ array, ROUNDING)
    assert len(compiled) == 2


@pytest.mark.parametrize("layout", Layout)
def test_a_product_sees_a_change_of_values(layout):
    tensor, x = stored(pruned(), layout), noise((18, 3))
    # Compiling is slow, so the sides take turns.
    multiply = (lambda w: w @ x) if list(Layout).index(layout) % 2 else (lambda w: x.T @ w.T)
    before = multiply(tensor)
    tensor._storage.values[-1] += 1
    assert_close(multiply(tensor), multiply(tensor.numpy()), ROUNDING)
    assert (multiply(tensor) != before).any()


def test_a_product_sees_a_change_of_indices():
    matrix, x = scipy.sparse.csr_array(np.diag(np.float32([1, 2, 3]))), noise((3, 2))
    tensor = Tensor(matrix)
    tensor @ x
    matrix.indices[:], matrix.indptr[1] = [2, 2, 0], 2
    assert_close(tensor @ x, matrix @ x, ROUNDING)


def test_a_product_sees_a_change_through_a_strided_view():
    whole, x = noise((2, 6, 8)), noise((4,))
    tensor = Tensor(whole[:, ::-2, ::2])
    tensor @ x
    whole[1, 1, 2] = 9
    assert_close(tensor @ x, whole[:, ::-2, ::2] @ x, ROUNDING)


def test_zeros_and_denormals_of_a_dense_tensor_count():
    array, x = np.eye(256, dtype="float32") * np.float32(1e-40), np.full((64, 256), 2.0**100, "float32")
    x[0, 0] = np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(x @ Tensor(array), x @ array)


@pytest.mark.parametrize("dtypes", ["float32 float64", "int8 int8", "uint8 int64", "bool bool", "float16 float16"])
def test_dtypes_promote_as_in_numpy(dtypes):
    first, second = dtypes.split()
    array, x = pruned(dtype=first), noise((18, 11), second)
    assert_close(Tensor(array).to("sparse_csr") @ x, array @ x, 1e-3 if first == "float16" else ROUNDING)


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (4, 4), (1, 1)])
def test_matrices_without_entries(shape):
    tensor = Tensor(np.zeros(shape)).to("sparse_csc")
    assert_close(tensor @ np.ones((shape[1], 3)), np.zeros((shape[0], 3)), 0)
    assert_close(np.ones((3, shape[0])) @ tensor, np.zeros((3, shape[1])), 0)


@pytest.mark.parametrize("shapes", [((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((2, 3, 4), (5, 1, 4, 2))])
def test_strided_tensors_of_other_ranks(shapes):
    a, b = map(noise, shapes)
    assert_close(Tensor(a) @ b, a @ b, ROUNDING)
    assert_close(a @ Tensor(b), a @ b, ROUNDING)


@pytest.mark.parametrize("machine", [Machine(threads=3, eager=True), Machine("wide"), Machine("baseline")])
def test_every_kind_of_remainder_without_a_copy(machine):
    compiled = Compiled(lambda x: times(x, on_left=True) + 1, (18, Free(1)), machine=machine)
    assert [step.kernel for step in compiled.plan.steps] == ["csr matmul"]
    for columns in (1, 2, 8, 19, 63, 64, 65, 127, 256):
        compiled.check((18, columns), peer=False)


@pytest.mark.parametrize(("depth", "columns"), [(129, 64), (256, Free(150)), (450, 200)])
def test_deep_matrices_go_in_bands(depth, columns):
    matrix = Tensor(pruned((803, depth))).to("sparse_csr")._storage
    compiled = Compiled(
        lambda x: products.add_product(matrix, x, True) + 1, (depth, columns), machine=Machine(threads=2)
    )
    compiled.check((depth, columns), peer=False)


@pytest.mark.parametrize("shape", [(18,), (5, 18), (2, 37, 18), (Free(3), Free(7), 18)])
def test_rows_with_an_epilogue(shape):
    compiled = Compiled(lambda x: times(x) * weights(x, 21), shape, machine=Machine(threads=2, eager=True))
    compiled.check(shape, peer=False)


def test_a_graph_keeps_products_sparse_and_densifies_the_rest():
    array, x, g = pruned(), noise((5, 12)), lissom.Graph()
    tensor, given = stored(array, Layout.SPARSE_BSC), g.input("x", ["n", 12])
    held = g.constant(tensor)
    for result in (given @ tensor, tensor.T @ given.T, held.T @ given.T, given[0, 0] * held, given[0, 0] + tensor):
        g.output(result)
    assert str(g).count("SparseMatMul") == 3
    expected = (x @ array, (x @ array).T, (x @ array).T, x[0, 0] * array, x[0, 0] + array)
    for found, wanted in zip(lissom.load(g)(x), expected, strict=True):
        assert_close(found, wanted, ROUNDING)


def test_an_enormous_constant_is_only_for_products():
    g = lissom.Graph()
    held = g.constant(Tensor(scipy.sparse.eye_array(100_000, dtype="float32")))
    g.output(held @ g.input("x", [100_000]))
    assert_close(lissom.load(g)(x := noise((100_000,))), x, 0)
    with pytest.raises(ModelError, match="too large to make dense"):
        g.relu(held)
