"""Loading, dropping and running leave memory and threads flat. `benchmarks.endurance` gives the full figures."""

import json
import sys
import weakref
from pathlib import Path

import pytest

from cache.layers import python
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


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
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
    survivor = llvm.Library(code, ["work"])
    for _ in range(4 * llvm.LIBRARIES_PER_ENGINE):
        llvm.Library(code, ["work"])
    first, last = engines
    assert last == first + 4 and survivor.address("work")
