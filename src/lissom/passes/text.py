"""Going from texts to their counts of n-grams in one step, without a padded array of tokens."""

from __future__ import annotations

from dataclasses import replace

from lissom import ops
from lissom.graph import Graph, Value
from lissom.ops.text import CountGrams, Recase, Tokenize
from lissom.passes.rules import Rules

rules = Rules()


def count_from_texts(graph: Graph) -> None:
    rules.apply(graph)
    for node in graph.nodes:
        if isinstance(node.op, Tokenize) and not node.output.uses and not graph.reads_sizes_of(node):
            # A node stays for as long as it defines sizes.
            node.op = replace(node.op, width=0)
    graph.prune()


@rules.on(CountGrams)
def absorb_what_comes_before(result: Value, x: Value) -> Value | None:
    op, rows = result.op, result.shape[0]
    assert isinstance(op, CountGrams)
    if not x.operands or x.operands[0].shape[:1] != (rows,):
        return None
    before = x.operands[0]
    match x.op, op.tokenizer:
        case ops.Reshape(), None if isinstance(before.op, Tokenize) and before.operands[0].type.size == rows:
            return x.graph.add(replace(op, tokenizer=before.op.tokenizer), before.operands[0])
        case Tokenize(tokenizer=tokenizer), None:
            return x.graph.add(replace(op, tokenizer=tokenizer), before)
        case Recase(case=case), tokenizer if tokenizer and not tokenizer.case:
            return x.graph.add(replace(op, tokenizer=replace(tokenizer, case=case)), before)
        case ops.Reshape(), tokenizer if tokenizer:
            return x.graph.add(op, before)
    return None
