"""Small models, and the C programs that run them. All files lie in the current folder."""

import ast
import re
from pathlib import Path

import numpy as np
import onnx
from click.testing import CliRunner

from engine.harness import noise
from engine.toolchain import OWN, call
from lissom.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples/run_model.c"
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]


def save(text, **weights):
    """Write a model given in ONNX's text form."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> model {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, "model.onnx")
    return Path("model.onnx")


def save_tflite(model):
    Path("model.tflite").write_bytes(model.data)
    return Path("model.tflite")


def classifier(batch=1, side=20):
    return save(
        f"""(float[{batch}, 3, {side}, {side}] x) => (float[] y, float[] features) {{
            first = Conv<pads = [1, 1, 1, 1]>(x, w1)
            positive = Relu(first)
            features = Conv(positive, w2)
            pooled = GlobalAveragePool(features)
            flat = Flatten(pooled)
            logits = MatMul(flat, w3)
            y = Softmax(logits)
        }}""",
        w1=noise((40, 3, 3, 3)) / 5,
        w2=noise((36, 40, 3, 3)) / 20,
        w3=noise((36, 10)) / 6,
    )


def lookup():
    """Rows of a table, plus an offset for each."""
    return save(
        """(int64[n] ids, float[m, 4] offsets) => (float[] y) {
            rows = Gather(table, ids)
            y = Add(rows, offsets)
        }""",
        table=np.arange(20, dtype="f4").reshape(5, 4),
    )


def compile_model(model, *arguments, output="net.o", status=0):
    result = CliRunner().invoke(
        main, ["compile", str(model), "-o", output, *map(str, arguments)], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result.output


def build_example(product="net.o", architecture=OWN):
    call(architecture.cc(), "-std=c99", *STRICT, "-O2", "-I.", EXAMPLE, product, "-pthread", "-o", "example")


def example_arguments(arrays, output_count):
    for number, array in enumerate(arrays):
        array.tofile(f"in{number}")
    inputs = [f"in{n}:{'x'.join(map(str, array.shape))}".rstrip(":") for n, array in enumerate(arrays)]
    return [*inputs, *(f"out{number}" for number in range(output_count))]


def run_example(arrays, dtypes, *options, emulator=()):
    """Give the outputs, which have these dtypes."""
    printed = call(*emulator, "./example", *options, *example_arguments(arrays, len(dtypes)))
    shapes = map(ast.literal_eval, re.findall(r"output \d+: (.*)", printed))
    return [np.fromfile(f"out{n}", dtype).reshape(x) for n, (dtype, x) in enumerate(zip(dtypes, shapes, strict=True))]


def assert_same_bits(results, answers):
    for result, answer in zip(results, answers, strict=True):
        np.testing.assert_array_equal(result, answer, strict=True)
        assert result.tobytes() == answer.tobytes()


def run_c(body, *arguments, headers=("net.h",), objects=("net.o",)):
    """Run statements as a C program's `main`. `fails(call, status, text)` checks a failure of the context `model`."""
    includes = "".join(f'#include "{header}"\n' for header in headers)
    Path("main.c").write_text(f"""{includes}
        #include <assert.h>
        #include <stdio.h>
        #include <string.h>
        #define fails(call, status, text) (assert((call) == status), assert(strstr(net_error(model), text)))
        int main(void) {{ {body} return 0; }}""")
    call(OWN.cc(), "-std=c99", *STRICT, *arguments, "main.c", *objects, "-pthread", "-o", "main")
    return call("./main")
