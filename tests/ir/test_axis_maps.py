"""What operators say about their axes and elements agrees with their NumPy meaning."""

from dataclasses import replace

import numpy as np
import pytest

from engine.forests import FEATURES, random_forest
from lissom import ops
from lissom.graph.folding import evaluate
from lissom.ir import dims
from lissom.ir.dtypes import F32, I8, I32, I64
from lissom.ir.guards import Checks
from lissom.ir.padding import Padding, PaddingMode
from lissom.ir.types import TensorType, replace_at
from lissom.ops import text
from lissom.ops.axis_map import Link, reshaped_runs, reshaping
from lissom.ops.fused import Attention, Formula, Fused, GroupNorm, Term, VisibleRange, WideningMatMul, WideningResize
from lissom.ops.integer import DequantizingMatMul, IntegerConv, IntegerMatMul, Lookup, RoundBlocks, RoundedMatMul
from lissom.ops.keys import Keys

ADD = Formula((Term(ops.Pointwise("add", F32), (0, 1)),))


def cases(rng):
    """Operators with random attributes and operands."""

    def pick(*options):
        return options[rng.integers(len(options))]

    def real(*shape):
        return rng.standard_normal(shape).astype(F32)

    def whole(*shape, dtype=I8):
        return rng.integers(-2, 2, shape).astype(dtype)

    def thinned(*shape):
        return [pick(1, length, length) for length in shape]

    shape = a, b, c, d = tuple(rng.integers(2, 5, 4).tolist())
    x, axis, last = real(*shape), pick(0, 1, 2, 3), pick(False, True)
    axes, batch = tuple(sorted({axis, pick(0, 1, 2, 3)})), pick((a, b), (b,), (a, 1), ())
    window = ops.Window((2, 2), (1, 2), (1, 1), ((1, 0), (0, 1)))
    filters = (3, 2, 2, d) if last else (3, b, 2, 2)
    blocks = pick(None, ops.Blocks(axis, 2))
    scales = thinned(*(replace_at(shape, axis, -(-shape[axis] // 2)) if blocks else shape))
    cuts = [pick((0, n, 1), (0, n, 1), (1, n - 1, 1), (n - 1, n, -1)) for n in shape]
    widths = tuple(pick((0, 0), (0, 0), (1, 0), (1, 2)) for _ in shape)
    sampling = ops.Sampling(axis, shape[axis], 1, 1, 2)
    csr = np.array([0, 1, 3]), np.array([1, 0, 1]), real(3)

    yield ops.Reshape(pick((a * b, c, d), (a, 1, b * c, d), (b, a, d * c), (d, c, b, a))), x
    yield ops.Reshape(shape), x.reshape(pick((a * b, 1, c, d), (a, -1)))
    yield ops.Transpose(tuple(rng.permutation(4).tolist())), x
    yield ops.Slice(*zip(*cuts, strict=True)), x
    yield ops.Expand(shape), real(*thinned(*shape))
    yield ops.Concat(axis), x, real(*replace_at(shape, axis, 1))
    yield ops.Pad(Padding(widths, pick(*PaddingMode))), x
    yield ops.Pad(Padding(widths)), x, real(1, 1, 1, 1)
    yield ops.Gather(axis), x, whole(*pick((), (3,), (2, 3)), dtype=I64)
    yield ops.Gather(axis % 3), x, whole(3, 1, dtype=I64), whole(*pick((2,), (3, 2)), dtype=I64)
    yield ops.Pointwise("sub", F32), real(*thinned(*shape)), real(*thinned(*shape))
    yield ops.Reduce(pick("sum", "mean", "prod", "min", "max"), axes), x
    yield ops.Norm(axes, 1e-3), x
    yield GroupNorm(1 + axis % 3, pick(1, shape[1 + axis % 3]), 1e-3), x
    yield ops.ArgReduce("max", axis), x
    yield ops.Softmax(axis), x
    yield ops.Cumulative("sum", axis), x
    yield ops.TopK(2, axis), x
    yield ops.Resize(pick("nearest", "linear", "cubic"), (sampling,)), x
    yield WideningResize("linear", (sampling,)), np.uint8(abs(x) * 50)
    yield ops.Quantize("half_even", blocks=blocks), x, real(*scales), whole(*scales)
    yield ops.Dequantize(blocks=blocks), whole(*shape), real(*scales), whole(*scales)
    yield ops.MatMul(), x, real(*batch, d, 3)
    yield ops.MatMul(), real(*batch, 3, c), x
    yield IntegerMatMul(zero=1), whole(*shape), whole(d, 3)
    yield DequantizingMatMul(2), real(a, b, 4), whole(4, 3), real(2, 3), whole(2, 3)
    yield RoundBlocks(4, d), x
    yield RoundedMatMul(4), RoundBlocks(4, 8).evaluate(real(a, b, 8)), whole(8, 3), real(2, 3), whole(2, 3)
    yield WideningMatMul(), x, real(d, 3).astype(np.float16)
    yield ops.SparseMatMul(c if last else d, 2, last), x, *csr
    yield ops.Conv(window, channels_last=last), x, real(*filters)
    yield IntegerConv(window, channels_last=last), whole(*shape), whole(*filters)
    yield ops.ConvTranspose(window, channels_last=last), x, real(*filters)
    yield ops.Pool(window, pick("max", "mean"), channels_last=last), x
    bordered = replace(window, border=Padding(window.pads, PaddingMode.ANTI_PERIODIC))
    yield ops.Pool(bordered, "max", channels_last=last), x
    image, shifts = (real(a, c, d, n) if last else real(a, n, c, d) for n in (b, 2))
    yield ops.GridSample(pick("linear", "cubic"), channels_last=last), image, shifts
    point = ops.Window.plain((1, 1))
    yield ops.DeformConv(point, channels_last=last), image, real(*((3, 1, 1, b) if last else (3, b, 1, 1))), shifts
    for regional in (ops.RoiAlign, ops.RoiPool):
        yield regional((2, 1), channels_last=last), x, real(3, 4) + F32.type([0, 0, 2, 2]), whole(3)
    yield Fused(None, 0, ADD), x, real(*thinned(*shape))
    yield Fused(ops.MatMul(), 2, ADD), x, real(*batch, d, 3), real(*thinned(a, b, c, 3))
    masks = real(*thinned(a, b, c, 5)), real(*thinned(a, b, c, 5))
    yield ops.Find(Keys(x.ravel()[::2])), x
    yield Attention(ADD, 1, ADD), x, real(*batch, d, 5), real(*batch, 5, 3), *masks
    yield VisibleRange(), x > 0
    yield ops.SquaredDistances(), real(a, b), real(b, c)
    yield Lookup.of(rng.integers(0, 256, 256, np.uint8)), rng.integers(0, 256, (a, b), np.uint8)
    yield ops.PairwiseCoupling(3), abs(real(a, 3)) % 1
    yield ops.TreeEnsemble(random_forest(a)), real(b, FEATURES)
    words = np.array(["a", "B", "cd"], object)[rng.integers(0, 3, (a, b))]
    yield text.Recase("UPPER"), words
    yield text.MurmurHash(0, I32), words
    yield text.CountGrams(text.Grams(words[0, :1], (0,), np.array([1]), real(1)), (1,), 0, False), words


def types(arrays):
    return [TensorType(array.dtype, array.shape) for array in arrays]


def part(array, axis, start, stop, parts):
    if axis is None:
        return array
    size = array.shape[axis] // parts
    return array.take(range(start * size, stop * size), axis)


@pytest.mark.parametrize("seed", range(30))
def test_slicing_along_a_mapped_axis_commutes_with_the_operator(seed):
    rng = np.random.default_rng(seed)
    for op, *operands in cases(rng):
        op.infer(Checks(), *types(operands))
        results = evaluate(op, operands)
        for axis, link in op.axis_map(*types(operands)).items():
            parts = results[0].shape[axis]
            if link.regrouped:
                parts = np.gcd(parts, operands[0].shape[link.sources[0]])
            cut = *sorted(rng.choice(parts + 1, 2, replace=False)), parts
            expected = [part(result, axis, *cut) for result in results]
            sliced = [part(x, source, *cut) for x, source in zip(operands, link.sources, strict=True)]
            for actual, wanted in zip(evaluate(op.resized(expected[0].shape), sliced), expected, strict=True):
                if wanted.dtype.hasobject:
                    assert actual.tolist() == wanted.tolist()
                    continue
                np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5, err_msg=f"{op}, axis {axis}", strict=True)


def test_every_operator_with_a_map_is_tried():
    def family(kind):
        return {kind}.union(*map(family, kind.__subclasses__()))

    tried = {type(op) for op, *_ in cases(np.random.default_rng(0))}
    mapped = {kind for kind in family(ops.Op) if kind.axis_map is not ops.Op.axis_map and not kind.__subclasses__()}
    assert mapped <= tried


def test_a_reshape_links_the_outermost_axes_of_what_it_merges_or_splits():
    n, m = dims.symbol("n"), dims.symbol("m")
    old, new = (n, 1, m, 6, 5), (n * m, 2, 3, 1, 5)
    assert reshaping(old, new) == {0: Link((0,), regrouped=True), 1: Link((3,), regrouped=True), 4: Link((4,))}
    assert reshaped_runs(old, new) == [([0, 2], [0]), ([3], [1, 2]), ([4], [4])]
    assert reshaping((n, m), (n, m // 2, 2))[0] == Link((0,))
    assert reshaped_runs((n, m), (n, m // 2, 2)) is None
    assert reshaping((2, 0, 3), (2, 3, 0)) == {}


@pytest.mark.parametrize("seed", range(10))
def test_an_operator_that_only_picks_commutes_with_an_increasing_function(seed):
    for op, *operands in cases(np.random.default_rng(seed)):
        if picked := op.picks_from(tuple(operands)):
            # Zero stays, since it is what a Pad adds.
            (result,) = evaluate(op, [*map(np.expm1, picked), *operands[len(picked) :]])
            np.testing.assert_allclose(result, np.expm1(*evaluate(op, operands)), 1e-6, err_msg=str(op))
