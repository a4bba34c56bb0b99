"""No command overwrites a file that it reads."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

# Each command, with a file that it writes.
WRITERS = [
    ("convert model.onnx out.onnx -i x=x.npy", "out.onnx"),
    ("convert model.onnx out.onnx -i x=x.npy", "out.onnx.data"),
    ("convert model.onnx out.tflite -i x=x.npy", "out.tflite"),
    ("prune model.onnx out.onnx --sparsity 0.5 --calibration samples", "out.onnx"),
    ("prune model.onnx out.onnx --sparsity 0.5 --calibration samples", "out.onnx.data"),
    ("compile model.onnx -o out.o", "out.o"),
    ("compile model.onnx -o out.o", "out.h"),
    ("run model.onnx -o out.npz -i x=x.npy", "out.npz"),
    ("bench model.onnx --html out.html -i x=x.npy", "out.html"),
]


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(("command", "written"), WRITERS)
def test_no_input_is_overwritten_through_a_link(cli, convolution, command, written, link):
    onnx.save(onnx.load(convolution), convolution, save_as_external_data=True, location="weights", size_threshold=0)
    Path("samples").mkdir()
    np.save("x.npy", x := np.ones((1, 3, 9, 7), np.float32))
    np.savez("samples/a.npz", x=x)
    others = ["x.npy"] if "x.npy" in command else ["samples/a.npz"] if "samples" in command else []
    for read in map(Path, ["model.onnx", "weights", *others]):
        before = read.read_bytes()
        link(read, written)
        assert "is an input" in cli(*command.split(), status=1).output
        assert read.read_bytes() == before
        os.remove(written)


def test_a_model_is_not_converted_onto_itself(cli, convolution):
    assert "is an input" in cli("convert", convolution, convolution, "--weights", "float16", status=1).output
