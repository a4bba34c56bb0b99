"""Keeping LiteRT from overwriting a tensor that is still needed.

Its planner lets a reshape share its operand's memory, and lets arithmetic work in place. To see whether that is safe it
counts the readers at both ends of such a chain, but not those in the middle. There a copy must break the chain.
"""

from __future__ import annotations

from dataclasses import replace

from lissom.formats.tflite.write.draft import DraftOperator, DraftSubgraph, DraftTensor

_VIEWS = ("RESHAPE", "BITCAST")
_IN_PLACE = ("ADD", "SUB", "MUL", "DIV", "SOFTMAX")


def protect_shared(subgraph: DraftSubgraph) -> None:
    readers, operators = subgraph.readers(), []
    writers = {x: operator for operator in subgraph.operators for x in operator.outputs}

    def is_written_by(x: DraftTensor, *kinds: str) -> bool:
        return x in writers and writers[x].kind in kinds

    def is_at_risk(x: DraftTensor) -> bool:
        view = x
        while len(readers[x]) == 1 and is_written_by(x, *_VIEWS):
            x = writers[x].inputs[0]
        return x is not view and len(readers[x]) > 1 and is_written_by(x, *_VIEWS, *_IN_PLACE)

    for operator in subgraph.operators:
        for place, x in enumerate(operator.inputs if operator.kind in _IN_PLACE else ()):
            if is_at_risk(x):
                operator.inputs[place] = replace(x)
                operators.append(DraftOperator("MAXIMUM", [x, x], [operator.inputs[place]]))
        operators.append(operator)
    subgraph.operators = operators
