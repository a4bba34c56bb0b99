"""WebAssembly against onnxruntime-web's WASM back end, under Node on one thread: python -m benchmarks.web --help"""

import json
import statistics
import subprocess
import tempfile
import zlib
from pathlib import Path

import click
import numpy as np
import onnxruntime

from benchmarks import zoo
from benchmarks.results import describe_hardware
from lissom.checking.agreement import agrees, worst_deviation
from lissom.codegen.target import named
from lissom.compiler import Options
from lissom.export import export
from lissom.formats.request import Request

MODELS = ("resnet18", "minilm", "yolox_nano", "ppocr_rec", "magika", "minilm_p70")
PEER = "onnxruntime-web"
# What a page must fetch to use the peer's WASM back end alone.
RUNTIME = ("ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm")


def peer_folder() -> Path:
    if not (package := zoo.home() / "web/node_modules" / PEER).exists():
        subprocess.run(
            ["npm", "install", "--silent", "--ignore-scripts", "--prefix", package.parents[1], PEER], check=True
        )
    return package


def race(name: str, folder: Path, rounds: int, seconds: float, node: str) -> dict[str, list[float]]:
    """Each engine's milliseconds in its best round and in its first call. Both must agree with native ONNX Runtime."""
    feeds, path = zoo.feeds(name), zoo.path(name)
    for number, array in enumerate(feeds.values()):
        array.tofile(folder / f"input{number}")
    job = {
        "peer": str(peer_folder() / "dist/ort.node.min.mjs"),
        "model": str(path),
        "inputs": [{"name": key, "dtype": x.dtype.name, "shape": x.shape} for key, x in feeds.items()],
        "rounds": rounds,
        "seconds": seconds,
    }
    command = [node, Path(__file__).with_suffix(".mjs"), json.dumps(job)]
    times = json.loads(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)
    session = onnxruntime.InferenceSession(path)
    expected = dict(zip((x.name for x in session.get_outputs()), session.run(None, feeds), strict=True))
    for engine in times:
        outputs = enumerate(expected.items())
        actual = {key: np.fromfile(folder / f"{engine}{n}", x.dtype).reshape(x.shape) for n, (key, x) in outputs}
        if not agrees(error := worst_deviation(actual, expected)):
            raise click.ClickException(f"{engine} is off by {error:.1e} on {name}")
    return times


def megabytes(*files: Path) -> str:
    """The files' size, and that after gzip's compression."""
    contents = [file.read_bytes() for file in files]
    return f"{sum(map(len, contents)) / 1e6:.1f} ({sum(len(zlib.compress(x, 1)) for x in contents) / 1e6:.1f})"


@click.command(context_settings={"show_default": True})
@click.argument("models", nargs=-1)
@click.option("--rounds", type=click.IntRange(min=1), default=8, help="Turns that each engine gets.")
@click.option("--seconds", type=click.FloatRange(min=0), default=0.3, help="Length of a turn; 2 calls at least.")
@click.option("--node", default="node", help="The Node to run.")
def main(models: tuple[str, ...], rounds: int, seconds: float, node: str) -> None:
    """Time zoo models as WebAssembly, and give what a page downloads: megabytes, and in brackets after gzip."""
    version = subprocess.run([node, "--version"], check=True, capture_output=True, text=True).stdout.strip()
    peer_version = json.loads((peer_folder() / "package.json").read_text())["version"]
    runtime, ratios = [peer_folder() / "dist" / name for name in RUNTIME], []
    click.echo(
        f"{describe_hardware()}; Node {version}; {PEER} {peer_version}, whose runtime is {megabytes(*runtime)} MB\n"
    )
    click.echo("| Model | Lissom, ms | Peer, ms | Speed | First call, ms | Peer's | Code, KB | Download, MB | Peer's |")
    click.echo("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for name in zoo.names(*models) if models else MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            module, options = Path(scratch, "net.wasm"), Options(1, target=named(None, "wasm32"))
            exported = export(zoo.path(name), module, None, Request(), None, options)
            (ours, our_first), (theirs, their_first) = race(name, module.parent, rounds, seconds, node).values()
            ratios.append(theirs / ours)
            code = (module.stat().st_size - exported.weight_bytes) / 1e3
            sizes = f"{megabytes(module, module.with_suffix('.mjs'))} | {megabytes(zoo.path(name), *runtime)}"
            times = f"{ours:.1f} | {theirs:.1f} | {ratios[-1]:.2f}x | {our_first:.0f} | {their_first:.0f}"
            click.echo(f"| {name} | {times} | {code:.0f} | {sizes} |")
    click.echo(f"| Geometric mean | | | **{statistics.geometric_mean(ratios):.2f}x** | | | | | |")


if __name__ == "__main__":
    main()
