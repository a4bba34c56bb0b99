"""What padding costs: python -m benchmarks.padding --help"""

import statistics
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import click
import numpy as np
import onnx

import lissom
from benchmarks.results import describe_hardware
from lissom.checking.agreement import TOLERANCE, deviation
from lissom.checking.peers import PEERS
from lissom.cli.timing import take_turn

ARRAY_SHAPE, ARRAY_PADS = (1, 64, 256, 256), ((0, 0), (0, 0), (2, 2), (2, 2))
IMAGE_SHAPE = (1, 64, 128, 128)
NUMPY_MODES = ("constant", "reflect", "symmetric", "edge", "wrap")
# Each border's name in ONNX, which has none that is anti-periodic.
CONV_MODES = {"zero": "constant", "reflect": "reflect", "wrap": "wrap", "anti_periodic": None}

# By mode and engine.
Calls = Mapping[tuple[str, str], Callable[[], object]]


@click.command(context_settings={"show_default": True})
@click.option("--threads", type=click.IntRange(min=1), default=1, help="For the convolutions.")
@click.option("--rounds", type=click.IntRange(min=1), default=6, help="Turns that each engine gets.")
@click.option("--seconds", type=click.FloatRange(min=0), default=0.2, help="Length of a turn; 3 calls at least.")
def main(threads: int, rounds: int, seconds: float) -> None:
    """Time lissom.pad against numpy.pad, and convolutions with each border. LISSOM_THREADS governs lissom.pad."""
    click.echo(f"{describe_hardware()}\n\nPadding float32{list(ARRAY_SHAPE)} by {ARRAY_PADS}\n")
    ms = best_rounds(array_calls(), rounds, seconds)
    click.echo("| Mode | lissom.pad, ms | numpy.pad, ms | Speed over NumPy |\n|---|--:|--:|--:|")
    for mode in NUMPY_MODES:
        ours, theirs = ms[mode, "lissom"], ms[mode, "numpy"]
        click.echo(f"| {mode} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}x |")

    click.echo(f"\nPad, then a 3x3 convolution, of float32{list(IMAGE_SHAPE)}; threads: {threads}\n")
    ms = best_rounds(convolution_calls(threads), rounds, seconds)
    click.echo("| Mode | Lissom, ms | Time over zero padding | ONNX Runtime, ms |\n|---|--:|--:|--:|")
    for mode, in_onnx in CONV_MODES.items():
        ours, theirs = ms[mode, "lissom"], f"{ms[mode, 'onnxruntime']:.2f}" if in_onnx else "no such mode"
        click.echo(f"| {mode} | {ours:.2f} | {ours / ms['zero', 'lissom']:.2f}x | {theirs} |")


def best_rounds(calls: Calls, rounds: int, seconds: float) -> dict[tuple[str, str], float]:
    """The median milliseconds of each call's best turn."""
    medians = [{key: statistics.median(take_turn(call, seconds)) for key, call in calls.items()} for _ in range(rounds)]
    return {key: 1e3 * min(turns[key] for turns in medians) for key in calls}


def array_calls() -> Calls:
    x, calls = noise(ARRAY_SHAPE), {}
    for mode in NUMPY_MODES:
        ours, theirs = (partial(pad, x, ARRAY_PADS, mode) for pad in (lissom.pad, np.pad))
        np.testing.assert_array_equal(ours(), theirs())
        calls |= {(mode, "lissom"): ours, (mode, "numpy"): theirs}
    return calls


def convolution_calls(threads: int) -> Calls:
    channels = IMAGE_SHAPE[1]
    feeds, weights, calls = {"x": noise(IMAGE_SHAPE)}, noise((channels, channels, 3, 3)), {}
    for mode, in_onnx in CONV_MODES.items():
        g = lissom.Graph()
        g.output("y", g.conv2d(g.pad(g.input("x", IMAGE_SHAPE), lissom.Padding2D(1, 1, 1, 1), mode), weights))
        ours = calls[mode, "lissom"] = partial(lissom.load(g, threads=threads).run, feeds)
        if in_onnx:
            with tempfile.TemporaryDirectory() as folder:
                onnx.save(pad_and_conv(in_onnx, weights), path := Path(folder, "model.onnx"))
                theirs = calls[mode, "onnxruntime"] = partial(PEERS["onnxruntime"].load(path, feeds, threads), feeds)
            if deviation(ours()["y"], theirs()["y"]) > TOLERANCE:
                raise click.ClickException(f"Lissom and ONNX Runtime disagree with {mode} padding")
    return calls


def pad_and_conv(mode: str, weights: np.ndarray) -> onnx.ModelProto:
    image = f"float{list(IMAGE_SHAPE)}"
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        padded ({image} x) => ({image} y) <int64[8] pads = {{0, 0, 1, 1, 0, 0, 1, 1}}> {{
            p = Pad<mode="{mode}">(x, pads)
            y = Conv(p, w)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def noise(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


if __name__ == "__main__":
    main()
