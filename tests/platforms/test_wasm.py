"""`lissom compile` to WebAssembly, used from Node as its manual shows."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from api.test_frames import frame, letterboxed
from engine.harness import ROUNDING, assert_close, noise
from engine.toolchain import call, tool
from export.programs import classifier, compile_model, lookup, save

PRELUDE = """
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { load, LissomError } from "./net.mjs";
const model = await load();
const fails = (feeds, code, message) => assert.throws(() => model.run(feeds), { name: "LissomError", code, message });
"""


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    tool("wasm-ld", "lld")
    monkeypatch.chdir(tmp_path)


def in_node(path, script, *options):
    compile_model(path, "--target", "wasm32", *options, output="net.wasm")
    Path("main.mjs").write_text(PRELUDE + script, "utf-8")
    return call(tool("node", "nodejs"), "main.mjs")


def test_open_sizes_give_what_onnx_runtime_gives():
    images = [noise(shape) for shape in [(1, 3, 9, 9), (3, 3, 70, 70), (2, 3, 5, 5)]]
    feeds = json.dumps([[x.ravel().tolist(), x.shape] for x in images])
    script = f"""
        const results = {feeds}.map(([data, shape]) => model.run({{ x: {{ data: Float32Array.from(data), shape }} }}));
        const tensors = results.flatMap(Object.values);
        console.log(JSON.stringify(tensors.map(({{ data, shape }}) => [[...data], shape])));"""
    results = json.loads(in_node(path := classifier("n", "s"), script))
    answers = [y for x in images for y in onnxruntime.InferenceSession(path).run(None, {"x": x})]
    for (data, shape), answer in zip(results, answers, strict=True):
        assert_close(np.float32(data).reshape(shape), answer, 10 * ROUNDING)


def test_a_canvas_s_pixels_are_frames():
    frames = [frame(*size, 4) for size in [(45, 80), (7, 3)]]
    script = f"""
        const run = ([data, shape]) => [...model.run({{ x: {{ data: Uint8Array.from(data), shape }} }}).y.data];
        console.log(JSON.stringify({json.dumps([[x.ravel().tolist(), x.shape] for x in frames])}.map(run)));"""
    results = json.loads(in_node(path := classifier(), script, "--frames", "letterbox,order=RGBA", "--mean", "0.5"))
    for result, pixels in zip(results, frames, strict=True):
        x = np.float32(letterboxed(pixels[..., :3], 20, 20, True) / 255 - 0.5).transpose(2, 0, 1)[None]
        assert_close(np.float32([result]), onnxruntime.InferenceSession(path).run(["y"], {"x": x})[0], 10 * ROUNDING)


def test_it_imports_its_memory_alone_and_loads_from_any_source():
    script = """
        const bytes = readFileSync("net.wasm"), module = new WebAssembly.Module(bytes);
        assert.deepEqual(WebAssembly.Module.imports(module), [{ module: "env", name: "memory", kind: "memory" }]);
        const typed = new Response(bytes, { headers: { "content-type": "application/wasm" } });
        for (const source of ["net.wasm", bytes, module, typed, Promise.resolve(new Response(bytes))])
            assert.deepEqual((await load(source)).run({ x: Float32Array.of(1, -2) }).y.data, Float32Array.of(-1, 2));
        const empty = bytes.subarray(0, 8), lost = new Response("", { status: 404 });
        const bad = [["no.wasm", /no such file/], ["net.mjs", /no module/], [empty, /not written by/], [lost, /404/]];
        for (const [source, message] of bad)
            await assert.rejects(load(source), { code: "BAD_MODULE", message });"""
    in_node(save("(float[2] x) => (float[] y) { y = Neg(x) }"), script)


def test_bad_feeds_get_clear_errors_and_leave_the_model_usable():
    script = """
        const ids = BigInt64Array.of(4n, 0n), offsets = new Float32Array(8);
        assert.deepEqual(model.inputs[0], { name: "ids", dtype: "int64", array: "BigInt64Array", shape: [null] });
        fails({ ids }, "BAD_ARGUMENT", /\\["ids","offsets"\\], not \\["ids"\\]/);
        fails(ids, "BAD_ARGUMENT", /not an array/);
        fails({ ids: Int32Array.of(4, 0), offsets }, "BAD_ARGUMENT", /must be a BigInt64Array, not Int32Array/);
        fails({ ids: [4, 0], offsets }, "BAD_ARGUMENT", /not Array/);
        fails({ ids, offsets: new Float32Array(9) }, "BAD_SHAPE", /has 8 elements, but the data has 9/);
        fails({ ids, offsets: { data: offsets, shape: [4, 2] } }, "BAD_SHAPE", /axis 1 cannot have size 2/);
        fails({ ids, offsets: { data: offsets, shape: [-2, -4] } }, "BAD_SHAPE", /whole numbers/);
        fails({ ids, offsets: new Float32Array(12) }, "BAD_SHAPE", /Add/);
        for (const id of [5n, 1n << 32n])
            fails({ ids: BigInt64Array.of(id, 0n), offsets }, "BAD_DATA", new RegExp(`${id}`));
        const { y } = model.run({ ids, offsets });
        assert.deepEqual(y, { data: Float32Array.of(16, 17, 18, 19, 0, 1, 2, 3), shape: [2, 4] });"""
    in_node(lookup(), script)


def test_sizes_that_are_data_grow_until_32_bits_cannot_hold_them():
    script = """
        const ones = (count) => ({ count: BigInt64Array.of(BigInt(count)) });
        for (const count of [0, 3, 5e6, 2])
            assert.deepEqual(model.run(ones(count)).y.data, new Float32Array(count).fill(1));
        for (const count of [2 ** 29, 2 ** 30 + 1, 2 ** 32, 2 ** 62])
            fails(ones(count), "BAD_DATA", /than 32 bits can count/);"""
    in_node(save("(int64[1] count) => (float[] y) { y = Expand(one, count) }", one=np.float32(1)), script)


def test_names_and_labels_stay_text():
    name, labels = '"; */ ` ${x} </script>\u2028é', np.array(["ja", "n\0ö"], object)
    model = onnx.load(path := save("(int64[2] x) => (string[] y) { y = Gather(labels, x) }", labels=labels))
    model.graph.input[0].name = model.graph.node[0].input[1] = name
    model.graph.output[0].name = model.graph.node[0].output[0] = "__proto__"
    onnx.save(model, path)
    script = f"""
        const [[name, {{ data }}]] = Object.entries(model.run({{ [{json.dumps(name)}]: BigInt64Array.of(1n, 0n) }}));
        const labels = Array.from(data, (index) => model.outputs[0].labels[index]);
        assert.deepEqual([name, labels], ["__proto__", ["n\\0ö", "ja"]]);"""
    in_node(path, script)


def test_typescript_knows_the_inputs_and_outputs():
    compile_model(lookup(), output="my net#1.wasm")
    Path("net.d.mts").write_text(Path("my net#1.d.mts").read_text())
    Path("main.mts").write_text("""
        import { load } from "./net.mjs";
        const model = await load(), ids = new BigInt64Array(1);
        const y: Float32Array = model.run({ ids, offsets: { data: new Float32Array(4), shape: [1, 4] } }).y.data;
        // @ts-expect-error
        model.run({ ids, offsets: ids });""")
    call(tool("tsc", "node-typescript"), "--strict", "--noEmit", "--module", "node16", "--target", "es2022", "main.mts")
    call(tool("node", "nodejs"), "-e", 'import("./my%20net%231.mjs").then(({ load }) => load())')


@pytest.mark.parametrize(
    ("output", "arguments", "complaint"),
    [
        ("net.o", ["--target", "wasm32"], "must end in .wasm"),
        ("net.wasm", ["--target", "aarch64-linux"], "must end in .o"),
        ("net.wasm", ["--threads", 2], "one thread"),
        ("net.wasm", ["--cpu", "znver3"], "not a known CPU"),
        ("mine.wasm", [], "Lissom did not make"),
        ("net.wasm", [], "install LLVM's linker"),
    ],
)
def test_a_refusal_writes_nothing(output, arguments, complaint, monkeypatch):
    path = lookup()
    Path("mine.mjs").write_text("export {};")
    monkeypatch.setenv("PATH", "")
    assert complaint in compile_model(path, *arguments, output=output, status=1)
    assert {file.name for file in Path().iterdir()} == {path.name, "mine.mjs"}
