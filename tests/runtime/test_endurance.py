"""Loading, dropping and running leave memory and threads flat. `benchmarks.endurance` gives the full figures."""

import json
import sys
import weakref
from pathlib import Path

import pytest

from cache.layers import python
from engine.systems import on_linux
from lissom.codegen import llvm
from lissom.codegen.target import host
from lissom.runtime.pool import worker_code

# In a process of its own, where no other test has left free memory for a leak to fill.
SCRIPT = """
import dataclasses, json
from benchmarks.endurance import endure, trials
for turn, times in zip(trials().values(), (8, 400, 8000)):
    print(json.dumps([dataclasses.asdict(usage) for usage in endure(turn, times)]))
"""


@on_linux
def test_nothing_grows():
    ended = python(SCRIPT, cwd=Path(__file__).parents[2])
    lines = ended.stdout.splitlines()
    assert len(lines) == 3, ended.stderr
    for before, after in map(json.loads, lines):
        assert after["kilobytes"] - before["kilobytes"] < 1000
        assert after["mappings"] - before["mappings"] < 10
        assert (after["threads"], after["files"]) == (before["threads"], before["files"])


def test_an_engine_lives_just_as_long_as_its_libraries(monkeypatch):
    engines, engine = weakref.WeakValueDictionary(), llvm._engine
    monkeypatch.setattr(llvm, "_engine", lambda generation: engines.setdefault(generation, engine(generation)))
    code = worker_code(host())
    survivor = llvm.Library([code], ["work"])
    for _ in range(4 * llvm.LIBRARIES_PER_ENGINE):
        llvm.Library([code], ["work"])
    first, last = engines
    assert last == first + 4 and survivor.address("work")


# Fills the gaps in the address space but for a page or so, with 3 GB beyond: mappings that follow land far apart.
FAR_APART = """
import mmap, numpy as np, lissom

def reserve(size):
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0)

graph = lissom.Graph()
graph.output("y", graph.input("x", [8]) * 1.5 + 0.25)
held = [lissom.load(graph, threads=1)]
for pages in (1, 2, 3):
    spare = [reserve(mmap.PAGESIZE) for _ in range(pages)]
    held += [reserve(3 << 30), *(reserve(mmap.PAGESIZE) for _ in range(2000))]
    del spare
    held.append(lissom.load(graph, threads=1))
    print(held[-1](np.ones(8, "f4")).max())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts on where Linux puts mappings")
def test_code_reaches_its_constants_beside_a_large_array():
    ended = python(FAR_APART)
    assert (ended.returncode, ended.stdout.split()) == (0, ["1.75"] * 3), ended.stderr
