"""Skipping padding through `load`, the commands and C."""

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

import lissom
from engine.encoders import WIDTH, Encoder, batch, mean
from engine.harness import Free, graph_of
from export.programs import compile_model, run_c
from lissom.cli import main
from lissom.conversion.writing import save, storage_for
from lissom.runtime import program

X, MASK = (x.astype(np.float32) for x in batch())


@pytest.fixture
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encoder = Encoder(pool=lambda x, mask: (x, mean(x, mask)), depth=1)
    graph = graph_of(encoder, (Free(1), Free(1), WIDTH), (Free(1), Free(1)))
    save(graph, path := tmp_path / "model.onnx", storage_for(path, None, None, "dense"))
    tokens, pooled = onnxruntime.InferenceSession("model.onnx").run(None, {"x0": X, "x1": MASK})
    return tokens * MASK[..., None], pooled


def test_check_expects_zeros(expected):
    np.save("x.npy", X), np.save("mask.npy", MASK)
    arguments = ["check", "model.onnx", "--skip-padding", "--against", "onnxruntime", "-ix0=x.npy", "-ix1=mask.npy"]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0


def test_a_large_batch_still_runs_in_parts(expected, monkeypatch):
    monkeypatch.setattr(program, "CACHED_BYTES", 1)
    monkeypatch.setattr(program, "FLOPS_PER_WEIGHT_BYTE", 1)
    model, sizes, run = lissom.load("model.onnx", skip_padding=True), [], program.Program.run
    monkeypatch.setattr(program.Program, "run", lambda self, x, *rest: sizes.append(len(x[0])) or run(self, x, *rest))
    for result, answer in zip(model.run({"x0": X, "x1": MASK}).values(), expected, strict=True):
        np.testing.assert_allclose(result, answer, atol=1e-5)
    assert min(sizes) < len(X)


def test_in_c(expected):
    X.tofile("x"), MASK.tofile("mask")
    compile_model("model.onnx", "--skip-padding", "--shape", "x0=6x21x16", "--shape", "x1=6x21")
    run_c("""
        static float x[6 * 21 * 16], mask[6 * 21], tokens[6 * 21 * 16], pooled[6 * 16];
        net_context *model;
        assert(fread(x, sizeof x, 1, fopen("x", "rb")) && fread(mask, sizeof mask, 1, fopen("mask", "rb")));
        assert(!net_create(&model));
        net_bind_input(model, 0, x, sizeof x), net_bind_input(model, 1, mask, sizeof mask);
        net_bind_output(model, 0, tokens, sizeof tokens), net_bind_output(model, 1, pooled, sizeof pooled);
        assert(!net_run(model) && fwrite(tokens, sizeof tokens, 1, fopen("tokens", "wb")));
    """)
    np.testing.assert_allclose(np.fromfile("tokens", np.float32), expected[0].ravel(), atol=1e-5)
