"""LISSOM_DEBUG prints the stages that it names."""

import pytest

import lissom
from engine.harness import graph_of, weights

MARKS = {"graph": "MatMul", "plan": "matmul: ", "llvm": "target triple", "asm": ".globl"}


@pytest.mark.parametrize("setting", ["", *MARKS, "graph,asm"])
def test_dumps(setting, monkeypatch, capsys):
    monkeypatch.setenv("LISSOM_DEBUG", setting)
    lissom.load(graph_of(lambda x: x @ weights(x, 3, 2), (1, 3)))
    printed = capsys.readouterr()
    assert ",".join(stage for stage, mark in MARKS.items() if mark in printed.err) == setting
    assert printed.out == ""
