"""Models whose input is a dictionary."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from formats.onnx.models import model
from lissom.cli import convert

WEIGHTS = np.float32([[1], [10]])


@pytest.fixture
def source():
    body = 'row = ai.onnx.ml.DictVectorizer<string_vocabulary=["b", "x"]>(x) y = MatMul(row, w)'
    onnx.save(model(body, "map(string, float) x", w=WEIGHTS), "source.onnx")
    return "source.onnx"


def test_a_conversion_is_checked_on_a_map_that_is_made_up(cli, source):
    assert "x map of 2" in cli("convert", source, "result.onnx").stderr
    assert Path("result.onnx").exists()
    cli("convert", source, "half.onnx", "--weights", "float16")


def test_a_conversion_that_mixes_keys_up_is_caught(cli, source, monkeypatch):
    def save_wrongly(graph, path, storage):
        proto = onnx.load(source)
        proto.graph.node[0].attribute[0].strings.reverse()
        onnx.save(proto, path)

    monkeypatch.setattr(convert, "save", save_wrongly)
    assert "disagree on 'y'" in cli("convert", source, "result.onnx", status=1).stderr


@pytest.mark.parametrize("content", [{"b": 2, "x": 0.5, "other": 9}, {"x": {"x": 0.7}}])
def test_a_map_is_given_as_json(cli, report, source, content):
    Path("x.json").write_text(json.dumps(content))
    assert report("run", source, "-i", "x.json")["outputs"][0]["first"] == [7]
    assert "random" not in cli("convert", source, "result.onnx", "-i", "x=x.json").stderr


def test_the_other_commands_make_a_map_up(cli, report, source):
    assert report("run", source)["outputs"][0]["first"][0] > 0
    cli("check", source, "--against", "onnxruntime")
    cli("bench", source, "--against", "onnxruntime", "--html", "page.html")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[1]", "takes a JSON object"),
        ('{"1": [2]}', "takes a JSON object"),
        ('{"a": 2}', "are integers"),
        ('{"1": 2, "01": 3}', "the same integer"),
        ('{"1": "a"}', "cannot hold"),
    ],
)
def test_a_bad_map_is_refused(cli, text, complaint):
    onnx.save(model("y = ai.onnx.ml.CastMap(x)", "map(int64, float) x"), "source.onnx")
    Path("x.json").write_text(text)
    assert complaint in cli("convert", "source.onnx", "result.onnx", "-i", "x.json", status=1).stderr


def test_a_sequence_is_said_to_need_python(cli):
    onnx.save(model("y = SequenceLength(x)", "seq(float[2]) x"), "source.onnx")
    assert "only the Python API can feed" in cli("convert", "source.onnx", "result.onnx", status=1).stderr
