"""What zeros are worth: python -m benchmarks.sparsity --help"""

import itertools
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np
import onnx

import lissom
from benchmarks.chart import COLOURS, FAINT, _text
from benchmarks.padding import best_rounds
from benchmarks.results import describe_hardware
from lissom.checking.agreement import TOLERANCE, deviation
from lissom.checking.peers import PEERS

PARTS = ("product", "feed-forward")
WIDTH, HIDDEN, BLOCKS = 768, 3072, 3
LENGTHS, PEER_LENGTH = (1, 16, 128, 512), 128
PERCENTAGES = (0, 30, 50, 70, 80, 90, 95, 99)
PEER_NAMES = ("onnxruntime", "openvino")
SPARSE, DENSE = "lissom", "lissom, sparse=False"
# Time over that of sparse=False, and of blocks over that of scattered entries, which only noise should lift above 1.
MOST_SLOWDOWN = 1.1
LEAST_SPEED_OVER = {"SciPy": 3, "PyTorch": 2, "Lissom, 4x4 blocks": None}


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--threads", type=click.IntRange(min=1), default=1)
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="Turns that each engine gets.")
@click.option("--seconds", type=click.FloatRange(min=0), default=0.05, help="Length of a turn; 3 calls at least.")
@click.option("--zeros", type=click.IntRange(0, 99), multiple=True, default=PERCENTAGES, help="Percentages to try.")
@click.option("--length", "lengths", type=click.IntRange(min=1), multiple=True, default=LENGTHS)
@click.option("--chart", type=click.Path(path_type=Path), default="build/sparsity.svg")
def main(
    parts: Sequence[str],
    threads: int,
    rounds: int,
    seconds: float,
    zeros: Sequence[int],
    lengths: Sequence[int],
    chart: Path,
) -> None:
    """Time Tensor's product, and feed-forward blocks with pruned weights. Fails if a bar is missed."""
    click.echo(f"{describe_hardware()}; threads: {threads}")
    met = []
    if not parts or "product" in parts:
        met += report_product(best_rounds(product_calls(threads), 3 * rounds, seconds))
    if not parts or "feed-forward" in parts:
        click.echo(f"\n{BLOCKS} feed-forward blocks, {WIDTH} -> {HIDDEN} -> {WIDTH}, in ms\n")
        click.echo(f"| Zeros | Length | {' | '.join((SPARSE, DENSE, *PEER_NAMES))} | Time over sparse=False |")
        click.echo("|--:" * 7 + "|")
        charted = {}
        for percentage, length, calls in feed_forward_calls(sorted(zeros), lengths, threads):
            ms = best_rounds(calls, rounds, seconds)
            met.append((slowdown := ms[SPARSE] / ms[DENSE]) <= MOST_SLOWDOWN)
            cells = " | ".join(f"{ms[name]:.2f}" if name in ms else "" for name in (SPARSE, DENSE, *PEER_NAMES))
            click.echo(f"| {percentage}% | {length} | {cells} | {slowdown:.2f}x{verdict(met[-1])} |")
            if length == PEER_LENGTH:
                charted[percentage] = ms
        if charted:
            chart.parent.mkdir(parents=True, exist_ok=True)
            chart.write_text(svg(charted, threads))
    if not all(met):
        raise click.ClickException(f"{met.count(False)} of {len(met)} bars missed")


def verdict(is_met: bool) -> str:
    return "" if is_met else " (missed)"


def pruned(shape: tuple[int, int], percentage: int, seed: int = 0, side: int = 1) -> np.ndarray:
    """A matrix in which exactly this share of the square blocks are zero."""
    random, grid = np.random.default_rng(seed), (shape[0] // side, shape[1] // side)
    count = grid[0] * grid[1]
    kept = (random.permutation(count) >= count * percentage // 100).reshape(grid).repeat(side, 0).repeat(side, 1)
    return np.where(kept, random.standard_normal(shape, np.float32) / shape[0] ** 0.5, 0)


def product_calls(threads: int) -> dict:
    import torch

    os.environ["LISSOM_THREADS"] = str(threads)
    torch.set_num_threads(threads)
    warnings.filterwarnings("ignore", "Sparse CSR tensor support")
    x = pruned((WIDTH, 128), 0)
    scattered = lissom.Tensor(pruned((HIDDEN, WIDTH), 90)).to("sparse_csr")
    blocked = lissom.Tensor(pruned((HIDDEN, WIDTH), 90, side=4)).to("sparse_bsr", 4)
    for w in (scattered, blocked):
        if deviation(w @ x, w.numpy() @ x) > TOLERANCE:
            raise click.ClickException(f"the product with {w} is wrong")
    return {
        "Lissom": partial(scattered.__matmul__, x),
        "Lissom, 4x4 blocks": partial(blocked.__matmul__, x),
        "SciPy": partial(scattered.to_scipy().__matmul__, x),
        "PyTorch": partial(torch.matmul, scattered.to_torch(), torch.from_numpy(x)),
    }


def report_product(ms: Mapping[str, float]) -> list[bool]:
    click.echo(f"\nW @ X: {HIDDEN}x{WIDTH}, 90% zeros, 128 columns. SciPy has only one thread.\n")
    click.echo(f"| Engine | ms | Time over Lissom's |\n|---|--:|--:|\n| Lissom | {ms['Lissom']:.2f} | |")
    met = []
    for name, least in LEAST_SPEED_OVER.items():
        ratio = ms[name] / ms["Lissom"]
        met.append(ratio >= least if least else ratio <= MOST_SLOWDOWN)
        click.echo(f"| {name} | {ms[name]:.2f} | {ratio:.2f}x{verdict(met[-1])} |")
    return met


def feed_forward(percentage: int) -> onnx.ModelProto:
    """A model of several blocks, so that the weights do not all stay in the cache."""
    block = "u{i} = MatMul(x{i}, up{i}) b{i} = Add(u{i}, bias) a{i} = Relu(b{i}) d{i} = MatMul(a{i}, down{i})"
    body = " ".join(f"{block.format(i=i)} x{i + 1} = Add(x{i}, d{i})" for i in range(BLOCKS))
    tokens = f"float[1, length, {WIDTH}]"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> blocks ({tokens} x0) => ({tokens} x{BLOCKS}) {{ {body} }}'
    )
    weights, shapes = {"bias": pruned((HIDDEN, 1), 0).ravel()}, {"up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    for seed, (i, name) in enumerate(itertools.product(range(BLOCKS), shapes)):
        weights[f"{name}{i}"] = pruned(shapes[name], percentage, seed)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def feed_forward_calls(zeros: Sequence[int], lengths: Sequence[int], threads: int) -> Iterator[tuple[int, int, dict]]:
    with tempfile.TemporaryDirectory() as folder:
        for percentage in zeros:
            onnx.save(feed_forward(percentage), path := Path(folder, f"{percentage}.onnx"))
            for length in lengths:
                feeds = {"x0": np.random.default_rng(0).standard_normal((1, length, WIDTH), np.float32)}
                load = partial(lissom.load, path, threads=threads, shapes={"x0": feeds["x0"].shape})
                engines = {SPARSE: load(sparse=True).run, DENSE: load(sparse=False).run}
                if length == PEER_LENGTH:
                    engines |= {name: PEERS[name].load(path, feeds, threads) for name in PEER_NAMES}
                ours, *others = (run(feeds)[f"x{BLOCKS}"] for run in engines.values())
                if any(deviation(ours, theirs) > TOLERANCE for theirs in others):
                    raise click.ClickException(f"the engines disagree at {percentage}% zeros and length {length}")
                yield percentage, length, {name: partial(run, feeds) for name, run in engines.items()}


def svg(times: Mapping[int, Mapping[str, float]], threads: int) -> str:
    """Each engine's speed over the fastest peer's at the fewest zeros, on a logarithmic axis."""
    width, height, left, right, top, bottom = 760, 420, 60, 730, 90, 370
    baseline = min(times[min(times)][name] for name in PEER_NAMES)
    doublings = {name: [np.log2(baseline / ms[name]) for ms in times.values()] for name in (SPARSE, DENSE, *PEER_NAMES)}
    low, high = int(np.floor(np.min([*doublings.values()]))), int(np.max([*doublings.values()])) + 1
    x, y = partial(np.interp, xp=(0, 100), fp=(left, right)), partial(np.interp, xp=(low, high), fp=(bottom, top))
    shapes = [
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(16, 26, f"Feed-forward speed over the fastest peer's at {min(times)}% zeros", size=16),
        _text(16, 44, f"{describe_hardware()}; length {PEER_LENGTH}; threads: {threads}", colour=FAINT),
        _text((left + right) / 2, bottom + 38, "zeros in the weights", colour=FAINT, anchor="middle"),
        *(_text(x(percentage), bottom + 18, f"{percentage}%", size=11, anchor="middle") for percentage in times),
    ]
    for level in range(low, high + 1):
        shapes.append(f'<path d="M{left} {y(level):.1f}H{right}" stroke="#dddddd"/>')
        shapes.append(_text(left - 8, y(level) + 4, f"{2.0**level:g}x", anchor="end"))
    for position, ((name, levels), colour) in enumerate(zip(doublings.items(), COLOURS, strict=True)):
        points = " ".join(f"{x(zeros):.1f},{y(level):.1f}" for zeros, level in zip(times, levels, strict=True))
        shapes.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>')
        shapes.append(_text(left + 170 * position, top - 18, f"\N{EM DASH} {name}", colour=colour))
    frame = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])


if __name__ == "__main__":
    main()
