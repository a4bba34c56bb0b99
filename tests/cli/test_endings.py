"""How the process ends when its user, or the reader of its output, has had enough."""

import os
import signal
import subprocess
import sys

import pytest

LISSOM = [sys.executable, "-m", "lissom"]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="signals and /dev/full")


def test_ctrl_c(affine):
    process = subprocess.Popen(
        [*LISSOM, "bench", affine, "--html", "page.html"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A background job inherits SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert b"random inputs" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.communicate() == (b"", b"")
    assert process.returncode == -signal.SIGINT
    assert not os.path.exists("page.html")


def test_sigterm_leaves_no_draft(affine):
    script = """if True:
        import signal, lissom.cli.convert
        lissom.cli.convert.plan = lambda *_: signal.raise_signal(signal.SIGTERM)
        lissom.cli.main()"""
    result = subprocess.run([sys.executable, "-c", script, "convert", affine, "out.onnx"], capture_output=True)
    assert (result.returncode, result.stderr, os.listdir()) == (-signal.SIGTERM, b"", [affine.name])


@pytest.mark.parametrize("arguments", [["--version"], ["cache", "--help"], ["inspect", "model.onnx"]])
def test_a_closed_pipe(affine, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        result = subprocess.run([*LISSOM, *arguments], stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, b"")


def test_a_full_disk():
    with open("/dev/full", "wb") as full:
        result = subprocess.run([*LISSOM, "cache", "list"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (1, "Error: [Errno 28] No space left on device\n")
