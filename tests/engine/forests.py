"""Random forests with every kind of branch, and rows that lie on and beside their thresholds."""

import numpy as np

from lissom.ir.dtypes import F32
from lissom.ops.trees import Forest, Mode

FEATURES = 19


def marks(dtype):
    info = np.finfo(dtype)
    return np.array([-np.inf, info.min, -2, -0.0, 0, info.smallest_subnormal, 0.1, 1, 2, 3, np.inf, np.nan], dtype)


def rows(count, dtype=F32, features=FEATURES):
    with np.errstate(over="ignore"):
        near = [np.nextafter(marks(dtype), dtype.type(side)) for side in (-np.inf, np.inf)]
    return np.random.default_rng(count).choice(np.concatenate([*near, *[marks(dtype)] * 3]), (count, features))


def random_forest(seed, trees=11, branches=9, columns=1, votes="one column", dtype=F32, features=FEATURES):
    """A tree has up to `branches`. Some tests for equality form chains with one child, as converters write sets."""
    random, nodes, roots, cast, members = np.random.default_rng(seed), [], [], [], []

    def leaf(tree):
        targets = {
            "one column": [tree % columns][: random.integers(9)],
            "every column": range(columns),
            "some columns": random.integers(columns, size=random.integers(4)),
        }[votes]
        cast.extend((len(nodes), target) for target in targets)
        nodes.append((Mode.LEAF, -1, 0, -1, -1))
        return len(nodes) - 1

    def grow(tree, size):
        if not size:
            return leaf(tree)
        left, mode, feature = random.integers(size), random.integers(Mode.LEAF), random.integers(features)
        if_true, if_false = grow(tree, left), grow(tree, size - 1 - left)
        for _ in range(random.integers(1, 5) if mode == Mode.EQ else 1):
            if mode == Mode.MEMBER:
                members.extend((len(nodes), x) for x in random.choice(marks(dtype), random.integers(7)))
            nodes.append((mode, feature, random.choice(marks(dtype)), if_true, if_false))
            if_false = len(nodes) - 1
        return if_false

    roots = [grow(tree, random.integers(branches + 1) if tree else branches) for tree in range(trees)]
    modes, picked, thresholds, if_true, if_false = map(np.array, zip(*nodes, strict=True))
    voters, targets = np.array(cast, int).reshape(-1, 2).T
    return Forest(
        roots=np.array(roots),
        modes=modes,
        features=picked,
        thresholds=thresholds.astype(dtype),
        if_true=if_true,
        if_false=if_false,
        missing_is_true=random.random(len(nodes)) < 0.4,
        voters=voters,
        targets=targets,
        weights=random.standard_normal(len(voters)).astype(dtype),
        columns=columns,
        member_of=np.array([node for node, _ in members], int),
        members=np.array([x for _, x in members], dtype),
    )
