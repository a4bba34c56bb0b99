"""The tree kernels give the bits of a plain walk, whatever the forest's shape, the batch and the target."""

from dataclasses import replace

import numpy as np
import pytest

from engine.forests import FEATURES, random_forest, rows
from engine.harness import EXACT, TARGETS, Compiled, Free, Machine, check, graph_of
from lissom import ops
from lissom.compiler.assemble import assemble_graph
from lissom.ir.dtypes import F32, F64
from lissom.ir.guards import OpError
from lissom.kernels.trees import votes
from lissom.ops.trees import Forest, Mode

EAGER = Machine(threads=3, eager=True)


def scoring(forest, aggregate="sum"):
    return lambda x: x.graph.add(ops.TreeEnsemble(forest, aggregate), x)


def check_batches(problem, counts, dtype=F32, machine=EAGER, features=FEATURES):
    compiled = Compiled(problem, (Free(1), features), dtype=dtype, machine=machine)
    for count in counts:
        compiled.check(rows(count, dtype, features), tolerance=EXACT, peer=False)


def test_every_remainder_of_rows():
    check_batches(scoring(random_forest(0, branches=60)), [*range(40), *range(125, 138), 300])


@pytest.mark.parametrize("branches", [0, 1, 8])
def test_trees_within_a_crown(branches):
    check_batches(scoring(random_forest(branches, branches=branches)), [5, 199], machine=Machine())


def balanced(splits, trees=3, dtype=F32):
    """Trees like a heap's, on two features, whose thresholds all differ."""
    random, nodes = np.random.default_rng(splits), np.arange(trees * (2 * splits + 1))
    own = nodes % (2 * splits + 1)
    leaves = nodes[own >= splits]
    return Forest(
        roots=nodes[own == 0],
        modes=np.where(own < splits, Mode.LEQ, Mode.LEAF),
        features=nodes % 2,
        thresholds=random.standard_normal(len(nodes), dtype),
        if_true=nodes + own + 1,
        if_false=nodes + own + 2,
        missing_is_true=np.zeros(len(nodes), bool),
        voters=leaves,
        targets=np.zeros_like(leaves),
        weights=random.standard_normal(len(leaves), dtype),
        columns=1,
    )


@pytest.mark.parametrize(("splits", "dtype"), [(255, F32), (255, F64), (256, F32), (1 << 15, F64)])
def test_many_cuts_in_a_column_and_walks_short_and_long(splits, dtype):
    forest = balanced(splits, dtype=dtype)
    x = np.random.default_rng(0).choice(forest.thresholds[forest.is_branch], (700, 2))
    check(scoring(forest), np.concatenate([x, np.nextafter(x, np.inf)]), dtype=dtype, tolerance=EXACT, peer=False)


@pytest.mark.parametrize(("aggregate", "dtype"), [("sum", F32), ("min", F64), ("max", F32)])
@pytest.mark.parametrize(
    ("kind", "columns", "form"),
    [("one column", 3, votes.OneColumn), ("every column", 19, votes.WholeRows), ("some columns", 40, votes.Lists)],
)
def test_each_form_of_votes(kind, columns, form, aggregate, dtype):
    forest = random_forest(columns, branches=40, columns=columns, votes=kind, dtype=dtype)
    assert type(votes.votes_of(ops.TreeEnsemble(forest), TARGETS["host"])) is form
    check_batches(scoring(forest, aggregate), [3, 90], dtype, Machine())


@pytest.mark.parametrize("target", sorted(TARGETS.keys() - {"host"}))
def test_other_vectors_and_caches(target):
    forests = random_forest(1, 20, 300), random_forest(2, branches=3, columns=3, votes="every column")
    check_batches(lambda x: tuple(scoring(forest)(x) for forest in forests), [7, 333], machine=Machine(target))


def test_a_few_features_of_a_wide_row():
    check_batches(scoring(random_forest(3, 9, 30, features=3000)), [2, 70], machine=Machine(), features=3001)


@pytest.mark.parametrize("count", [1, 64, 69])
def test_fixed_batches_of_strided_rows_with_an_epilogue(count):
    forest = random_forest(4, columns=2)
    check(lambda x, y: scoring(forest)(x.transpose((1, 0))) * y, rows(count).T, (count, 2), tolerance=EXACT, peer=False)


def test_code_does_not_grow_with_the_forest():
    def size(trees):
        graph = graph_of(scoring(random_forest(5, trees, 60)), (None, FEATURES))
        return len(Machine().compile(graph, assemble_graph).module.object_code())

    assert size(400) < 1.2 * size(20)


def test_a_branch_may_lead_twice_to_the_next():
    """Such a ladder has more paths than a float can count."""
    count, forest = 1100, random_forest(6, 1, 0, votes="every column")
    ladder = replace(
        forest,
        modes=np.append(np.full(count, Mode.LT), Mode.LEAF),
        features=np.zeros(count + 1, int),
        thresholds=np.zeros(count + 1, F32),
        if_true=np.arange(count + 1) + 1,
        if_false=np.arange(count + 1) + 1,
        missing_is_true=np.zeros(count + 1, bool),
        voters=np.array([count]),
    )
    check_batches(scoring(ladder), [1, 9], machine=Machine())


@pytest.mark.parametrize(
    ("table", "value", "complaint"),
    [("if_true", -1, "cycle"), ("if_false", 10**6, "does not exist"), ("features", -3, "index is out")],
)
def test_a_damaged_forest_is_refused(table, value, complaint):
    forest = random_forest(7, 1)
    damaged, root = getattr(forest, table).copy(), forest.roots[0]
    damaged[root] = root if value == -1 else value
    with pytest.raises(OpError, match=complaint):
        replace(forest, **{table: damaged})
