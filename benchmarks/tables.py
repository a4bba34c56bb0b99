"""A race's results as Markdown."""

from collections.abc import Callable, Iterable
from statistics import geometric_mean

from benchmarks.results import Entry, Results, plural

TITLES = {
    "lissom": "Lissom",
    "onnxruntime": "ONNX Runtime",
    "onnxruntime-exact": "ONNX Runtime (exact sums)",
    "openvino": "OpenVINO",
    "litert": "LiteRT",
}


def markdown(results: Results) -> str:
    versions = ", ".join(f"{TITLES.get(name, name)} {version}" for name, version in results.versions.items())
    sections = [f"`{results.command}` on {results.hardware}. {versions}."]
    sections += [_latency(results, threads) for threads in results.thread_counts]
    sections += [_scaling(results, threads) for threads in results.thread_counts[1:]]
    sections += [_errors(results), _distances(results), _footprint(results), _faults(results)]
    return "\n\n".join(filter(None, sections)) + "\n"


def _latency(results: Results, threads: int) -> str:
    def cell(entry: Entry) -> str:
        return f"{entry.seconds * 1e3:.4g}" + ("" if entry.agrees else " (differs)")

    speeds = results.speeds(threads)
    rows = (
        [model, *_cells(results, model, threads, cell), f"{speeds[model]:.2f}x" if model in speeds else ""]
        for model in results.models
    )
    latencies = table([*_headings(results), "Speed over fastest peer"], rows)
    section = f"### Milliseconds a call, {plural(threads)}\n\n{latencies}"
    if not speeds:
        return section
    worst = min(speeds, key=speeds.get)
    return (
        f"{section}\n\nGeometric mean over {len(speeds)} of {len(results.models)} models: "
        f"**{geometric_mean(speeds.values()):.2f}x**. Lowest: {speeds[worst]:.2f}x on {worst}."
    )


def _scaling(results: Results, threads: int) -> str:
    fewest = results.thread_counts[0]

    def cell(entry: Entry) -> str:
        base = results.of(entry.model, fewest)[entry.engine].seconds
        return f"{base / entry.seconds:.2f}x" if base else ""

    rows = ([model, *_cells(results, model, threads, cell)] for model in results.models)
    return f"### Speed of {plural(threads)} over {fewest}\n\n{table(_headings(results), rows)}"


def _errors(results: Results) -> str:
    entries = (results.of(model, results.thread_counts[0])["lissom"] for model in results.models)
    rows = [[e.model, f"{e.deviation:.1e}"] for e in entries if e.is_half and e.deviation is not None]
    title = "### Lissom's error with `precision=\"half\"`, as a share of an output's largest magnitude"
    return f"{title}\n\n{table(['Model', 'Worst output'], rows)}" if rows else ""


def _distances(results: Results) -> str:
    def cell(entry: Entry) -> str:
        return "" if entry.distance is None else f"{entry.distance:.3g}"

    threads = results.thread_counts[0]
    limits = {e.model: e.allowed for e in results.entries if e.engine == "lissom" and e.allowed is not None}
    rows = [[model, *_cells(results, model, threads, cell), f"{limit:.3g}"] for model, limit in limits.items()]
    title = "### Mean distance from the reference result, on real inputs"
    return f"{title}\n\n{table([*_headings(results), 'Allowed'], rows)}" if rows else ""


def _footprint(results: Results) -> str:
    def cell(entry: Entry) -> str:
        return f"{entry.load_seconds:.1f} s, {entry.peak_bytes / 1e6:.0f} MB"

    threads = results.thread_counts[-1]
    rows = (
        [model, *_cells(results, model, threads, cell), f"{results.file_bytes[model] / 1e6:.1f} MB"]
        for model in results.models
    )
    title = f"### Time from import to first outputs, and the process's peak memory, {plural(threads)}"
    return f"{title}\n\n{table([*_headings(results), 'File'], rows)}"


def _faults(results: Results) -> str:
    def fault(entry: Entry) -> str:
        if entry.error:
            return " ".join(entry.error.split())[:200]
        if entry.deviation is None:
            return "outputs cannot be compared with the reference peer's (NaN, another shape, or no reference)"
        if entry.distance is not None:
            return f"outputs lie {entry.distance:.3g} from the reference result, where {entry.allowed:.3g} is allowed"
        return f"outputs differ from the reference peer's by {entry.deviation:.1e} of their largest magnitude"

    lines = dict.fromkeys(f"- {TITLES[e.engine]} on {e.model}: {fault(e)}" for e in results.entries if not e.agrees)
    return "### Faults\n\n" + "\n".join(lines) if lines else ""


def _engines(results: Results) -> list[str]:
    return [engine for engine in TITLES if engine in results.engines]


def _headings(results: Results) -> list[str]:
    return ["Model", *(TITLES[engine] for engine in _engines(results))]


def _cells(results: Results, model: str, threads: int, cell: Callable[[Entry], str]) -> list[str]:
    cells = {engine: "fails" if entry.error else cell(entry) for engine, entry in results.of(model, threads).items()}
    return [cells.get(engine, "") for engine in _engines(results)]


def table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headings, *rows]
    first, *widths = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    padded = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
