"""A model whose file is large enough to be copied and whose answer NumPy can give, and ways to watch it load."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import lissom
from formats.onnx.models import model
from lissom.cache.folder import find

WIDTH = 1100
X = np.ones((2, WIDTH), np.float32)
# Only a hang takes this long.
PATIENCE = 300
# Makes `loaded` of the file that is the first argument, and prints its answer for X.
ANSWER = f"""
import sys, numpy as np, lissom
loaded = lissom.load(sys.argv[1], threads=2)
print(loaded(np.ones((2, {WIDTH}), "f4"), np.zeros((2, {WIDTH}), "f4")).max())
"""


def save(path, weight=1.0, **options):
    """y = x @ w + b. A call in which only `b` has one row needs a second program, and so reads the source again."""
    inputs = f"float[n, {WIDTH}] x, float[m, {WIDTH}] b"
    proto = model("h = MatMul(x, w) y = Add(h, b)", inputs, w=np.full((WIDTH, WIDTH), weight, np.float32))
    onnx.helper.set_model_props(proto, {"author": "nobody"})
    onnx.save(proto, path, **options)
    return Path(path)


def assert_right(loaded, weight=1.0, rows=2):
    np.testing.assert_array_equal(loaded(X, X[:rows]), np.full(X.shape, WIDTH * weight + 1))


def folder():
    return Path(os.environ["LISSOM_CACHE_DIR"])


def kept(suffix="program"):
    return sorted(folder().glob(f"*.{suffix}"))


def remove(*files):
    """Take files out of the cache. Windows keeps those in use for a while, as partial files."""
    for file in files:
        find().remove(file.name)
    assert not any(file.exists() for file in files)


def entries():
    """The files of the folder, without those on their way in or out."""
    return [file for file in folder().iterdir() if file.suffix != ".partial"]


def miss(caplog, source, **options):
    """Why a load found no entry, or None if it found one."""
    caplog.clear()
    with caplog.at_level(logging.INFO, "lissom"):
        lissom.load(source, **options)
    reasons = [record.args[1] for record in caplog.records if record.msg.startswith("cache miss")]
    assert len(reasons) == ("compiled" in caplog.text) or not options.get("cache", True)
    return reasons[0] if reasons else None


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
