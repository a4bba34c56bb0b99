"""From process start to first result with a warm cache, beside the format's own engine: python -m benchmarks.startup"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from benchmarks import zoo

LARGE = ("resnet50", "minilm", "distilbert")
SMALL = ("magika", "silero_vad", "yolox_nano", "tiny_resnet8", "tiny_keywords_int8")

# Each engine is started as its users would start it. Linux's own peak is read, since `ru_maxrss` counts the parent's.
START = """
import sys, numpy as np
path, feeds, threads = sys.argv[1], dict(np.load(sys.argv[2])), int(sys.argv[3])
{}
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")), flush=True)
"""
ENGINES = {
    "Lissom": """
import lissom
lissom.load(path, threads=threads, cache=sys.argv[4] == "cold" or "require").run(feeds)""",
    "ONNX Runtime": """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, feeds)""",
    "LiteRT": """
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(model_path=path, num_threads=threads)
interpreter.allocate_tensors()
for tensor in interpreter.get_input_details():
    interpreter.set_tensor(tensor["index"], feeds[tensor["name"]])
interpreter.invoke()""",
}
IMPORT = "import numpy, time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"


@click.command()
@click.argument("wanted", metavar="[MODEL | GROUP]...", nargs=-1)
@click.option("--threads", default=2, show_default=True)
@click.option("--rounds", default=5, show_default=True, help="The engines take turns, and the best round counts.")
def main(wanted: tuple[str, ...], threads: int, rounds: int) -> None:
    """Time new processes up to their first outputs, and give their peak memory."""
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch, "cache")
        # An installed package has its bytecode. Here the first start of each engine writes it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update(LISSOM_CACHE_DIR=str(cache), PYTHONPYCACHEPREFIX=str(Path(scratch, "bytecode")))
        os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
        print("| Model | Peer | Lissom, cold | Lissom, warm | Peer's time | Lissom's peak | Peer's peak |")
        print("|---|---|--:|--:|--:|--:|--:|")
        for name in zoo.names(*wanted) if wanted else LARGE + SMALL:
            path, feeds = zoo.path(name), Path(scratch, "feeds.npz")
            np.savez(feeds, **zoo.feeds(name))
            peer, arguments = "LiteRT" if path.suffix == ".tflite" else "ONNX Runtime", (path, feeds, threads)
            for _ in range(2):
                shutil.rmtree(cache, ignore_errors=True)
                cold, _ = _start("Lissom", *arguments, "cold")
            _start(peer, *arguments)
            ours, theirs = [], []
            for _ in range(rounds):
                ours.append(_start("Lissom", *arguments, "warm"))
                theirs.append(_start(peer, *arguments))
            (seconds, peak), (their_seconds, their_peak) = min(ours), min(theirs)
            cells = f"{cold:.1f} s | {seconds:.2f} s | {their_seconds:.2f} s | {peak:.0f} MB | {their_peak:.0f} MB"
            print(f"| {name} | {peer} | {cells} |", flush=True)
        print()
        for statement in ("import lissom", "from lissom import load"):
            runs = (subprocess.check_output([sys.executable, "-c", IMPORT.format(statement)]) for _ in range(rounds))
            print(f"`{statement}` takes {1e3 * min(map(float, runs)):.1f} ms beyond NumPy.")


def _start(engine: str, *arguments: object) -> tuple[float, float]:
    """The seconds until a new process reports its first outputs, and its peak in megabytes."""
    command, start = [sys.executable, "-c", START.format(ENGINES[engine]), *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        kibibytes, seconds = process.stdout.readline(), time.perf_counter() - start
        _, complaints = process.communicate()
    if process.returncode:
        raise click.ClickException(f"{engine} failed on {arguments[0]}:\n{complaints}")
    return seconds, int(kibibytes) * 1024 / 1e6


if __name__ == "__main__":
    main()
