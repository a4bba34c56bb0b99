"""A real Python for Windows under Wine, and one for the other architecture under QEMU.

Each is installed into build/platforms on first use: Python from conda-forge, and Lissom's requirements as wheels.
"""

import os
import shutil
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest

from engine.toolchain import OTHER, OWN, X86, call, tool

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
    settings: dict[str, str]

    @property
    def environment(self):
        return {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")} | self.settings

    def call(self, *command, **options):
        return call(*self.launcher, *command, env=self.environment, input="", **options)


def wine():
    if OWN is not X86:
        pytest.skip("Wine runs Windows for x86-64 only on x86-64")
    launcher = [tool("wine", "wine")]
    # pip judges markers by the system that it runs on, so it leaves out colorama.
    python, wheels = _installed("win-64", ["win_amd64"], "colorama", "pytest", "hypothesis")
    settings = {
        "WINEPREFIX": str(HOME / "wine"),
        "WINEDEBUG": "-all",
        # No .NET and no browser, and Microsoft's own C library.
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;winemenubuilder.exe=;ucrtbase=n,b",
        "WINEPATH": f"Z:{python}/Library/bin",
        "PYTHONPATH": ";".join(f"Z:{folder}" for folder in (ROOT / "src", ROOT / "tests", wheels)),
    }
    return Guest(launcher, python / "python.exe", settings)


def qemu():
    launcher = OTHER.qemu(OTHER.usual[1])
    tags = [f"manylinux_2_{glibc}_{OTHER.name}" for glibc in (17, 28, 34)]
    python, wheels = _installed("linux-64" if OTHER is X86 else "linux-aarch64", tags)
    return Guest(launcher, python / "bin/python", {"PYTHONPATH": f"{ROOT / 'src'}:{ROOT / 'tests'}:{wheels}"})


def _installed(platform, tags, *more):
    """The folders of a platform's Python and of its wheels."""
    folder, requirements = HOME / platform, [*REQUIREMENTS, *more]
    python, wheels, stamp = folder / "python", folder / "wheels", folder / "installed"
    if not stamp.exists() or stamp.read_text() != str(requirements):
        micromamba = tool("micromamba", "micromamba", of="conda-forge")
        shutil.rmtree(folder, ignore_errors=True)
        call(micromamba, "create", "-qy", "-p", python, f"--platform={platform}", "-cconda-forge", f"python={VERSION}")
        options = ["--only-binary=:all:", f"--python-version={VERSION}", *(f"--platform={tag}" for tag in tags)]
        call(sys.executable, "-m", "pip", "install", "--no-compile", "--target", wheels, *options, *requirements)
        stamp.write_text(str(requirements))
    return python, wheels
