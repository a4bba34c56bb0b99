"""`make package`: a wheel and a git URL each install into a clean environment, and run models outside the checkout."""

import json
import os
import subprocess
import sys
import tarfile
import tomllib
import venv
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import lissom

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples/digits.onnx"
REQUIREMENTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
STRANGERS = {"onnxruntime", "ai-edge-litert", "openvino", "torch", "pytest", "hypothesis", "pillow", "huggingface-hub"}
# Uses each public name, and so each requirement.
PROGRAM = """
import sys, numpy as np, lissom
from importlib.metadata import entry_points
from lissom import *
from lissom.compat import litert, onnx_backend, onnxruntime

assert lissom.__file__.startswith(sys.prefix)
assert entry_points(group="torch_dynamo_backends")["lissom"].value == "lissom.dynamo:backend"
assert (Tensor(np.eye(3, dtype="f4")).to("sparse_csr") @ np.ones(3, "f4")).sum() == 3
for suffix in ("onnx", "tflite"):
    np.savez(f"python.{suffix}.npz", probabilities=load(f"digits.{suffix}")(np.load("image.npy")))
"""


def call(*command, folder=ROOT):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_under(*folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return {path.relative_to(ROOT).as_posix() for path in paths if path.is_file() and "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The source distribution, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--outdir", folder)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def test_the_wheel_holds_the_package_and_nothing_else(dist):
    assert dist[1].name == f"lissom-{lissom.__version__}-py3-none-any.whl"
    with zipfile.ZipFile(dist[1]) as wheel:
        assert {f"src/{name}" for name in wheel.namelist() if ".dist-info/" not in name} == files_under("src/lissom")
        assert any(name.endswith("/LICENSE") for name in wheel.namelist())


def test_the_source_distribution_can_be_tested_and_read(dist):
    with tarfile.open(dist[0]) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    loose = {
        "README.md",
        "CHANGELOG.md",
        "LICENSE",
        "Makefile",
        "conftest.py",
        "pyproject.toml",
        "PKG-INFO",
        ".gitignore",
    }
    assert names == files_under("src/lissom", "tests", "docs", "examples", "benchmarks") | loose


@pytest.mark.parametrize("origin", ["wheel", "git", "wheel with the oldest requirements"])
def test_a_clean_environment_runs_models(origin, dist, tmp_path, capsys):
    if origin == "git" and not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    venv.create(tmp_path / "venv")
    python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/lissom"
    pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
    pins = [requirement.replace(">=", "==") for requirement in REQUIREMENTS if "oldest" in origin]
    call(*pip, "install", "--no-compile", f"git+{ROOT.as_uri()}" if origin == "git" else dist[1], *pins)
    installed = {
        package["name"].lower().replace("_", "-") for package in json.loads(call(*pip, "list", "--format=json"))
    }
    assert "lissom" in installed
    assert not installed & STRANGERS
    size = sum(path.stat().st_size for path in tmp_path.glob("venv/lib/**/*") if path.is_file())
    with capsys.disabled():
        print(f"\n{origin}: {len(installed)} packages, {size / 1e6:.0f} MB without bytecode")

    image = np.random.default_rng(0).random((2, 1, 8, 8), np.float32)
    np.save(tmp_path / "image.npy", image)
    (tmp_path / DIGITS.name).write_bytes(DIGITS.read_bytes())
    assert call(command, "--version") == f"lissom {lissom.__version__}\n"
    for arguments in (
        "convert digits.onnx digits.tflite",
        "convert digits.tflite back.onnx",
        "run digits.onnx -i image=image.npy -o command.onnx.npz",
        "run digits.tflite -i image=image.npy -o command.tflite.npz",
        "compile digits.onnx -o net.o",
        "bench digits.onnx --profile --html report.html",
    ):
        call(command, *arguments.split(), folder=tmp_path)
    call(python, "-c", PROGRAM, folder=tmp_path)

    assert "net_run(" in (tmp_path / "net.h").read_text()
    assert "<style>" in (tmp_path / "report.html").read_text()
    (expected,) = onnxruntime.InferenceSession(DIGITS).run(None, {"image": image})
    for name in ("command.onnx", "command.tflite", "python.onnx", "python.tflite"):
        with np.load(tmp_path / f"{name}.npz") as outputs:
            np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-5)
