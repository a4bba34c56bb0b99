"""Write docs/operators.md from the importer registries and a run of every node test.

PYTHONPATH=tests python -m conformance.operator_table
"""

import textwrap
from collections import defaultdict
from pathlib import Path

import onnx

from conformance import node_tests
from conformance.node_tests import Outcome
from lissom import LissomError
from lissom.formats.onnx import fallback
from lissom.formats.onnx.read import library
from lissom.formats.onnx.read.registry import REGISTRY
from lissom.formats.tflite.read import registry as tflite

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
TEMPLATE = Path(__file__).with_name("operators.template.md")
WAYS = {Outcome.NATIVE: "native", Outcome.NUMPY: "NumPy", Outcome.FALLBACK: "fallback"}


def outcome_of(case):
    try:
        return node_tests.run(case)
    except (AssertionError, LissomError):
        return Outcome.FAILED
    except Exception as crash:
        print(f"{case.name}: {crash!r}", flush=True)
        return Outcome.FAILED


def lowerings():
    """How each operator is read, by domain and name."""
    found = {}
    for schema in onnx.defs.get_all_schemas():
        way = "function" if library.has_function(schema) else "fallback" if fallback.can_run(schema) else "refused"
        found[schema.domain, schema.name] = way
    return dict(sorted((found | {key[:2]: "importer" for key in REGISTRY.importers}).items()))


def operator_rows(outcomes):
    by_operator = defaultdict(list)
    for name, case in node_tests.cases().items():
        tested = [node for node in case.model.graph.node if node.op_type != "Constant"] or case.model.graph.node
        if len(tested) == 1 and "_expanded" not in name:
            by_operator[library.domain_of(tested[0]), tested[0].op_type].append(outcomes[name])
    for (domain, operator), lowering in lowerings().items():
        own = by_operator[domain, operator]
        counts = {way: own.count(outcome) for outcome, way in WAYS.items() if outcome in own}
        runs = ", ".join(f"{way} ({count})" if len(counts) > 1 else way for way, count in counts.items())
        passed = f"{sum(counts.values())} of {len(own)}" if own else "none"
        yield f"| {f'{domain}.{operator}'.lstrip('.')} | {lowering} | {runs} | {passed} |"


def failure_rows():
    by_reason = defaultdict(list)
    for name, failure in node_tests.expected_failures().items():
        by_reason[failure["reason"]].append(name)
    for reason, names in by_reason.items():
        yield f"| `{names[0]}`{f' and {len(names) - 1} more' if names[1:] else ''} | {reason} |"


def main():
    outcomes = {name: outcome_of(case) for name, case in node_tests.cases().items()}
    shares = node_tests.shares(list(outcomes.values()))
    page = TEMPLATE.read_text().format(
        onnx=onnx.__version__,
        shares="\n".join(f"| {claim} | {share} |" for claim, share in shares.items()),
        failures="\n".join(failure_rows()),
        operators="\n".join(operator_rows(outcomes)),
        tflite_count=len(tflite.REGISTRY.importers),
        tflite=textwrap.fill(", ".join(tflite.REGISTRY.importers) + ".", 120),
    )
    PAGE.write_text(page)
    for name, outcome in outcomes.items():
        if (outcome is Outcome.FAILED) != (name in node_tests.expected_failures()):
            print(f"{name}: {outcome.name.lower()}, which expected_failures.toml does not expect")


if __name__ == "__main__":
    main()
