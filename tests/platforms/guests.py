"""A real Python for Windows under Wine, and one for the other architecture under QEMU.

Each is installed into build/platforms on first use: Python from conda-forge, and Lissom's requirements as wheels.
"""

import fcntl
import os
import pickle
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from engine.toolchain import OTHER, OWN, X86, call, tool
from platforms import errands

ROOT = Path(__file__).parents[2]
HOME = ROOT / "build/platforms"
REQUIREMENTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
# Later ones need what Wine 8 lacks.
VERSION = "3.11"


@dataclass(frozen=True)
class Guest:
    # The start of a command that runs a program there.
    launcher: list[str]
    python: Path

    @contextmanager
    def process(self):
        """A function that calls one of `errands` in a Python of the guest's, and gives its result."""
        command, pipe = [*self.launcher, self.python, errands.__file__], subprocess.PIPE
        with _relay() as shown, subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=shown) as process:

            def run(errand, *arguments, **options):
                pickle.dump((errand.__name__, arguments, options), process.stdin)
                process.stdin.flush()
                result, complaint = pickle.load(process.stdout)
                assert not complaint, complaint
                return result

            yield run

    def run_python(self, *arguments):
        with _relay() as shown:
            command = [*self.launcher, self.python, *arguments]
            subprocess.run(command, input=b"", stdout=shown, stderr=shown, cwd=ROOT, timeout=600, check=True)


@contextmanager
def _relay():
    """A pipe to the test's output. Under Wine, Python does not start if a standard stream is a file."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat:
        try:
            yield cat.stdin
        finally:
            # Its end may never come: a service that Wine starts on demand inherits it.
            cat.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                cat.wait(1)
            cat.kill()


@contextmanager
def wine():
    if OWN is not X86:
        pytest.skip("Wine runs Windows for x86-64 only on x86-64")
    program = tool("wine", "wine")
    # pip judges markers by the system that it runs on, so it leaves out colorama.
    python, wheels = _installed("win-64", ["win_amd64"], "colorama", "pytest", "onnxruntime")
    settings = {
        "WINEPREFIX": str(HOME / "wine"),
        "WINEDEBUG": "-all",
        # No .NET and no browser, and Microsoft's own C library.
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;winemenubuilder.exe=;ucrtbase=n,b",
        "WINEPATH": f"Z:{python}/Library/bin",
        "PYTHONPATH": ";".join(f"Z:{folder}" for folder in (ROOT / "src", ROOT / "tests", wheels)),
    }
    launcher, pipe = [*_with(settings), program], subprocess.PIPE
    # A shell that waits keeps Wine's services up. They would start for each command, and hold its output open.
    with subprocess.Popen([*launcher, "cmd"], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as shell:
        assert shell.stdout.readline(), "Wine did not start"
        yield Guest(launcher, python / "python.exe")
        shell.stdin.write(b"exit\n")


def qemu():
    launcher = OTHER.qemu(OTHER.usual[1])
    tags = [f"manylinux_2_{glibc}_{OTHER.name}" for glibc in (17, 28, 34)]
    python, wheels = _installed("linux-64" if OTHER is X86 else "linux-aarch64", tags)
    settings = {"PYTHONPATH": f"{ROOT / 'src'}:{ROOT / 'tests'}:{wheels}"}
    return Guest([*_with(settings), *launcher], python / "bin/python")


def from_conda_forge(package, folder, *options):
    call(
        tool("micromamba", "micromamba", of="conda-forge"), "create", "-qyp", folder, "-cconda-forge", *options, package
    )


def _with(settings):
    """The start of a command that runs with these settings, and without those that are meant for this Python."""
    own = [name for name in os.environ if name.startswith(("PYTHON", "PYTEST", "TMPDIR"))]
    return ["env", *(f"--unset={name}" for name in own), *(f"{name}={value}" for name, value in settings.items())]


def _installed(platform, tags, *more):
    """The folders of a platform's Python and of its wheels."""
    folder, requirements = HOME / platform, [*REQUIREMENTS, *more]
    python, wheels, stamp = folder / "python", folder / "wheels", folder / "installed"
    HOME.mkdir(parents=True, exist_ok=True)
    with open(HOME / f"{platform}.lock", "w") as lock:
        # Tests run in several processes.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != str(requirements):
            shutil.rmtree(folder, ignore_errors=True)
            from_conda_forge(f"python={VERSION}", python, "--platform", platform)
            options = ["--only-binary=:all:", f"--python-version={VERSION}", *(f"--platform={tag}" for tag in tags)]
            call(sys.executable, "-m", "pip", "install", "--no-compile", "--target", wheels, *options, *requirements)
            stamp.write_text(str(requirements))
    return python, wheels
