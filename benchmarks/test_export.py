"""The zoo's models as C programs: make zoo."""

import subprocess

import pytest

from benchmarks import zoo
from benchmarks.export import Pair

MOST_CODE_BYTES = {"tiny_resnet8": 150_000, "resnet50": 1_000_000}


@pytest.mark.parametrize("name", zoo.names("dense", "sparse", "int8", "whole", "operator", "piper"))
def test_exports_and_gives_the_same_bits(name, tmp_path, record_property):
    pair = Pair(name, tmp_path)
    record_property("code_bytes", pair.code_bytes)
    assert pair.agree()
    assert subprocess.check_output(["nm", "--undefined-only", tmp_path / "net.o"]) == b""
    if name in MOST_CODE_BYTES:
        assert pair.code_bytes < MOST_CODE_BYTES[name]
    # Pytest keeps its folders, and these files hold the weights.
    for file in tmp_path.iterdir():
        file.unlink()
