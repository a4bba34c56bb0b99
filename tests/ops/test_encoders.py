"""Encoders, mappers, vectorisers and ZipMap, and the strings and maps at a program's edges, against ONNX Runtime."""

import gc
import json
import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import numpy_helper

import lissom
from formats.onnx.models import assert_same, model, noise, onnx_runtime, run
from lissom.cli import main
from lissom.model import programs
from lissom.runtime import cpython, program
from ops.single_node import compiled, integers, interpreted, single_node

ML = "ai.onnx.ml"
WORDS = np.array([["b", "é"], ["", "z"]], object)
ODD_FLOATS = np.float32([np.nan, 0.1, 2, -0.0, np.inf, -np.inf, 1e30])
EXTREMES = [-(2**63), 2**63 - 1]
SCATTERED = np.unique(integers(-(10**12), 10**12, 3001))


def converted(proto, folder):
    lissom.write(lissom.read(proto), folder / "converted.onnx")
    return onnx.load(folder / "converted.onnx")


def tensors(**arrays):
    return {f"{name}_tensor": numpy_helper.from_array(x) for name, x in arrays.items()} | {"ml_opset": 4}


def kernels(loaded):
    return [step.kernel for step in programs(loaded)[0].steps]


ENCODERS = [
    ("OneHotEncoder", np.float32([[1.9, -0.5], [np.nan, 3], [np.inf, 7]]), {"cats_int64s": [3, 0, 1, 3]}),
    ("OneHotEncoder", np.int64([[[3, 1]]]), {"cats_int64s": [3, 0, 1], "zeros": 0}),
    ("OneHotEncoder", WORDS, {"cats_strings": ["é", "b"]}),
    ("CategoryMapper", WORDS, {"cats_strings": ["é", "b", "b"], "cats_int64s": [5, 7, 8]}),
    ("CategoryMapper", np.int64([7, 1]), {"cats_strings": ["é", "b"], "cats_int64s": [5, 7]}),
    (
        "LabelEncoder",
        ODD_FLOATS,
        {"keys_floats": [0.1, np.nan, 0, np.inf], "values_int64s": [4, 5, 6, 7], "ml_opset": 4},
    ),
    ("LabelEncoder", ODD_FLOATS, {"keys_floats": [np.nan], "values_floats": [1.0], "ml_opset": 4}),
    ("LabelEncoder", ODD_FLOATS, {"keys_floats": [2.0, 2.0], "values_floats": [1.0, 3.0]}),
    ("LabelEncoder", np.float64([0.1, 1]), tensors(keys=np.float64([0.1, 5]), values=np.int64([1, 2]))),
    ("LabelEncoder", WORDS, tensors(keys=WORDS[0], values=np.int16([1, 2]), default=np.int16([9]))),
    ("LabelEncoder", WORDS, {"keys_strings": ["é"], "values_floats": [0.5], "default_float": 2.0}),
    ("LabelEncoder", np.int64(2), {"keys_int64s": [1, 2], "values_strings": ["a", "long"]}),
    ("LabelEncoder", np.int64([*EXTREMES, *range(-6, 9)]), {"keys_int64s": [5, -3], "values_int64s": [1, 2]}),
    ("LabelEncoder", np.int64([*EXTREMES, 0]), {"keys_int64s": EXTREMES, "values_int64s": [1, 2]}),
    ("LabelEncoder", SCATTERED[:, None] + [-1, 0, 1], {"keys_int64s": SCATTERED[::-1], "values_int64s": range(3001)}),
    ("LabelEncoder", WORDS, {"classes_strings": ["z", "b"], "ml_opset": 1}),
    ("LabelEncoder", np.int64([1, 2]), {"classes_strings": ["z", "b"], "ml_opset": 1}),
]


@pytest.mark.parametrize(("operator", "x", "attributes"), ENCODERS)
def test_encoders(operator, x, attributes, tmp_path):
    proto, feeds = single_node(operator, x, domain=ML, **attributes)
    expected, loaded = onnx_runtime(proto, **feeds), lissom.load(proto, threads=2, fallback=False)
    assert_same([loaded(x)], expected)
    assert_same(run(proto, **feeds), expected)
    assert_same(onnx_runtime(converted(proto, tmp_path), **feeds), expected)
    if object not in (x.dtype, expected[0].dtype):
        assert all(step.native for step in programs(loaded)[0].steps)


def test_the_last_of_equal_keys_counts_from_opset_4():
    attributes = {"keys_int64s": [1, 1], "values_int64s": [5, 6], "ml_opset": 4}
    assert interpreted("LabelEncoder", np.int64([1]), domain=ML, **attributes)[0] == 6


@pytest.mark.parametrize(
    ("x", "categories", "shown"),
    [(np.int64([1, 2]), {"cats_int64s": [1]}, "2"), (WORDS, {"cats_strings": ["b", "é", ""]}, "'z'")],
)
@pytest.mark.parametrize("by", [interpreted, compiled])
def test_an_unknown_category_may_be_an_error(by, x, categories, shown):
    with pytest.raises(lissom.InputError, match=f"OneHotEncoder.*: {shown} is in no category"):
        by("OneHotEncoder", x, domain=ML, zeros=0, **categories)


@pytest.mark.parametrize(
    ("node", "signature", "complaint"),
    [
        ("LabelEncoder<keys_int64s=[1], values_int64s=[1, 2]>", "int64[n] x", "1 keys do not fit 2 values"),
        ("LabelEncoder<keys_int64s=[1], values_int64s=[1]>", "string[n] x", "keys of int64 do not fit"),
        ("OneHotEncoder", "int64[n] x", "exactly one attribute must hold the categories"),
        ("DictVectorizer<int64_vocabulary=[1]>", "float[n] x", "must hold a map"),
        ("DictVectorizer<int64_vocabulary=[1]>", "map(string, float) x", "the vocabulary does not fit"),
    ],
)
def test_contradictions_are_refused(node, signature, complaint):
    with pytest.raises(lissom.ModelError, match=complaint):
        lissom.read(model(f"y = ai.onnx.ml.{node}(x)", signature))


@pytest.mark.parametrize(
    ("node", "x"),
    [
        ("DictVectorizer<int64_vocabulary=[5, 1, 2, 5]>", {2: 0.5, 5: 3.0, 9: 1.0}),
        ('DictVectorizer<string_vocabulary=["b", "a"]>', {"a": 0.5, "c": 3.0}),
        ('CastMap<cast_to="TO_FLOAT">', {7: 1.5, 2: -3.0}),
        ('CastMap<cast_to="TO_INT64", map_form="SPARSE", max_map=4>', {3: 2.7, 1: -1.0, 4: 5.0}),
        ('CastMap<cast_to="TO_STRING", map_form="SPARSE", max_map=4>', {3: 2.5, 1: -1.0}),
    ],
)
def test_maps(node, x, tmp_path):
    proto = model(f"y = ai.onnx.ml.{node}(x)", f"map({'string' if 'a' in x else 'int64'}, float) x")
    loaded = lissom.load(proto, fallback=False)
    assert_same([loaded(x)], expected := onnx_runtime(proto, x=x))
    assert_same(onnx_runtime(converted(proto, tmp_path), x=x), expected)
    assert set(loaded({}).flat) <= {0, "0.f"}
    assert_same([loaded(x)], expected)
    with pytest.raises(lissom.InputError, match="must be a map"):
        loaded(np.array(x))
    with pytest.raises(lissom.InputError, match=r"x\[.*must have dtype float32"):
        loaded(dict.fromkeys(x, "text"))


def test_values_that_are_declared_as_vectors_of_one_may_be_numbers():
    """As skl2onnx is usually told to declare them."""
    proto = model('y = ai.onnx.ml.DictVectorizer<string_vocabulary=["b", "a"]>(x)', "map(string, float[1]) x")
    loaded, x = lissom.load(proto), {"a": 0.1, "b": 3}
    assert_same([loaded(x)], onnx_runtime(proto, x=x))
    with pytest.raises(lissom.InputError, match="must be one number"):
        loaded({"a": np.float32([1])})


def test_maps_of_strings():
    """ONNX Runtime's Python cannot be fed these."""

    def result(node, x):
        return run(model(f"y = ai.onnx.ml.{node}(x)", "map(int64, string) x"), x=x)[0].tolist()

    assert result("DictVectorizer<int64_vocabulary=[5, 1]>", {1: "a"}) == [["", "a"]]
    assert result('CastMap<cast_to="TO_INT64">', {2: " 12.7", 1: "-3"}) == [[-3, 12]]
    assert result("CastMap", {1: "1.5"}) == [[1.5]]
    with pytest.raises(lissom.InputError, match="could not convert"):
        result("CastMap", {1: "many"})


def pipeline():
    """As skl2onnx writes one: a column of strings, a product, string labels and a ZipMap."""
    return model(
        """column = Gather<axis=1>(words, one)
        hot = ai.onnx.ml.OneHotEncoder<cats_strings=["é", "b"]>(column)
        features = Concat<axis=1>(x, hot)
        logits = MatMul(features, w)
        scores = Softmax(logits)
        best = ArgMax<axis=1>(scores)
        picked = ai.onnx.ml.ArrayFeatureExtractor(names, best)
        flat = Reshape(picked, all)
        label = Cast<to=8>(flat)
        maps = ai.onnx.ml.ZipMap<classlabels_strings=["c", "a", "b"]>(scores)""",
        "float[n, 3] x, string[n, 2] words",
        outputs="label, maps",
        one=1,
        all=[-1],
        w=noise(5, 3),
        names=np.array(["c", "a", "b"], object),
    )


def sample(rows):
    return {"x": noise(rows, 3), "words": np.array(["é", "b", "?"], object)[integers(0, 3, rows, 2)]}


def assert_classified(results, expected):
    (label, maps), (their_label, their_maps) = results, expected
    np.testing.assert_array_equal(label, their_label, strict=True)
    assert type(maps) is list and [list(row) for row in maps] == [list(row) for row in their_maps]
    assert maps == [pytest.approx(row, abs=1e-6) for row in their_maps]


@pytest.fixture(scope="module")
def classifier():
    return lissom.load(pipeline(), threads=2, fallback=False)


def test_strings_stay_at_the_edges(classifier, monkeypatch):
    steps = kernels(classifier)
    assert steps[0] == "host Find" and sorted(steps[-2:]) == ["host Gather", "host LabelRows"]
    assert not any(step.startswith("host") for step in steps[1:-2])
    monkeypatch.setattr(program.Program, "_serve", lambda _, status, *__: status == program.Status.POLLED or 1 / 0)
    classifier.run(sample(4))


def test_repeated_calls_give_fresh_and_right_results(classifier):
    for turn, rows in enumerate((1, 1, 1, 1, 700, 700, 700, 1, 5, 2, 900, 3)):
        feeds = sample(rows)
        feeds["x"] *= np.float32(np.random.default_rng(turn).normal())
        results = list(classifier.run(feeds).values())
        assert_classified(results, onnx_runtime(pipeline(), **feeds))
        results[0][:] = "spoilt"
        results[1].clear()
    assert_classified(classifier.run(feeds, timeout=60).values(), onnx_runtime(pipeline(), **feeds))
    assert [step.kernel for step in classifier.profile(feeds)] == kernels(classifier)


def test_no_rows_give_no_labels(classifier):
    for _ in range(3):
        assert_classified(classifier.run(sample(0)).values(), (np.empty(0, object), []))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"words": np.array([["a", None]], object)}, "must hold strings, not NoneType"),
        ({"x": np.zeros((1, 3))}, "must have dtype float32"),
        ({"x": np.zeros((1, 4), "f4")}, "must have shape"),
        ({"extra": 1}, "no input 'extra'"),
    ],
)
def test_a_repeated_call_is_still_checked(classifier, change, complaint):
    for _ in range(3):
        classifier.run(sample(1))
    assert classifier._repeat
    with pytest.raises(lissom.InputError, match=complaint):
        classifier.run(sample(1) | change)


def test_a_repeated_call_converts_what_it_is_fed(classifier):
    for turn, convert in enumerate([np.copy] * 3 + [np.ndarray.tolist, lambda x: x.astype(str), np.asfortranarray]):
        feeds = sample(2) | {"words": np.random.default_rng(turn).choice(WORDS.ravel(), (2, 2))}
        results = classifier.run(feeds | {"words": convert(feeds["words"])})
        assert_classified(results.values(), onnx_runtime(pipeline(), **feeds))


def test_callers_on_several_threads_get_their_own_maps(classifier):
    def is_steady(seed):
        feeds = sample(1) | {"x": np.float32([[seed, 1, -seed]]) / 4}
        return all(classifier.run(feeds)["maps"] == expected[seed] for _ in range(300))

    expected = [classifier.run(sample(1) | {"x": np.float32([[x, 1, -x]]) / 4})["maps"] for x in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_steady, range(4)))


def test_a_large_batch_runs_in_parts(monkeypatch):
    monkeypatch.setattr(program, "CACHED_BYTES", 64)
    monkeypatch.setattr(program, "FLOPS_PER_WEIGHT_BYTE", 1)
    proto = model(
        "h = MatMul(x, w) y = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 2]>(h)", "float[n, 3] x", w=noise(3, 2)
    )
    loaded, x = lissom.load(proto, threads=1), noise(999, 3)
    assert loaded(x) == [pytest.approx(row, abs=1e-5) for row in onnx_runtime(proto, x=x)[0]]
    assert max(frame.symbols()["n"] for frame in programs(loaded)[0].idle if frame.shapes) < 999


@pytest.mark.parametrize("labels", [[5, 2**40, -1, 5], [f"class {n}" for n in range(100)]], ids=["ints", "strings"])
@pytest.mark.parametrize("is_generated", [True, False])
def test_zip_map(labels, is_generated, monkeypatch):
    monkeypatch.setattr(cpython, "is_reachable", lambda: is_generated)
    attribute = {f"classlabels_{'int64s' if labels[0] == 5 else 'strings'}": labels}
    proto, feeds = single_node("ZipMap", noise(3, len(labels)), domain=ML, **attribute)
    (maps,) = lissom.load(proto, fallback=False).run(feeds).values()
    assert repr(maps) == repr(onnx_runtime(proto, **feeds)[0])


@pytest.mark.parametrize("is_collecting", [True, False])
def test_zip_map_leaks_nothing_and_leaves_the_collector_as_it_was(classifier, is_collecting):
    feeds = sample(50)
    (gc.enable if is_collecting else gc.disable)()
    try:
        maps = classifier.run(feeds)["maps"]
        assert gc.isenabled() == is_collecting
    finally:
        gc.enable()
    like = [{"a": float(n)} for n in range(2)]
    assert sys.getrefcount(maps) == sys.getrefcount(like)
    assert sys.getrefcount(maps[1]) == sys.getrefcount(like[1])
    assert sys.getrefcount(maps[1]["a"]) == sys.getrefcount(like[1]["a"])


def test_numbers_that_pass_through_strings_need_no_python():
    proto = model(
        """names = ai.onnx.ml.LabelEncoder<keys_int64s=[4, 9], values_strings=["b", "a"]>(x)
        y = ai.onnx.ml.OneHotEncoder<cats_strings=["a", "b"]>(names)""",
        "int64[n] x",
    )
    loaded, x = lissom.load(proto), np.int64([9, 0, 4])
    assert_same([loaded(x)], onnx_runtime(proto, x=x))
    assert all(step.native for step in programs(loaded)[0].steps)


@pytest.mark.parametrize("is_generated", [True, False])
def test_strings_are_looked_up_once_however_they_are_moved(is_generated, monkeypatch):
    """As skl2onnx imputes columns of strings."""
    monkeypatch.setattr(cpython, "is_reachable", lambda: is_generated)
    proto = model(
        """both = Concat<axis=1>(left, right)
        is_blank = ai.onnx.ml.LabelEncoder<keys_strings=[""], values_int64s=[1], default_int64=0>(both)
        blank = Cast<to=9>(is_blank)
        filled = Where(blank, filler, both)
        picked = ai.onnx.ml.ArrayFeatureExtractor(filled, columns)
        y = ai.onnx.ml.OneHotEncoder<cats_strings=["z", "none", "b", "z"]>(picked)""",
        "string[n, 2] left, string[n, 2] right",
        filler=np.array(["none", "other", "b", "z"], object),
        columns=[3, 0, 2, 1],
    )
    loaded = lissom.load(proto, fallback=False)
    assert [step for step in kernels(loaded) if step.startswith("host")] == ["host Find"] * 2
    for turn in range(4):
        left, right = np.random.default_rng(turn).choice(WORDS.ravel(), (2, 9, 2))
        assert_same([loaded(left, right)], onnx_runtime(proto, left=left, right=right))


@pytest.mark.parametrize("is_generated", [True, False])
def test_an_unknown_category_in_a_column_is_named(is_generated, monkeypatch, tmp_path):
    monkeypatch.setattr(cpython, "is_reachable", lambda: is_generated)
    body = """
        left = Gather<axis=1>(x, zero)
        y = ai.onnx.ml.OneHotEncoder<cats_strings=["b"]>(left)
        right = Gather<axis=1>(x, one)
        filled = Where(is_missing, filler, right)
        z = ai.onnx.ml.OneHotEncoder<cats_strings=["é", "z"], zeros=0>(filled)"""
    signature, filler = "string[n, 2] x, bool[n] is_missing", np.array(["none"], object)
    onnx.save(model(body, signature, outputs="y, z", zero=0, one=1, filler=filler), tmp_path / "strict.onnx")
    # The second comes from the cache.
    for loaded in [lissom.load(tmp_path / "strict.onnx") for _ in range(2)]:
        for word, is_missing, shown in [("new", False, "new"), ("b", False, "b"), ("z", True, "none")]:
            assert [x.tolist() for x in loaded(WORDS, [False] * 2)] == [[[1], [0]], [[1, 0], [0, 1]]]
            with pytest.raises(lissom.InputError, match=f"OneHotEncoder 'z': '{shown}' is in no category"):
                loaded([["harmless", "z"], ["b", np.str_(word)]], [False, is_missing])


class Wilful(str):
    __slots__ = ()

    def __hash__(self):
        raise AssertionError


@pytest.fixture(scope="module", params=[True, False], ids=["generated", "in Python"])
def encoder(request):
    body = 'y = ai.onnx.ml.LabelEncoder<keys_strings=["b", "é", "z"], values_int64s=[1, 2, 3]>(x)'
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpython, "is_reachable", lambda: request.param)
        return lissom.load(model(body, "string[n, m] x"))


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([[Wilful("b"), np.str_("é"), Wilful("?")]], [[1, 2, -1]]),
        ([["\ud800", "b\0", "z\udfff"]], [[-1, -1, -1]]),
        (WORDS.T, [[1, -1], [2, 3]]),
        (WORDS[::-1, ::-1], [[3, -1], [2, 1]]),
        (np.broadcast_to(WORDS[0], (2, 2)), [[1, 2], [1, 2]]),
    ],
    ids=["subclasses", "surrogates", "transposed", "reversed", "broadcast"],
)
def test_only_the_characters_of_strings_count(encoder, x, expected):
    for _ in range(3):
        assert encoder(np.asarray(x, object)).tolist() == expected


@pytest.mark.parametrize("stray", [None, np.nan, b"b", ["b"]])
def test_what_is_no_string_is_refused(encoder, stray):
    x = WORDS.copy()
    for _ in range(3):
        encoder(x)
    x[1, 1] = stray
    with pytest.raises(lissom.InputError, match=f"must hold strings, not {type(stray).__name__}"):
        encoder(x)


def test_strings_and_labels_are_not_leaked(classifier):
    feeds = sample(3)
    feeds["words"][:, 1] = strings = ["é", "none of them", Wilful("b")]
    label = next(iter(classifier.run(feeds)["maps"][0]))
    before = list(map(sys.getrefcount, [*strings, label]))
    tracemalloc.start()
    try:
        for _ in range(2000):
            classifier.run(feeds)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # The least that a call could leak is a float, of 24 bytes.
    assert kept < 2000 * 12
    assert list(map(sys.getrefcount, [*strings, label])) == before


def test_zip_map_survives_running_out_of_memory():
    allocators = pytest.importorskip("_testcapi")
    proto, _ = single_node("ZipMap", x := noise(300, 2), domain=ML, classlabels_int64s=[4, 5])
    (loaded,) = programs(lissom.load(proto))
    labeller = cpython.Labeller(loaded.plan.pauses[0].op, loaded._library.address(cpython.LABEL_ROWS))
    expected, failures = labeller.label(x)[()], 0
    for allocation in range(300, 312):
        allocators.set_nomemory(allocation, allocation + 1)
        try:
            labeller.label(x)
        except MemoryError:
            failures += 1
        finally:
            allocators.remove_mem_hooks()
    assert failures == 12 and gc.isenabled()
    assert labeller.label(x)[()] == expected


def test_labels_from_several_tables_are_read_once():
    proto = model(
        "a = Gather(first, i) b = Gather(second, i) y = Concat<axis=0>(a, b, first)",
        "int64[n] i",
        first=WORDS[0],
        second=np.array(["z", "b", "q"], object),
    )
    loaded, i = lissom.load(proto), np.int64([1, -1, 0])
    assert_same([loaded(i)], onnx_runtime(proto, i=i))
    assert [step for step in kernels(loaded) if step.startswith("host")] == ["host Gather"]
    with pytest.raises(lissom.InputError, match="index 2 is out of range"):
        loaded(i + 1)


def test_a_branch_may_jump_over_the_last_host_steps():
    proto = model(
        """chosen = If(c) <
            then_branch = yes () => (string[2] p) { p = Gather(x, swap) },
            else_branch = no () => (string[2] q) { q = Gather(x, i) }
        >
        y = Concat<axis=0>(chosen, x)""",
        "bool c, string[2] x, int64[2] i",
        swap=[1, 0],
    )
    loaded = lissom.load(proto)
    for c, i in [(True, [7, 7])] * 3 + [(False, [1, 1])] * 3:
        feeds = {"c": np.array(c), "x": WORDS[0], "i": np.int64(i)}
        assert_same([loaded.run(feeds)["y"]], onnx_runtime(proto, **feeds))


def test_a_pipeline_is_converted_and_cached(tmp_path):
    feeds = sample(5)
    expected = onnx_runtime(pipeline(), **feeds)
    assert_classified(onnx_runtime(converted(pipeline(), tmp_path), **feeds), expected)
    for cache in (True, "require"):
        assert_classified(lissom.load(tmp_path / "converted.onnx", cache=cache).run(feeds).values(), expected)


def test_the_fallback_warns_once_for_each_load(tmp_path):
    body = "t = Cast<to=8>(x) u = StringConcat(t, t) s = Add(x, b)"
    onnx.save(model(body, "float[n] x, float[m] b", outputs="u, s"), path := tmp_path / "texts.onnx")
    for cache in (True, "require"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            loaded = lissom.load(path, cache=cache)
            loaded(noise(3), noise(1))
        (warning,) = caught
        assert len(programs(loaded)) == 2 and (warning.category, warning.filename) == (lissom.FallbackWarning, __file__)
        assert "texts.onnx runs Cast, StringConcat in Python" in str(warning.message)


@pytest.mark.filterwarnings("error::lissom.FallbackWarning")
def test_the_commands_take_strings_and_show_maps_as_a_matrix(tmp_path):
    def report(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), str(path), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    onnx.save(pipeline(), path := tmp_path / "pipeline.onnx")
    np.savez(given := tmp_path / "given.npz", x=sample(9)["x"], words=sample(9)["words"].astype(str))
    label, scores, keys = report("run", "-o", tmp_path / "out.npz")["outputs"]
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["maps"][0, 2] == saved["maps[0]['c']"]
    assert (label["shape"], scores["shape"], keys["first"]) == ([1], [1, 3], ["a", "b", "c"])
    assert report("check", "-i", given, "--against", "onnxruntime")["verdict"] == "agrees"
