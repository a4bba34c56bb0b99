"""What a guest's Python is asked to do. As a script, this answers pickled calls until its input ends."""

import logging
import os
import pickle
import platform
import shutil
import sys
import tempfile
import threading
import traceback

import lissom
from lissom.codegen.target import host
from lissom.model import programs
from lissom.runtime.pool import pool
from lissom.runtime.team import Team


def identity():
    return sys.platform, platform.machine(), host().needs


def use_cache(folder=None):
    """Name the cache, or make one where the guest keeps its temporary files."""
    os.environ["LISSOM_CACHE_DIR"] = folder or tempfile.mkdtemp()
    return os.environ["LISSOM_CACHE_DIR"]


def remove_cache():
    shutil.rmtree(os.environ["LISSOM_CACHE_DIR"], ignore_errors=True)


def run(model, feeds, **options):
    """A model's outputs, and what its steps say of themselves."""
    loaded = lissom.load(model, fallback=False, **options)
    return list(loaded.run(feeds).values()), [step.detail for step in programs(loaded)[0].steps]


def pool_state():
    """How many workers there are, and whether all teams can yield."""
    count = sum(thread.name.removeprefix("lissom-").isdecimal() for thread in threading.enumerate())
    return count, all(team.words[Team.YIELD] for team in pool._teams)


def has_imported(name):
    return name in sys.modules


class _Complain(logging.Handler):
    def emit(self, record):
        raise AssertionError(record.getMessage())


if __name__ == "__main__":
    logging.getLogger("lissom").addHandler(_Complain(logging.WARNING))
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while sys.stdin.buffer.peek():
        name, arguments, options = pickle.load(sys.stdin.buffer)
        try:
            answer = globals()[name](*arguments, **options), None
        except Exception:
            answer = None, traceback.format_exc()
        pickle.dump(answer, answers)
        answers.flush()
