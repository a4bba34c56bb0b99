"""`lissom convert` beside onnx2tf, from ONNX to TFLite with channels-last inputs.

    python -m venv onnx2tf && onnx2tf/bin/pip install onnx2tf
    python -m benchmarks.convert onnx2tf/bin/python [NAME ...]

Times are of whole commands. Lissom's includes its self-check, which onnx2tf makes only on request. Errors are those of
the result in LiteRT against the source in ONNX Runtime.
"""

import inspect
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import zoo
from lissom.checking.agreement import deviation
from lissom.checking.peers import PeerError, first_call
from lissom.formats.census import count_operators
from lissom.loading.source import open_once

MODELS = ("resnet50", "yolox_nano", "ppocr_rec")
TO_NHWC = (0, 2, 3, 1)
# onnx2tf downloads these images unless it finds them in the current folder. They serve its own trial runs.
SAMPLES = "calibration_image_sample_data_20x128x128x3_float32.npy"


def installed(root):
    """Print a package's version, and the bytes of it and all that it requires, without bytecode."""
    from importlib import metadata

    from packaging.requirements import Requirement

    seen, pending, total = set(), [root], 0
    for name in pending:
        package = metadata.distribution(name)
        if package.name not in seen:
            seen.add(package.name)
            files = (file.locate() for file in package.files or () if file.suffix != ".pyc")
            total += sum(file.stat().st_size for file in files if file.is_file())
            needs = map(Requirement, package.requires or ())
            pending += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    print(metadata.version(root), total)


def describe(python: str, package: str) -> str:
    script = f"{inspect.getsource(installed)}\ninstalled({package!r})"
    version, size = subprocess.check_output([python, "-c", script], text=True).split()
    return f"{package} {version} installs {int(size) / 1e6:,.0f} MB"


def measure(name: str, tool: str, python: str) -> list[str]:
    source, ((key, image),) = zoo.path(name), zoo.feeds(name).items()
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, f"{source.stem}_float32.tflite")
        if tool == "Lissom":
            shape = "x".join(map(str, image.transpose(TO_NHWC).shape))
            command = ["lissom", "convert", source, target, "--layout", "nchw-to-nhwc", "--shape", f"{key}={shape}"]
        else:
            np.save(Path(scratch, SAMPLES), np.random.default_rng(0).random((20, 128, 128, 3), np.float32))
            # It simplifies its input in place.
            (copy := Path(scratch, source.name)).write_bytes(source.read_bytes())
            command = ["onnx2tf", "-i", copy, "-o", scratch, "-ois", f"{key}:{','.join(map(str, image.shape))}", "-n"]
        # onnx2tf starts programs that are installed beside it.
        environment = os.environ | {"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}
        start = time.perf_counter()
        done = subprocess.run([python, "-m", *command], cwd=scratch, env=environment, capture_output=True, check=False)
        seconds = f"{time.perf_counter() - start:.1f}"
        if done.returncode or not target.exists():
            print((done.stdout + done.stderr).decode(errors="replace")[-2000:], file=sys.stderr)
            return [seconds, "", "", "fails to convert"]
        counts = count_operators(open_once(target))
        return [seconds, str(counts.total()), str(counts["TRANSPOSE"]), _error(source, target, key, image)]


def _error(source: Path, target: Path, key: str, image: np.ndarray) -> str:
    from ai_edge_litert.interpreter import Interpreter

    (expected,) = first_call(source, {key: image}).values()
    # onnx2tf may rename the input, and may leave the axes of the output in another order.
    (entry,) = Interpreter(str(target)).get_input_details()
    try:
        (actual,) = first_call(target, {entry["name"]: image.transpose(TO_NHWC).copy()}).values()
    except PeerError as error:
        print(error, file=sys.stderr)
        return "fails in LiteRT"
    if actual.shape != expected.shape and actual.ndim >= 3:
        return f"{deviation(np.moveaxis(actual, -1, 1), expected):.1e}, output transposed"
    return f"{deviation(actual, expected):.1e}"


def main(onnx2tf: str, *names: str) -> None:
    tools = {"Lissom": sys.executable, "onnx2tf": os.path.abspath(onnx2tf)}
    print("| Model | Tool | Seconds | Operators | Transposes | Error |\n|---|---|--:|--:|--:|--:|")
    for name in names or MODELS:
        for tool, python in tools.items():
            print("|", " | ".join([name, tool, *measure(name, tool, python)]), "|", flush=True)
    print(
        f"\nWith their requirements, {' and '.join(describe(python, tool.lower()) for tool, python in tools.items())}."
    )


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
