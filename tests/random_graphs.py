"""Small random graphs, each decided by a seed.

A graph grows by moves. A move takes a tensor and gives a new one, or None if it does not suit that tensor; to cover
another operator or pattern, add a move. Tensors are worked out for sample sizes as the graph grows, so that a move
which makes an empty, huge or ill-conditioned tensor is undone.
"""

import random
from dataclasses import dataclass, replace

import numpy as np

from lissom import InputError, PaddingMode, ops
from lissom.graph import Graph, build, pointwise
from lissom.graph.interpreter import interpret
from lissom.ir import dims
from lissom.ir.dtypes import F16, F32, I32
from lissom.ir.guards import OpError
from lissom.ir.padding import Padding, no_widths, same_widths
from lissom.ir.types import replace_at, to_channels_first, to_channels_last

MOST_ELEMENTS = 20_000
LARGEST_VALUE = 50
CHANNELS = (1, 2, 3, 4, 5, 8, 9, 16, 17, 24)
# The second kind hangs on exact arithmetic, which other engines do not promise.
MOVES, EXACTING_MOVES = [], []


@dataclass
class Problem:
    graph: Graph
    # Two sets of feeds, which differ in every size that the graph leaves open.
    feeds: list


def random_problem(seed, moves=None, exacting=False):
    grower = Grower(seed, MOVES + EXACTING_MOVES * exacting)
    length = moves or grower.rng.randint(3, 12)
    while len(grower.made) < length:
        grower.try_move()
    return grower.finish()


class Grower:
    def __init__(self, seed, moves):
        self.moves = moves
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.graph, self.feeds = Graph(), [{}, {}]
        self.constants, self.made = {}, []
        self.last = self.chance(0.5)
        side = self.rng.randint(3, 9)
        space = (
            [side] * 2 if self.chance(0.3) else [self.rng.randint(2, 12) for _ in range(self.pick(1, 2, 2, 2, 2, 3))]
        )
        batch, channels = self.pick(1, 1, 2, 3), side if self.chance(0.2) else self.pick(*CHANNELS)
        is_open = self.chance(0.5)
        axes = [(batch, is_open and self.chance(0.7)), *((n, is_open and self.chance(0.7)) for n in space)]
        axes.insert(len(axes) if self.last else 1, (channels, False))
        growth = [self.rng.randint(1, 3) * varies for _, varies in axes]
        self.inputs = [self._input(f"x{i}", [n for n, _ in axes], growth) for i in range(self.pick(1, 1, 2))]

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *choices):
        return self.rng.choice(choices)

    def axes(self, x):
        return tuple(sorted(self.rng.sample(range(x.rank), self.rng.randint(1, x.rank))))

    def constant(self, shape, scale=1.0):
        """Often one that the graph holds already."""
        key = tuple(shape), scale
        if key not in self.constants or self.chance(0.4):
            self.constants[key] = self.graph.constant(self._pruned(self.numbers.standard_normal(key[0])) * scale, F32)
        return self.constants[key]

    def broadcastable(self, x):
        """A constant that stretches to `x`: mostly one for each channel."""
        channels = x.rank - 1 if self.last else 1
        kept = [channels] if self.chance(0.6) else [axis for axis in range(x.rank) if self.chance(0.5)]
        return self.constant([n if axis in kept and isinstance(n, int) else 1 for axis, n in enumerate(x.shape)])

    def sibling(self, x, fits):
        """Another tensor that `fits`, which joins two branches; failing that, `x`."""
        return self.pick(*[y for y in self.inputs + self.made if y is not x and y.rank == x.rank and fits(y)] or [x])

    def image(self, x):
        """The format to treat `x` in, with its size and channels."""
        if x.rank < 3:
            raise OpError("not an image")
        last = self.last != self.chance(0.1)
        channels = x.shape[-1 if last else 1]
        if not isinstance(channels, int):
            raise OpError("the channels vary")
        return last, build.spatial_size(x, last), channels

    def widths(self, rank, least=0, most=2):
        return tuple((self.rng.randint(least, most), self.rng.randint(least, most)) for _ in range(rank))

    def window(self, size):
        kernel = (1,) * len(size) if self.chance(0.2) else tuple(self.pick(1, 2, 3, 3, 3, 5) for _ in size)
        strides, dilations = (tuple(self.pick(*[1] * ones, 2, 2, 3) for _ in size) for ones in (5, 12))
        same = same_widths(size, kernel, strides, dilations, lower=self.chance(0.3))
        return ops.Window(
            kernel, strides, dilations, self.pick(same, same, no_widths(len(size)), self.widths(len(size)))
        )

    def try_move(self):
        tensors = self.inputs + self.made
        x = tensors[-1] if self.chance(0.7) else self.pick(*tensors)
        move, guards = self.pick(*self.moves), dict(self.graph.checks.guards)
        self.graph.checks.origin = f"{move.__name__} {len(self.made)}"
        with self.graph.at(self.graph.checks.origin):
            try:
                y = move(self, x)
                is_kept = y is not None and y.producer is not None and y not in tensors and self._is_sound(y)
            except (OpError, InputError):
                is_kept = False
        if is_kept:
            self.made.append(y)
            self.graph.output(f"t{len(self.made)}", y)
        else:
            self.graph.checks.guards = guards
            self.graph.prune()

    def finish(self):
        """The ends of all branches are outputs, and a few other tensors."""
        everything, graph = self.graph.outputs, self.graph
        graph.outputs = {name: x for name, x in everything.items() if len(x.uses) == 1 or self.chance(0.1)}
        return Problem(graph.copy(), self.feeds)

    def _input(self, name, sizes, growth):
        for step, feeds in enumerate(self.feeds):
            feeds[name] = self.numbers.standard_normal(np.add(sizes, np.multiply(growth, step)), F32)
        return self.graph.input(name, F32, [None if more else n for n, more in zip(sizes, growth, strict=True)])

    def _pruned(self, array):
        """Now and then with zeros, scattered or in whole slices."""
        if array.size < 4 or self.chance(0.7):
            return array
        kept = self.pick(range(array.ndim), [0], [array.ndim - 1], [min(1, array.ndim - 1)])
        return array * (self.numbers.random([n if axis in kept else 1 for axis, n in enumerate(array.shape)]) < 0.4)

    def _is_sound(self, y):
        """Whether the tensor is of modest size and magnitude, and hardly stirred by rounding in the inputs."""
        for feeds in self.feeds:
            array = self._array(y, feeds)
            if not (0 < array.size <= MOST_ELEMENTS and 0.01 < np.abs(array).max() < LARGEST_VALUE):
                return False
        nudged = {name: x + 1e-6 * self.numbers.standard_normal(x.shape, F32) for name, x in feeds.items()}
        return np.abs(self._array(y, nudged) - array).max() < 2e-5 * np.abs(array).max()

    def _array(self, y, feeds):
        arrays = {}
        interpret(self.graph, feeds, lambda node, results: arrays.update(zip(node.outputs, results, strict=True)))
        return arrays[y]


def move(weight=1, among=MOVES):
    def register(function):
        among.extend([function] * weight)
        return function

    return register


@move(2)
def activation(g, x):
    return pointwise(g.pick("relu", "relu", "sigmoid", "tanh", "gelu", "hard_swish", "abs", "neg", "erf"), x)


@move()
def spelled_out(g, x):
    """Activations as exporters write them, for the passes to recognise."""
    match g.rng.randrange(5):
        case 0:
            return x * (pointwise("erf", x / 2**0.5) + 1) * 0.5
        case 1:
            return x * pointwise("clip", x + 3, 0, 6) / 6
        case 2:
            return build.where(x < 0, x * g.broadcastable(x), x)
        case 3:
            return pointwise("pow", x, g.pick(1, 2, 3))
    return x * pointwise("sigmoid", x)


@move(2)
def affine(g, x):
    for _ in range(g.pick(1, 2, 3)):
        c = g.pick(g.broadcastable(x), g.broadcastable(x), 0, 1, 0.5)
        x = g.pick(lambda x, c: x + c, lambda x, c: x - c, lambda x, c: c - x, lambda x, c: c * x, _divided)(x, c)
    return x


def _divided(x, c):
    return x / (c * c + 1)


@move(3)
def join(g, x):
    def broadcasts(y):
        return all(1 in (m, n) or m == n or not dims.is_static((m, n)) for m, n in zip(x.shape, y.shape, strict=True))

    return pointwise(g.pick("add", "add", "sub", "mul", "max", "min"), x, g.sibling(x, broadcasts))


@move()
def pad(g, x):
    widths = tuple(pair if g.chance(0.5) else (0, 0) for pair in g.widths(x.rank, -1, g.pick(2, 7)))
    return build.pad(x, widths, g.pick(*PaddingMode), g.pick(0, 1.5))


def _maybe_padded(g, x, last):
    if g.chance(0.5):
        return x
    space = g.widths(x.rank - 2, most=g.pick(1, 2, 4))
    widths = ((0, 0), *space, (0, 0)) if last else ((0, 0), (0, 0), *space)
    return build.pad(x, widths, g.pick(*PaddingMode), g.pick(0, -1.5))


def _weights(g, last, channels, kernel):
    """Dense, grouped or depthwise weights, and the number of groups."""
    groups = g.pick(1, 1, channels, g.pick(*(n for n in range(1, channels + 1) if channels % n == 0)))
    outputs = g.pick(channels, *CHANNELS) if groups == 1 else groups * g.pick(1, 1, 2, 3)
    shape = (outputs, *kernel, channels // groups) if last else (outputs, channels // groups, *kernel)
    return g.constant(shape, float(np.prod(shape[1:])) ** -0.5), groups


@move(5)
def conv(g, x):
    last, _, channels = g.image(x)
    x = _maybe_padded(g, x, last)
    window = g.window(build.spatial_size(x, last))
    weights, groups = _weights(g, last, channels, window.kernel)
    y = g.graph.add(ops.Conv(window, groups, channels_last=last), x, weights)
    return affine(g, y) if g.chance(0.5) else y


@move()
def conv_transpose(g, x):
    last, size, channels = g.image(x)
    window = replace(g.window(size), pads=g.widths(len(size), -1, 1))
    weights, groups = _weights(g, last, channels, window.kernel)
    return g.graph.add(ops.ConvTranspose(window, groups, channels_last=last), x, weights)


@move(2)
def pool(g, x):
    (last, _, _), kind = g.image(x), g.pick("max", "mean")
    if g.chance(0.15):
        return build.global_pool(kind, x, last)
    x = _maybe_padded(g, x, last)
    size = build.spatial_size(x, last)
    window = g.window(size)
    counted = window.pads if kind == "mean" and g.chance(0.4) else None
    if counted is None and g.chance(0.3):
        window = build.ceil_mode(window, size)
    elif g.chance(0.2):
        window = replace(window, border=Padding(g.widths(len(size)), g.pick(*PaddingMode), 0.5))
    return g.graph.add(ops.Pool(window, kind, counted, channels_last=last), x)


@move()
def resize(g, x):
    last, size, _ = g.image(x)
    samplings = []
    for axis, old in enumerate(size, 1 if last else 2):
        new = g.pick(old * 2, old * 2, old * 3 // 2, (old + 1) // 2, 5)
        half_pixel, asymmetric, corners = (2 * old, old - new, 2 * new), (old, 0, new), (old - 1, 0, new - 1)
        samplings.append(ops.Sampling(axis, new, *g.pick(half_pixel, asymmetric, corners)))
    return g.graph.add(ops.Resize(g.pick("nearest", "nearest", "linear", "linear", "cubic"), tuple(samplings)), x)


@move(2)
def transpose(g, x):
    if x.rank < 3 or g.chance(0.5):
        return x.transpose(g.rng.sample(range(x.rank), x.rank))
    g.last = not g.last
    return x.transpose((to_channels_last if g.last else to_channels_first)(x.rank))


@move(2)
def reshape(g, x):
    axis = g.rng.randrange(x.rank)
    if x.rank > 1 and g.chance(0.5):
        axis = min(axis, x.rank - 2)
        return x.reshape((*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))
    length = x.shape[axis]
    factor = g.pick(*(n for n in range(1, 5) if length % n == 0))
    return x.reshape(replace_at(x.shape, axis, *g.rng.sample([factor, length // factor], 2))) if x.rank < 5 else None


@move(2)
def cut(g, x):
    bounds = g.pick(None, None, 1, 2, -2), g.pick(None, None, 3, -1)
    return build.slice_axis(x, g.rng.randrange(x.rank), *bounds, g.pick(1, 1, 1, 2, -1, -2))


@move(2)
def concat(g, x):
    axis = g.pick(g.rng.randrange(x.rank), x.rank - 1 if g.last else min(1, x.rank - 1))
    other = g.sibling(x, lambda y: replace_at(y.shape, axis) == replace_at(x.shape, axis))
    parts = [x, other, *g.pick([], [], [x], [activation(g, x)])]
    if dims.is_static(x.shape) and g.chance(0.2):
        parts.append(g.constant(x.shape))
    return build.concat(g.rng.sample(parts, len(parts)), axis)


@move()
def expand(g, x):
    return x.expand([g.pick(1, 3) if n == 1 else n for n in x.shape])


@move()
def gather(g, x):
    indices = g.graph.constant(g.numbers.integers(-2, 2, g.pick((3,), (2, 2))))
    return build.gather(x, indices, g.rng.randrange(x.rank)) if x.rank < 5 else None


@move(2)
def reduce(g, x):
    axes = g.axes(x)
    return build.reduce(g.pick("sum", "mean", "mean", "max", "min"), x, axes, len(axes) == x.rank or g.chance(0.7))


@move()
def softmax(g, x):
    return g.graph.add(ops.Softmax(g.rng.randrange(x.rank), log=g.chance(0.3)), x)


@move(2)
def norm(g, x):
    axes = g.pick((x.rank - 1,), g.axes(x))
    if g.chance(0.6):
        return g.graph.add(ops.Norm(axes, 1e-2, centred=g.chance(0.7)), x)
    deviation = x - build.reduce("mean", x, axes)
    return deviation / pointwise("sqrt", build.reduce("mean", pointwise("pow", deviation, 2), axes) + 1e-2)


@move(3)
def matmul(g, x):
    if x.rank > 1 and g.chance(0.4):
        other = g.sibling(x, lambda y: y.shape[:-2] == x.shape[:-2] and y.shape[-1] == x.shape[-1])
        return x @ other.move_axis(-1, -2) * 0.25
    if x.rank > 1 and isinstance(rows := x.shape[-2], int) and g.chance(0.2):
        return g.constant((g.pick(*CHANNELS), rows), rows**-0.5) @ x
    if not isinstance(depth := x.shape[-1], int):
        return None
    weights = g.constant((depth, columns := g.pick(*CHANNELS)), depth**-0.5)
    return x @ weights if g.chance(0.7) else (x.reshape([-1, depth]) @ weights).reshape([*x.shape[:-1], columns])


@move()
def attention(g, x):
    if x.rank < 2:
        return None
    keys, values = (g.sibling(x, lambda y: y.shape == x.shape) for _ in range(2))
    scores = x @ keys.move_axis(-1, -2) * 0.25
    masked = g.pick(scores, scores + g.broadcastable(scores), build.where(g.broadcastable(scores) < 1, scores, -1e9))
    return g.graph.add(ops.Softmax(x.rank - 1), masked) @ values


@move()
def scaled_attention(g, x):
    """Queries and keys each take a part of the scale, as PyTorch exports it."""
    if x.rank < 2:
        return None
    keys, values = (g.sibling(x, lambda y: y.shape == x.shape) for _ in range(2))
    keys = g.pick(lambda k: (k * 0.5).move_axis(-1, -2), lambda k: k.move_axis(-1, -2) * 0.5)(keys)
    return g.graph.add(ops.Softmax(x.rank - 1), (x * 0.5) @ keys) @ values


def _layer(g, x, last, outputs, taps=1, groups=1, dead=None):
    """A convolution that keeps the size. Most of the slices along its weights' `dead` axis are zero."""
    inputs, kernel = x.shape[-1 if last else 1] // groups, (taps,) * (x.rank - 2)
    weights = g.numbers.standard_normal((outputs, *kernel, inputs)) / np.sqrt(inputs * np.prod(kernel))
    if dead is not None:
        np.moveaxis(weights, dead, 0)[g.numbers.random(weights.shape[dead]) < 0.6] = 0
    window = replace(ops.Window.plain(kernel), pads=((taps // 2,) * 2,) * len(kernel))
    constant = g.graph.constant(weights if last else np.moveaxis(weights, -1, 1), F32)
    y = g.graph.add(ops.Conv(window, groups, channels_last=last), x, constant)
    return y + build.per_channel(g.constant((outputs,)), y, last) if g.chance(0.5) else y


@move(2)
def linear_layers(g, x):
    """A 1x1 convolution straight after another, or after a resize."""
    last, _, _ = g.image(x)
    middle = _layer(g, x, last, g.pick(*CHANNELS)) if g.chance(0.5) else resize(g, x)
    return _layer(g, middle, last, g.pick(*CHANNELS)) if isinstance(middle.shape[-1 if last else 1], int) else None


@move()
def bottleneck(g, x):
    """With channels that are constant, or that the last layer ignores."""
    (last, _, _), wide = g.image(x), g.pick(17, 24, 32)
    x = activation(g, _layer(g, x, last, wide, dead=g.pick(0, 0, None)))
    if g.chance(0.5):
        x = activation(g, _layer(g, x, last, wide, 3, wide, g.pick(0, None)))
    return _layer(g, x, last, g.pick(*CHANNELS), g.pick(1, 1, 3), dead=g.pick(-1, None))


@move()
def pruned_layers(g, x):
    """Wide and sparse enough for the sparse kernel."""
    if not isinstance(depth := x.shape[-1], int):
        return None
    wide, columns = g.pick(32, 50), g.pick(*CHANNELS)
    pruned = g.numbers.standard_normal((wide, columns)) * (g.numbers.random((wide, columns)) < 0.1)
    return activation(g, x @ g.constant((depth, wide), depth**-0.5)) @ g.graph.constant(pruned, F32)


@move(2)
def partly_needed(g, x):
    """Nothing but a slice needs the result."""
    if (y := g.pick(matmul, matmul, norm, softmax, transpose, reshape)(g, x)) is None:
        return None
    y = activation(g, y) if g.chance(0.5) else y
    return build.slice_axis(y, g.rng.randrange(y.rank), *g.pick((0, 1), (-1, None), (1, None), (1, 3)))


@move()
def one_hot_product(g, x):
    """The indices are positions, which rounding cannot change. Some match no class."""
    count, index = g.pick(1, 3, 6), build.iota(x, g.rng.randrange(x.rank)).cast(I32) - 1
    one_hot = pointwise("equal", index.unsqueeze(-1), np.arange(count)).cast(F32)
    rows = activation(g, one_hot @ g.constant((count, g.pick(1, 3))))
    return x * build.reduce("sum", rows, [-1], keep_axes=False)


@move()
def half_floats(g, x):
    """On small whole numbers, which no order of rounding changes."""
    whole = build.iota(x, g.rng.randrange(x.rank)).expand(x.shape).cast(F16)
    moved = cut(g, pointwise("min", whole, 5) * 2 - 3)
    return x + build.reduce("max", pointwise("abs", moved), range(x.rank)).cast(F32) / 8


@move()
def repeated_constant(g, x):
    return g.broadcastable(x).expand(x.shape)


@move()
def enlarged_by_phases(g, x):
    last, size, channels = g.image(x)
    strides = tuple(g.pick(1, 2, 2, 3) for _ in size)
    kernel = tuple(g.pick(stride, 2 * stride, 3) for stride in strides)
    window = ops.Window(kernel, strides, (1,) * len(size), g.widths(len(size), 0, 1))
    shape = (g.pick(1, 3, 4), *kernel, channels) if last else (g.pick(1, 3, 4), channels, *kernel)
    return g.graph.add(ops.ConvTranspose(window, channels_last=last), x, g.constant(shape, channels**-0.5))


@move()
def other_input(g, x):
    """Guards then tie the two inputs' sizes together, for the passes to spell alike."""
    other = g.inputs[-1]
    return g.pick(x + other, build.concat([x, other], 0)) if x is not other and x.rank == other.rank else None


@move()
def sized_by_a_guard(g, x):
    """A layer on an axis whose length is an expression, though it is the same in every call."""
    axis = g.rng.randrange(x.rank)
    if isinstance(x.shape[axis], int):
        return None
    some, window = build.slice_axis(x, axis, 0, 2).move_axis(axis, -1), ops.Window.plain([g.pick(1, 2)] * (x.rank - 2))
    if x.rank < 3 or g.chance(0.3):
        return some @ g.constant((2, g.pick(*CHANNELS)))
    groups = g.pick(1, 2)
    weights = g.constant((g.pick(2, 8), *window.kernel, 2 // groups), 0.5)
    return g.graph.add(ops.Conv(window, groups, channels_last=True), some, weights)


@move()
def residual_layer(g, x):
    """The layer works on rows, and a reshape hides it from the addition."""
    if x.rank < 3 or not isinstance(depth := x.shape[-1], int):
        return None
    rows = x.reshape([-1, depth]) @ g.constant((depth, depth), depth**-0.5)
    flat = x.reshape([*x.shape[:-2], x.shape[-2] * depth])
    return rows.reshape(flat.shape) + flat


@move()
def lookup(g, x):
    """The indices hang on `x`, so that they are not folded, but only as no rounding can change."""
    index = pointwise("min", build.iota(x, g.rng.randrange(x.rank)).cast(I32), (x < LARGEST_VALUE).cast(I32))
    rows = activation(g, build.gather(g.constant((2, 3)), index, 0) + g.constant((3,)))
    return x + build.reduce("max", rows, [-1], keep_axes=False)


@move(2, EXACTING_MOVES)
def with_own_transpose(g, x):
    y = activation(g, x)
    if not (pairs := [(i, j) for i in range(y.rank) for j in range(i) if y.shape[i] == y.shape[j]]):
        y = y @ y.move_axis(-1, -2) * 0.25 if y.rank > 1 else y.unsqueeze(0) * y.unsqueeze(1)
        y, pairs = activation(g, y), [(y.rank - 1, y.rank - 2)]
    i, j = g.pick(*pairs)
    return pointwise(g.pick("add", "mul", "max"), y, y.transpose({i: j, j: i}.get(n, n) for n in range(y.rank)))


def _always(x):
    """Ones that hang on `x`, so that they are not folded, but only as no rounding can change."""
    return (x < LARGEST_VALUE).cast(F32)


@move(2, EXACTING_MOVES)
def counting(g, x):
    """A box filter on whole numbers, whose mean is rounded down: the last bit shows."""
    (last, size, _), wide = g.image(x), g.pick(1, 32)
    channels = x.rank - 1 if last else 1
    levels = _always(x.narrow(channels, 0, 1)) * g.pick(1, 7, 255)
    kernel, filters = (3,) * len(size), np.ones((wide, *[3] * len(size), wide))
    window = replace(ops.Window.plain(kernel), pads=((1, 1),) * len(size))
    image = levels.expand(replace_at(x.shape, channels, wide))
    box = g.graph.constant(filters if last else np.moveaxis(filters, -1, 1), F32)
    means = pointwise("floor", g.graph.add(ops.Conv(window, channels_last=last), image, box) / filters[0].size)
    return x + build.reduce("min", pointwise("mod", means, 2), [channels])


@move(2, EXACTING_MOVES)
def half_float_meets_itself(g, x):
    """However it is rounded, a row holds its own largest element."""
    half, axis = x.cast(F16) * 0.3, x.rank - 1
    top = g.graph.add(ops.Gather(0), half, *build.element_indices(g.graph.add(ops.ArgReduce("max", axis), half), axis))
    return x + build.reduce("max", pointwise("equal", half, top).cast(F32), [axis])


@move(1, EXACTING_MOVES)
def denormal_epsilon(g, x):
    y = g.pick(matmul, activation)(g, x) or x
    return y + pointwise("log", pointwise("min", pointwise("abs", y), 0) + 1e-39) / 100


@move(1, EXACTING_MOVES)
def flat_rows(g, x):
    return x + g.graph.add(ops.Norm(g.axes(x), 1e-8), _always(x) * 12345.678)
