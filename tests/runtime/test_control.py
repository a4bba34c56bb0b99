"""Branches and loops inside one native program, against ONNX Runtime."""

import itertools
import os
import random

import numpy as np
import pytest

import lissom
from engine.fences import Fence
from formats.onnx.models import assert_same, model, noise, onnx_runtime
from lissom.model import programs

# Nested loops magnify rounding errors, so drawn programs use float64.
CONSTANTS = {
    "zero": [0], "one": [1], "four": [4], "end": [2**62], "back": [-1], "last_five": [-5], "by_three": [-1, 3],
    "cell": [1, 1], "nought": np.float64(0), "yes": True,
    "unit": 1, "w": np.float64(noise(3, 3)), "turns0": 0, "turns1": 1, "turns3": 3,
}  # fmt: skip


class Scope:
    """Draws nodes on matrices of three columns: `fixed` ones have four rows, and `open` ones any number."""

    def __init__(self, draw, names, fixed, open_, turns=(), depth=0):
        self.draw, self.names, self.depth, self.lines = draw, names, depth, []
        self.fixed, self.open, self.turns = list(fixed), list(open_), list(turns)

    def node(self, text):
        self.lines.append(f"{(name := next(self.names))} = {text}")
        return name

    def pick(self, is_open=False):
        pool = self.open + self.fixed[-1:] if is_open else self.fixed
        return self.draw.choice(pool[-3:] if self.draw.random() < 0.7 else pool)

    def index(self):
        """A vector with a number from 0 to 3."""
        return self.node(f"Reshape({self.draw.choice(self.turns)}, one)") if self.turns else "one"

    def truth(self):
        return self.node(f"Greater({self.node(f'ReduceSum<keepdims=0>({self.pick()})')}, nought)")

    def row(self):
        return self.node(f"Sin({self.node(f'ReduceSum({self.pick(True)}, zero)')})")

    def fixed_from(self, x):
        node, at = self.node, self.index()
        match self.draw.randrange(8):
            case 0:
                return node(f"Sin({node(f'MatMul({x}, w)')})")
            case 1:
                return node(f"Sub({x}, {self.row()})")
            case 2:
                return node(f"Slice({x}, back, {node('Neg(end)')}, zero, back)")
            case 3:
                return node(f"ScatterND({x}, {node(f'Reshape({at}, cell)')}, {self.row()})")
            case 4:
                after = node(f"Slice({x}, {node(f'Add({at}, one)')}, four)")
                return node(f"Concat<axis=0>({node(f'Slice({x}, zero, {at})')}, {self.row()}, {after})")
            case 5:
                row = node(f"Gather({self.pick()}, {at})")
                return node(f"Add({x}, {node(f'MatMul({row}, w)')})")
            case 6:
                square = node(f"MatMul({x}, {node(f'Transpose({self.pick()})')})")
                return node(f"Sin({node(f'MatMul({square}, {self.pick()})')})")
        return node(f"Identity({x})")

    def open_from(self, x):
        node = self.node
        match self.draw.randrange(5):
            case 0:
                return node(f"Concat<axis=0>({x}, {node(f'Slice({self.pick(True)}, last_five, end)')})")
            case 1:
                sums = node(f"ReduceSum<keepdims=0>({x}, one)")
                return node(f"Compress<axis=0>({x}, {node(f'Greater({sums}, nought)')})")
            case 2:
                return node(f"Slice({x}, {self.index()}, end)")
            case 3:
                return node(f"Sin({node(f'Add({x}, {self.row()})')})")
        return node(f"Identity({x})")

    def fill(self):
        for _ in range(self.draw.randint(1, 3)):
            choice = self.draw.randrange(2 if self.depth >= 2 else 5)
            if choice == 0:
                self.fixed.append(self.fixed_from(self.pick()))
            elif choice == 1:
                self.open.append(self.open_from(self.pick(True)))
            else:
                self.branch() if choice == 2 else self.loop()

    def inner(self, fixed=(), open_=(), turns=()):
        pools = [*self.fixed, *fixed], [*self.open, *open_], [*self.turns, *turns]
        (scope := Scope(self.draw, self.names, *pools, self.depth + 1)).fill()
        return scope

    def graph(self, inputs, outputs):
        outputs = [self.node(f"Identity({x})") for x in outputs]
        return f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(self.lines)} }}"

    def branch(self):
        condition, arms = self.truth(), [self.inner() for _ in range(2)]
        then, otherwise = (arm.graph([], [arm.pick(), arm.pick(True)]) for arm in arms)
        a, b = next(self.names), next(self.names)
        self.lines.append(f"{a}, {b} = If<then_branch={then}, else_branch={otherwise}>({condition})")
        self.fixed.append(a)
        self.open.append(b)

    def loop(self):
        turn, going, counter, a, b, c, *results = itertools.islice(self.names, 11)
        firsts = ["turns0", self.pick(), self.pick(), self.pick(True)]
        body = self.inner([a, b], [c], [turn, counter])
        states = [body.fixed_from(a), self.draw.choice([a, b, body.pick()]), body.open_from(c)]
        counted = body.node(f"Add({counter}, unit)")
        go_on = self.draw.choice([going, body.truth(), body.node(f"Less({counted}, turns3)")])
        inputs = [f"int64 {turn}", f"bool {going}", f"int64 {counter}", *(f"double[?, 3] {x}" for x in (a, b, c))]
        graph = body.graph(inputs, [go_on, counted, *states, body.pick()])
        limit, start = (
            self.draw.choice(["turns0", "turns1", "turns3", "turns", "turns"]),
            self.draw.choice(["yes", "yes", self.truth()]),
        )
        self.lines.append(f"{', '.join(results)} = Loop<body={graph}>({limit}, {start}, {', '.join(firsts)})")
        self.fixed += results[1:3]
        self.open += [results[3], self.node(f"Reshape({results[4]}, by_three)")]


FIRST_SEED, SEEDS = map(int, os.environ.get("LISSOM_CONTROL_SEEDS", "0 12").split())


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEEDS))
def test_drawn_programs(seed):
    scope = Scope(random.Random(seed), (f"v{n}" for n in itertools.count()), ["x"], ["z"])
    scope.loop() if seed % 3 else scope.branch()
    scope.fill()
    outputs = [*dict.fromkeys([*scope.fixed[1:][-2:], *scope.open[1:][-3:]])]
    inputs = "double[4, 3] x, double[n, 3] z, int64 turns"
    proto = model(" ".join(scope.lines), inputs, outputs=", ".join(outputs), **CONSTANTS)
    loaded, values = lissom.load(proto, threads=1 + seed % 2), np.random.default_rng(seed)
    with [*Fence][seed // 2 % 2].around_runtime():
        for rows, turns in (2, 4), (2, 2), (40, 3), (2, 0), (1, 4), (0, 1):
            x, z = (values.standard_normal((n, 3)) for n in (4, rows))
            feeds = {"x": x, "z": z, "turns": np.array(turns)}
            for result, answer in zip(loaded.run(feeds).values(), onnx_runtime(proto, **feeds), strict=True):
                np.testing.assert_allclose(result, answer, 0, 1e-5, strict=True)
    assert len(programs(loaded)) == 1


def steps_in_loop(loaded):
    """The kernels that run on every turn."""
    steps = programs(loaded)[0].steps
    (bottom,) = (number for number, step in enumerate(steps) if step.kernel == "repeat")
    return [step.kernel for step in steps[steps[bottom].target : bottom] if step.kernel != "prepare"]


def assert_runs(loaded, proto, **feeds):
    assert_same(list(loaded.run(feeds).values()), onnx_runtime(proto, **feeds))


def test_what_no_turn_changes_is_computed_and_packed_before_the_loop():
    body = """b (int64 i, bool go, float[2, 16] h, float[16, 16] a) => (on, g, same) { on = Identity(go)
        t = Transpose(a)  same = Transpose(t)  p = MatMul(a, w)  q = MatMul(h, p)  g = Tanh(q) }"""
    inputs = "int64 turns, float[2, 16] x, float[16, 16] v"
    proto = model(f'y, z = Loop<body = {body}>(turns, "", x, v)', inputs, outputs="y, z", w=noise(16, 16) / 9)
    loaded = lissom.load(proto)
    for turns in 0, 3:
        assert_runs(loaded, proto, turns=np.array(turns), x=noise(2, 16), v=noise(16, 16) / 2)
    assert steps_in_loop(loaded) == ["matmul"]


@pytest.mark.parametrize("backwards", [0, 1])
def test_a_scan_multiplies_all_its_rows_at_once(backwards):
    body = "b (float[2, 8] h, float[2, 5] row) => (g) { p = MatMul(row, w)  s = Add(h, p)  g = Tanh(s) }"
    scan = f"y = Scan<num_scan_inputs = 1, scan_input_directions = [{backwards}], body = {body}>(first, x)"
    loaded = lissom.load(proto := model(scan, "float[n, 2, 5] x", first=noise(2, 8), w=noise(5, 8)))
    for rows in 1, 7:
        assert_runs(loaded, proto, x=noise(rows, 2, 5))
    assert steps_in_loop(loaded) == ["pointwise"]


def test_a_row_beyond_the_end_is_an_error():
    body = "b (int64 i, bool go) => (on, p) { on = Identity(go)  row = Gather(x, i)  p = MatMul(row, w) }"
    proto = model(f'y = Loop<body = {body}>(turns, "")', "int64 turns, float[4, 3] x", w=noise(3, 3))
    loaded = lissom.load(proto)
    with pytest.raises(lissom.InputError, match="Gather 'row': an axis of length 4 is too short for 5 turns"):
        loaded(9, noise(4, 3))
    assert_runs(loaded, proto, turns=np.array(4), x=noise(4, 3))


def test_a_counter_wraps_around_as_any_integer():
    body = """b (int64 i, bool go) => (on, h) { on = Identity(go)
        narrow = Cast<to = 6>(i)  p = Mul(narrow, large)  h = Div(p, seven) }"""
    proto = model(f'y = Loop<body = {body}>(turns, "")', "int64 turns", large=np.int32(1103515245), seven=np.int32(7))
    assert_runs(lissom.load(proto), proto, turns=np.array(9))


def test_strings_are_carried_stacked_and_chosen_between_native_steps():
    arms = "then_branch = t () => (c) { c = Concat<axis = 0>(a, word) }, else_branch = e () => (d) { d = Identity(a) }"
    body = f"""b (int64 i, bool go, string[?] a, float[1] v) => (on, z, u, word) {{ on = Identity(go)
        row = Reshape(i, one)  word = Cast<to = 8>(row)  u = Neg(v)  odd = Less(u, nought)  z = If<{arms}>(odd) }}"""
    inputs, outputs = "int64 turns, string[n] x, float[1] s", "y, z0, words"
    proto = model(f'{outputs} = Loop<body = {body}>(turns, "", x, s)', inputs, outputs=outputs, one=[1], nought=0.0)
    assert_runs(lissom.load(proto), proto, turns=np.array(5), x=np.array(["a", "b"], object), s=np.float32([1]))


def test_memory_follows_the_real_sizes_and_is_used_again():
    layer = "m{0} = Greater(x{0}, nought)  k{0} = Compress(x{0}, m{0})  e{0} = Expand(k{0}, tall)  f{0} = Softmax(e{0})"
    layer += "  s{0} = ReduceMax<keepdims = 0>(f{0})  x{1} = Add(x{0}, s{0})"
    text = " ".join(layer.format(n, n + 1) for n in range(8))
    loaded = lissom.load(model(text, "float[4096] x0", outputs="x8", nought=0.0, tall=[256, 1]), threads=1)
    for count in 16, 1024:
        loaded(np.where(np.arange(4096) < count, np.float32(1), np.float32(-9)))
        (frame,) = programs(loaded)[0].idle
        assert 1024 * count < frame.needed_bytes < 1.5 * 1024 * count + 200_000


def test_a_profile_adds_up_the_turns():
    body = "b (int64 i, bool go, float[2, 16] h) => (on, g) { on = Identity(go)  g = MatMul(h, w) }"
    loaded = lissom.load(
        model(f'y = Loop<body = {body}>(turns, "", x)', "int64 turns, float[2, 16] x", w=np.eye(16, dtype="f") + 1)
    )
    for turns, flops in (0, []), (5, [5 * 2 * 2 * 16 * 16]):
        assert [step.flops for step in loaded.profile({"turns": turns, "x": noise(2, 16)}) if step.flops] == flops


def test_a_scatter_into_what_no_turn_changes_starts_afresh():
    body = """b (int64 i, bool go) => (on, s) { on = Identity(go)
        canvas = Neg(x)  at = Reshape(i, cell)  s = ScatterND(canvas, at, nine) }"""
    proto = model(f'y = Loop<body = {body}>(turns, "")', "int64 turns, float[4] x", cell=[1, 1], nine=[9.0])
    assert_runs(lissom.load(proto), proto, turns=np.array(3), x=noise(4))
