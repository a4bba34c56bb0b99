"""A model that gunicorn's master loads and keeps busy serves from the workers that it forks."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys

from cache.layers import PATIENCE, WIDTH, save
from engine.systems import on_posix

APPLICATION = f"""
import json, os, threading, numpy as np, lissom

model, x = lissom.load("model.onnx", threads=2), np.ones((2, {WIDTH}), "f4")

def keep_busy():
    while True:
        model(x, x)
        lissom.load("model.onnx", threads=2, cache=False)

model(x, x)
threading.Thread(target=keep_busy, daemon=True).start()

def application(environ, start_response):
    # With one row, the worker needs a program that its master never had.
    answers = np.unique([model(x, x), model(x, x[:1])]).tolist()
    helpers = sum(thread.name == "lissom-1" for thread in threading.enumerate())
    start_response("200 OK", [])
    return [json.dumps([os.getpid(), answers, helpers]).encode()]
"""


@on_posix
def test_preload(tmp_path):
    save(tmp_path / "model.onnx")
    (tmp_path / "served.py").write_text(APPLICATION)
    with socket.create_server(("127.0.0.1", 0)) as listener, (tmp_path / "log").open("w") as log:
        # A worker is replaced after each request, so the master forks again and again.
        options = f"--preload --workers 2 --max-requests 1 --timeout {PATIENCE} --bind fd://{listener.fileno()}"
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options.split(), "served"],
            cwd=tmp_path,
            env=os.environ | {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)},
            pass_fds=[listener.fileno()],
            stderr=log,
            start_new_session=True,
        )
        address = listener.getsockname()
    try:
        workers, answers, helpers = zip(*(ask(*address) for _ in range(4)), strict=True)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    assert len(set(workers) - {server.pid}) == 4
    assert (answers, helpers) == (([WIDTH + 1],) * 4, (1,) * 4)
    assert "Traceback" not in (tmp_path / "log").read_text()


def ask(host, port):
    with contextlib.closing(http.client.HTTPConnection(host, port, timeout=PATIENCE)) as connection:
        connection.request("GET", "/")
        return json.load(connection.getresponse())
