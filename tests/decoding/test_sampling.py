"""The sampler against a full sort in float64. Evenly spaced chances trace out its whole distribution."""

import numpy as np
import pytest

from lissom.decoding.sampling import Sampler

DRAWS = 500


def probabilities(logits, temperature, top_p, top_k):
    order = np.argsort(-logits, kind="stable")[: top_k or None]
    weights = np.exp((logits[order].astype(float) - logits.max()) / temperature)
    kept = weights * (weights.cumsum() - weights < top_p * weights.sum())
    return np.bincount(order, kept / kept.sum(), len(logits))


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize(
    "options", [(1, 1, 0), (0.7, 0.9, 0), (2, 1, 40), (0.7, 0.9, 40), (9, 0.03, 0), (3, 1, 1), (1, 0.8, 5000)], ids=str
)
def test_draws_follow_the_distribution(options, has_ties):
    logits = np.random.default_rng(0).standard_normal(700, np.float32) * 3
    logits = np.where(np.arange(700) % 7, logits.round() if has_ties else logits, -np.inf)
    wanted, sampler = probabilities(logits, *options), Sampler(*options)
    drawn = np.bincount([sampler(logits, (i + 0.5) / DRAWS) for i in range(DRAWS)], minlength=700) / DRAWS
    assert np.abs(drawn - wanted).max() <= 1 / DRAWS and not drawn[wanted == 0].any()
    assert wanted[[sampler(logits, 0), sampler(logits, 1 - 2**-53)]].all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("temperature", [1e-300, 1e-25, 1, 1e300])
@pytest.mark.parametrize("cut", [(1, 0), (0.5, 0), (1, 2)])
def test_extremes_give_the_only_possible_token(temperature, cut):
    for logits in [-np.inf, 3e38, -np.inf], [0, np.inf, 0], [0, np.nan, 0], [-3e38, 3e38, -3e38]:
        assert Sampler(temperature, *cut)(np.float32(logits), 0.99) == 1
