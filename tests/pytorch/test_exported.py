"""Exported programs and .pt2 files as sources."""

import collections
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.export import Dim

import lissom
from lissom.calibration.made_up import MadeUpSamples
from lissom.cli import main
from lissom.formats import Request
from lissom.loading.graphs import graph_of
from manual.pages import ROOT, blocks


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 64, 3, 2), nn.BatchNorm2d(64), nn.ReLU())
        self.head = nn.Linear(64, 300)
        self.register_buffer("shift", torch.randn(300), persistent=False)
        self.floor = torch.randn(300)

    def forward(self, image):
        features = self.features(image).mean((2, 3))
        logits = torch.maximum(self.head(features) + self.shift, self.floor).clamp(max=float("inf"))
        return collections.OrderedDict(logits=logits, features=features)


@pytest.fixture(scope="module")
def network():
    return Network().eval()


@pytest.fixture(scope="module")
def program(network):
    sizes = {0: Dim("batch", max=8), 2: Dim("height", min=6), 3: Dim.AUTO}
    return torch.export.export(network, (torch.randn(2, 3, 9, 11),), dynamic_shapes=[sizes])


@pytest.fixture
def path(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.export.save(program, "model.pt2")
    return Path("model.pt2")


def check(model, network, shape=(3, 3, 8, 13)):
    x = torch.randn(shape)
    torch.testing.assert_close({name: torch.tensor(y) for name, y in model.run({"image": x}).items()}, dict(network(x)))


def test_a_program_keeps_its_names_and_open_sizes(program, network):
    model = lissom.load(program)
    assert [x.name for x in (*model.inputs, *model.outputs)] == ["image", "logits", "features"]
    for shape in (1, 3, 6, 20), (8, 3, 17, 5):
        check(model, network, shape)
    for shape, complaint in ((9, 3, 8, 8), "up to 8 on axis 0, not for 9"), ((2, 3, 5, 8), "for 6 or more"):
        with pytest.raises(lissom.InputError, match=complaint):
            model(torch.randn(shape))
    check(pickle.loads(pickle.dumps(model)), network)
    assert not os.listdir(os.environ["LISSOM_CACHE_DIR"])


def test_read_takes_a_program_or_an_archives_bytes(program, network, path):
    check(lissom.load(lissom.read(program)), network)
    check(lissom.load(lissom.read(path.read_bytes(), shapes={"image": (3, 3, 8, 13)})), network)


def test_the_manuals_examples(tmp_path, monkeypatch, models):
    monkeypatch.chdir(tmp_path)
    exec("".join(block.text for block in blocks(ROOT / "docs/pytorch.md")), variables := {})
    expected = variables["model"](variables["x"])
    torch.testing.assert_close([variables["y"], torch.tensor(variables["array"])], [expected] * 2)
    assert len(models) == 1


@pytest.mark.parametrize("strict", [False, True])
def test_a_branch_on_sizes_holds_only_where_it_was_traced(strict):
    class Padding(nn.Module):
        def forward(self, pair):
            x = pair["Tokens"][1]
            return (nn.functional.pad(x, (0, 1)) if x.shape[0] % 2 else x) + pair["Tokens"][0].sum()

    example, sizes = {"Tokens": [torch.ones(3), torch.ones(6)]}, {"Tokens": [None, [Dim.AUTO]]}
    program = torch.export.export(Padding(), (example,), dynamic_shapes=[sizes], strict=strict)
    torch.export.save(program, file := io.BytesIO())
    for model in lissom.load(program), lissom.load(file.getvalue()):
        assert model(torch.ones(3), torch.ones(4)).tolist() == [4] * 4
        with pytest.raises(lissom.InputError, match=r"pair_tokens_1\[0\] % 2 == 0"):
            model(torch.ones(3), torch.ones(5))


def test_nested_arguments_and_results():
    class Nested(nn.Module):
        def forward(self, pair, factor, *, output_0):
            y = (pair[0] + pair[1]) * factor
            return y, None, [y, output_0], pair[0].shape[0]

    a, b, c = torch.randn(3, 4)
    sizes = {"pair": [[Dim.DYNAMIC]] * 2, "factor": None, "output_0": None}
    program = torch.export.export(Nested(), ([a, b], 2), {"output_0": c}, dynamic_shapes=sizes)
    torch.export.save(program, file := io.BytesIO())
    results = lissom.load(file.getvalue()).run({"pair_0": a[:3], "pair_1": b[:3], "output_0": c})
    y = ((a + b) * 2)[:3].numpy()
    np.testing.assert_equal(results, {"output_0_": y, "output_2_0": y, "output_2_1": c.numpy(), "output_3": 3})


def test_a_warm_load_needs_no_pytorch(path, network):
    check(lissom.load(path), network)
    # Other options need a compilation, but no new translation.
    program = """import sys, lissom, numpy as np
lissom.load("model.pt2", cache="require")
np.save("y", lissom.load("model.pt2", outputs=["logits"])(np.ones((1, 3, 8, 8), "f4")))
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)
    torch.testing.assert_close(torch.tensor(np.load("y.npy")), network(torch.ones(1, 3, 8, 8))["logits"])
    for file in Path(os.environ["LISSOM_CACHE_DIR"]).glob("*.source"):
        file.unlink()
    check(lissom.load(path, exact=True), network)


def test_a_file_that_is_overwritten_is_read_again(tmp_path):
    for layer in nn.Linear(3, 2), nn.Linear(3, 2):
        torch.export.save(torch.export.export(layer, (x := torch.randn(1, 3),)), tmp_path / "m.pt2")
        torch.testing.assert_close(torch.tensor(lissom.load(tmp_path / "m.pt2").run({"input": x})["output"]), layer(x))


def test_the_commands(path, network, monkeypatch):
    monkeypatch.setattr("lissom.cli.bench.TURN_SECONDS", 0)
    np.save("x.npy", (x := torch.randn(2, 3, 8, 8)).numpy())
    np.savez("samples.npz", image=torch.randn(16, 3, 8, 8).numpy())
    for line in (
        "inspect model.pt2",
        "run model.pt2 -i x.npy -o y.npz",
        "check model.pt2 -i x.npy",
        "bench model.pt2 -i x.npy",
        "convert model.pt2 model.onnx",
        "convert model.pt2 model.tflite --shape image=2x3x8x8",
        "compile model.pt2 -o model.o",
        "quantize model.pt2 quantised.onnx --calibration samples.npz",
        "prune model.pt2 pruned.onnx --sparsity 0.5",
        "cache warm model.pt2",
    ):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, (line, result.output)
    torch.testing.assert_close(torch.tensor(np.load("y.npz")["logits"]), network(x)["logits"])
    check(lissom.load("model.onnx"), network)


@pytest.mark.parametrize(
    ("module", "complaint"),
    [
        (nn.BatchNorm1d(3), "training=True.*eval"),
        (nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3)), "changes its own .*_u'.*eval"),
        (type("Eigen", (nn.Module,), {"forward": lambda _, x: torch.linalg.eigvalsh(x)})(), "cannot export.*eigh"),
    ],
)
def test_what_onnx_cannot_hold_is_refused(module, complaint):
    with pytest.raises(lissom.UnsupportedError, match=complaint):
        lissom.load(torch.export.export(module, (torch.randn(3, 3),)))


def test_made_up_tokens_span_the_vocabulary():
    graph = graph_of(torch.export.export(nn.Embedding(500, 2), (torch.arange(50),)), Request())
    assert next(iter(MadeUpSamples(graph).held_out))["input"].max() > 400


def test_a_negative_embedding_index_is_an_error():
    model = lissom.load(torch.export.export(nn.Embedding(5, 2), (torch.tensor([1, 2]),)))
    with pytest.raises(lissom.InputError, match="a negative index"):
        model([1, -1])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_other_files_are_told_for_what_they_are(path):
    layer = nn.Linear(2, 2)
    torch.save(layer.state_dict(), "state.pth")
    torch.save(layer.state_dict(), "old.pt", _use_new_zipfile_serialization=False)
    torch.jit.script(layer).save("script.pt")
    torch.jit.script(nn.ReLU()).save("bare.pt")
    Path("short.pt2").write_bytes(path.read_bytes()[:-100])
    kinds = {"state.pth": "checkpoint", "old.pt": "checkpoint", "script.pt": "TorchScript", "bare.pt": "TorchScript"}
    for name, kind in (kinds | {"short.pt2": "damaged"}).items():
        with pytest.raises(lissom.ModelError, match=f"{name} is .*{kind}"):
            lissom.load(name)
    with pytest.raises(lissom.InputError, match=r"torch\.export\.export, not Linear"):
        lissom.load(layer)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def rewrite(path, changes):
    """Change the members whose names end so."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            change = next((change for end, change in changes.items() if name.endswith(end)), bytes)
            archive.writestr(name, change(data))


def pickled(_):
    torch.save(MakesAFolder(), file := io.BytesIO())
    return file.getvalue()


def replacing(old, new):
    def replace(data):
        assert old.encode() in data
        return data.replace(old.encode(), json.dumps(new)[1:-1].encode() if '"' not in old else new.encode(), 1)

    return replace


CODE = "__import__('os').mkdir('ran')"


@pytest.mark.parametrize(
    "changes",
    [
        {"weights_config.json": replacing('"use_pickle": false', '"use_pickle": true'), "weight_0": pickled},
        {"constants_config.json": replacing("tensor_0", "opaque_obj_0")},
        {"model.json": replacing("Symbol(", f"{CODE} or Symbol(")},
        {"model.json": replacing("torch.ops.aten.relu.default", "torch.os.mkdir")},
        {"model.json": replacing('"name": "image"', f'"name": "image={CODE}"')},
    ],
    ids=["weight", "constant", "size", "operator", "name"],
)
def test_a_file_that_would_run_code_is_refused(path, changes):
    rewrite(path, changes)
    with pytest.raises(lissom.LissomError, match=r"could run code|not one of PyTorch's operators"):
        lissom.load(path)
    assert not Path("ran").exists()


def test_a_guard_is_never_run(path):
    rewrite(path, {"model.json": lambda data: json.dumps(json.loads(data) | {"guards_code": [CODE]})})
    with pytest.raises(lissom.UnsupportedError, match="cannot be checked"):
        lissom.load(path)
    assert not Path("ran").exists()


def test_code_that_the_graph_does_not_need_is_left_unread(path, network):
    change = replacing("collections.OrderedDict", "a.class.of.the.user")
    rewrite(path, {"sample_inputs/model.pt": pickled, "model.json": change})
    check(lissom.load(path), network)
    assert not Path("ran").exists()
