"""`lissom cache`."""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass, field, replace

import click

from lissom.cache import folder, programs, weights
from lissom.cache.entries import UNREADABLE
from lissom.cache.folder import Folder
from lissom.cli import options, terminal
from lissom.cli.inputs import InputFiles, feeds_for, inputs_of
from lissom.cli.subject import Subject
from lissom.cli.terminal import Report
from lissom.codegen.target import host, named
from lissom.formats.request import Request
from lissom.loading.compiled import Compiled, NeedsInputs
from lissom.loading.loader import CacheError, Loader, LoadOptions
from lissom.loading.source import open_source
from lissom.model import Model
from lissom.runtime.cores import MOST_THREADS, thread_count


@click.group()
def cache() -> None:
    """List, clear or fill the cache of compiled models."""


@cache.command("list")
@options.as_json
def list_entries(as_json: bool) -> None:
    """Show the compiled programs, the most recently used first."""
    place, listed = _folder(), []
    files = place.files()
    for name, status in reversed(files.items()):
        if name.endswith(programs.SUFFIX):
            used = time.strftime("%Y-%m-%d %H:%M", time.localtime(status.st_mtime))
            listed.append({**_described(place, name), "bytes": status.st_size, "last_used": used})
    total = sum(status.st_size for status in files.values())
    weight_bytes = sum(status.st_size for name, status in files.items() if name.endswith(weights.SUFFIX))
    report = {
        "folder": str(place.path),
        "bytes": total,
        "weight_bytes": weight_bytes,
        "most_bytes": place.most_bytes,
        "programs": listed,
    }
    (terminal.print_json if as_json else _show)(report)


@cache.command()
def clear() -> None:
    """Remove everything that Lissom has put in the cache. Running models are not affected."""
    place = _folder()
    files = place.files()
    for name in files:
        place.remove(name)
    if left := files.keys() & place.names():
        raise CacheError(f"cannot remove {len(left)} files from {place.path}")
    terminal.line(f"Removed {sum(status.st_size for status in files.values()) / 1e6:.1f} MB from {place.path}")


@cache.command()
@click.option("--cpu", "cpus", metavar="NAME,...", help="The processors to compile for; by default, this one.")
@click.option(
    "--threads",
    "counts",
    type=click.IntRange(1, MOST_THREADS),
    multiple=True,
    metavar="N",
    help="A thread count to tune for; may be repeated. By default this machine's, but at least 2.",
)
@options.files
@options.subject
@click.option("--no-fallback", is_flag=True, help="As for load's fallback=False.")
def warm(subject: Subject, cpus: str | None, counts: tuple[int, ...], files: InputFiles, no_fallback: bool) -> None:
    """Compile a model into a cache that other machines and users can read.

    Give the options that `lissom.load` will get. If the model's structure depends on its inputs, give samples with -i.
    """
    targets = [host()] if cpus is None else [named(cpu.strip(), host().triple) for cpu in cpus.split(",")]
    place, request = replace(_folder(), is_public=True), subject.request
    held = open_source(subject.source, request, place)
    load_options = LoadOptions(
        subject.layout, not no_fallback, not subject.dense, False, subject.is_half, subject.skip_padding
    )
    requests = [request]
    if files.paths or files.mean or files.std:
        model = Model(trial := _Trial(held, load_options, thread_count(None), "this is a trial"), request)
        with feeds_for(inputs := inputs_of(model), files.read(inputs, subject)) as feeds:
            model.run(feeds)
        requests = trial.requests
    made = []
    for target, threads in itertools.product(targets, counts or [max(thread_count(None), 2)]):
        for each in requests:
            name, compiled = Loader(held, load_options, threads, place).warm(each, target)
            made += [name, *filter(None, (weight.pack.file for weight in compiled.weights))]
        terminal.line(f"Compiled for {target.cpu} with threads={threads}, into {place.path}")
    if isinstance(compiled.result, NeedsInputs):
        raise CacheError(f"{compiled.result.complaint}; give a sample with -i, or fix it with --value or --shape")
    if not set(made) <= set(place.names()):
        raise CacheError("the entries do not all fit in the cache; raise LISSOM_CACHE_MB")


@dataclass(frozen=True)
class _Trial(Loader):
    """Notes what a model asks for as it loads and runs."""

    requests: list[Request] = field(default_factory=list)

    def compile(self, request: Request) -> Compiled:
        compiled = super().compile(request)
        self.requests.append(request)
        return compiled


def _folder() -> Folder:
    if isinstance(found := folder.find(), str):
        raise CacheError(found)
    return found


def _described(place: Folder, name: str) -> Report:
    try:
        label = programs.Label.of(place, name)
    except UNREADABLE:
        return {"model": None, "cpu": None, "threads": None, "state": "unreadable"}
    state = "outdated" if not programs.is_current(name) else "portable" if label.is_portable else "local"
    return {"model": label.model, "cpu": label.target.cpu, "threads": label.threads, "state": state}


def _show(report: Report) -> None:
    rows = [
        [x["model"], x["cpu"], x["threads"], x["state"], f"{x['bytes'] / 1e6:.1f}", x["last_used"]]
        for x in report["programs"]
    ]
    if rows:
        terminal.table(["Model", "CPU", ">Threads", "State", ">MB", "Last used"], rows)
        terminal.line(f"They share {report['weight_bytes'] / 1e6:,.1f} MB of packed weights.")
    terminal.line(f"{report['bytes'] / 1e6:,.1f} of {report['most_bytes'] / 1e6:,.0f} MB used in {report['folder']}")
