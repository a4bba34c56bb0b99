"""The drop-in module, held to what ONNX Runtime itself answers."""

import enum
import json
import pickle
import queue
from pathlib import Path

import numpy as np
import pytest

import lissom
from formats.onnx.models import model, noise, onnxruntime
from lissom.compat import onnxruntime as ort

F = np.float32
ROWS = np.array([[1, 2, 3], [0, -1, 4]], F)
# Every result is exact, so the engines must agree to the bit.
MODELS = {
    "sizes": model(
        "y = Add(x, w) z = Neg(x) t = Transpose<perm=[2, 0, 1]>(x)",
        'float[n, ?, 3] x, float[3] w, int8["?", -1] unused',
        outputs="float[m, other, ?] y, float[] z, float[?, ?, ?] t",
        w=np.ones(3, F),
    ),
    "optional": model("y = OptionalHasElement(q)", "optional(float[2]) q", outputs="bool y"),
    "classical": model(
        "y = ai.onnx.ml.ZipMap<classlabels_int64s=[3, 4, 5]>(x) u = Identity(t)",
        "float[n, 3] x, string[n] t",
        outputs="seq(map(int64, float)) y, string[n] u",
    ),
    "sequence": model("y = ConcatFromSequence<axis=0>(s)", "seq(float[?, 3]) s", outputs="float[rows, 3] y"),
    "types": model(
        "a = Cast<to=10>(x) b = Cast<to=11>(x) c = Cast<to=9>(x) d = Identity(x) e = Identity(x)",
        "uint8[2] x",
        outputs="float16[2] a, double[2] b, bool[2] c, uint8[2] d, uint8[2] e",
    ),
    "gather": model("y = Gather(x, i)", "float[n] x, int64[m] i", outputs="float[m] y"),
    "reshape": model("y = Reshape(x, s)", "float[n] x", outputs="float[2, ?] y", s=[2, -1]),
}


def sessions(name):
    return [engine.InferenceSession(MODELS[name].SerializeToString()) for engine in (ort, onnxruntime)]


def description(session):
    ends = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    fields = {name: getattr(meta, name) for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")}
    providers = session.get_providers(), session.get_provider_options()
    return [[(x.name, x.type, x.shape, str(x)) for x in listed] for listed in ends], fields, providers


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_equal(ours, theirs, strict=True)


def test_a_session_describes_itself_alike_on_a_cold_and_a_warm_load(classifier):
    expected = description(onnxruntime.InferenceSession(classifier, providers=["CPUExecutionProvider"]))
    for source in (classifier, str(classifier), classifier.read_bytes()):
        assert description(ort.InferenceSession(source)) == expected


@pytest.mark.parametrize("name", MODELS)
def test_types_and_shapes_are_in_the_files_words(name):
    ours, theirs = sessions(name)
    assert description(ours) == description(theirs)


@pytest.mark.parametrize(
    ("name", "feeds"),
    [
        ("sizes", {"x": [ROWS.tolist()], "unused": [[1]]}),
        ("sizes", {"x": ROWS[None, ::-1], "w": ROWS[0], "unused": [[1]]}),
        ("optional", {}),
        ("optional", {"q": None}),
        ("optional", {"q": np.ones(2, F)}),
        ("classical", {"x": ROWS, "t": np.array(["a", "Zoë"])}),
        ("sequence", {"s": [ROWS, ROWS[:1]]}),
        ("types", {"x": [0, 200]}),
        ("gather", {"x": [1, 2], "i": [-1], "token_type_ids": None}),
    ],
)
def test_feeds_and_results(name, feeds):
    assert_same(*(session.run(None, feeds) for session in sessions(name)))


def test_outputs_come_in_the_order_asked(classifier):
    ours, theirs = ort.InferenceSession(classifier), onnxruntime.InferenceSession(classifier)
    for names in (["best", "y"], ("pair",), []):
        for result, answer in zip(ours.run(names, {"x": ROWS}), theirs.run(names, {"x": ROWS}), strict=True):
            np.testing.assert_allclose(result, answer, 1e-5, strict=True)
    assert len(pickle.loads(pickle.dumps(ours)).run(None, {"x": ROWS})) == 3


def test_outputs_are_writable_and_outlive_later_calls_and_the_session():
    session, x = ort.InferenceSession(MODELS["types"].SerializeToString()), np.zeros(2, np.uint8)
    kept = []
    # Later calls take a shorter way than the first.
    for call in range(4):
        x[:] = call
        kept.append(session.run(["d", "e"], {"x": x}))
        kept[-1][0] += 10
    del session
    assert [[y.tolist() for y in outputs] for outputs in kept] == [[[n + 10] * 2, [n] * 2] for n in range(4)]


def test_an_asynchronous_run_reports_results_and_failures():
    session, _ = sessions("gather")
    answers = queue.Queue()
    for index, expected in ((1, [[6]]), (2, [])):
        session.run_async(None, {"x": [5, 6], "i": [index]}, lambda *answer: answers.put(answer), "mine")
        results, data, complaint = answers.get(timeout=60)
        assert ([y.tolist() for y in results], data, bool(complaint)) == (expected, "mine", not expected)


def terminated(engine):
    options = engine.RunOptions()
    options.terminate = True
    return options


def run(engine, name, *arguments):
    return engine.InferenceSession(MODELS[name].SerializeToString()).run(*arguments)


MISTAKES = {
    "no file": lambda engine: engine.InferenceSession("no such file.onnx"),
    "junk": lambda engine: engine.InferenceSession(b"junk"),
    "operator": lambda engine: engine.InferenceSession(model("y = Odd(x)", "float[2] x").SerializeToString()),
    "missing input": lambda engine: run(engine, "types", None, {}),
    "unknown input": lambda engine: run(engine, "types", None, {"x": [1, 2], "z": noise(2)}),
    "unknown output": lambda engine: run(engine, "types", ["z"], {"x": [1, 2]}),
    "dtype": lambda engine: run(engine, "types", None, {"x": noise(2)}),
    "shape": lambda engine: run(engine, "types", None, {"x": [1, 2, 3]}),
    "index": lambda engine: run(engine, "gather", None, {"x": [1], "i": [5]}),
    "size": lambda engine: run(engine, "reshape", None, {"x": [1, 2, 3]}),
    "terminate": lambda engine: run(engine, "types", None, {"x": [1, 2]}, terminated(engine)),
    "entry": lambda engine: engine.SessionOptions().get_session_config_entry("none"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_handler_written_for_onnx_runtime_catches_the_mistake(name):
    with pytest.raises(Exception) as real:
        MISTAKES[name](onnxruntime)
    with pytest.raises(getattr(ort.capi.onnxruntime_pybind11_state, real.typename, real.type)) as ours:
        MISTAKES[name](ort)
    assert isinstance(ours.value, lissom.LissomError)


@pytest.mark.parametrize(
    "arguments",
    [
        {"providers": [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]},
        {"providers": ["CUDAExecutionProvider"], "provider_options": [{"device_id": 0}]},
    ],
)
def test_a_gpu_is_warned_about_and_the_cpu_serves(classifier, arguments):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider") as caught:
        session = ort.InferenceSession(classifier, **arguments)
    assert caught[0].filename == __file__
    assert session.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]
    assert ort.get_device() == onnxruntime.get_device()


def test_options_that_have_an_effect(classifier):
    described = []
    for engine in (onnxruntime, ort):
        options = engine.SessionOptions()
        options.intra_op_num_threads = 3
        options.add_free_dimension_override_by_name("batch", 2)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = engine.InferenceSession(classifier, options)
        described.append(description(session))
        assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert described[0] == described[1]
    assert session._sess._programs.loader.threads == 3


def test_what_is_not_served_says_so(classifier):
    options = ort.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    with pytest.warns(UserWarning, match="optimized_model_filepath"):
        ort.InferenceSession(classifier, options)
    for refused in (lambda: ort.OrtDevice.make("cuda", 0), lambda: options.register_custom_ops_library("ops.so")):
        with pytest.raises(lissom.UnsupportedError):
            refused()
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


def test_devices_and_memory_are_described_alike(classifier):
    def transcript(engine):
        device, session = engine.OrtDevice.make("cpu", 1), engine.InferenceSession(classifier)
        yield device.device_id(), device.device_type(), device.device_vendor_id(), device.device_mem_type()
        info = engine.OrtMemoryInfo("Cpu", engine.OrtAllocatorType.ORT_DEVICE_ALLOCATOR, 2, engine.OrtMemType.CPU)
        for x in (info, *session.get_input_memory_infos(), *session.get_output_memory_infos()):
            yield x.name, *map(int, (x.allocator_type, x.device_id, x.mem_type, x.device_vendor_id, x.device_mem_type))
        yield engine.get_build_info().partition(": ")[0], engine.get_build_info().rpartition(", ")[2]

    assert list(transcript(ort)) == list(transcript(onnxruntime))


def test_a_profile_is_a_chrome_trace_with_onnx_runtimes_names(tmp_path):
    proto = model("[product] y = MatMul(x, w)", "float[n, 3] x", outputs="float[n, 2] y", w=noise(3, 2))

    def events(engine):
        options = engine.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / engine.__name__)
        session = engine.InferenceSession(proto.SerializeToString(), options)
        for _ in range(4):
            session.run(None, {"x": ROWS})
        path = session.end_profiling()
        assert path.startswith(options.profile_file_prefix) and session.end_profiling() == ""
        assert session.get_profiling_start_time_ns() > 0
        return json.loads(Path(path).read_text())

    def named(events):
        found = (
            (x["cat"], x["name"], x["ph"], x["args"].get("op_name"), x["args"].get("provider"), *sorted(x))
            for x in events
        )
        return sorted(x for x in found if x[1] in ("session_initialization", "model_run", "product_kernel_time"))

    ours = events(ort)
    assert named(ours) == named(events(onnxruntime))
    runs = [(x["ts"], x["ts"] + x["dur"]) for x in ours if x["name"] == "model_run"]
    for x in (x for x in ours if x["cat"] == "Node"):
        assert any(start <= x["ts"] <= x["ts"] + x["dur"] <= end for start, end in runs)


def test_a_profile_that_is_not_ended_is_written_with_the_sessions_end(classifier, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    ort.InferenceSession(classifier, options)
    (path,) = tmp_path.glob("profile_*.json")
    assert [x["name"] for x in json.loads(path.read_text())] == ["session_initialization"]


def test_options_and_enums_have_the_real_values():
    for name in (name for name in ort.__all__ if isinstance(getattr(ort, name), enum.EnumType)):
        assert getattr(ort, name).__members__ == {
            key: int(member) for key, member in getattr(onnxruntime, name).__members__.items()
        }
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, name)(), getattr(onnxruntime, name)()
        for field in dir(theirs):
            if not field.startswith("_") and not callable(real := getattr(theirs, field)):
                assert getattr(ours, field) == (real if isinstance(real, str) else int(real)), field


def test_nothing_is_offered_that_onnx_runtime_lacks():
    for name in set(ort.__all__) - {"install"}:
        ours, theirs = getattr(ort, name), getattr(onnxruntime, name)
        if isinstance(ours, type) and not issubclass(ours, int):
            assert {x for x in dir(ours) if not x.startswith("_")} <= set(dir(theirs)), name
