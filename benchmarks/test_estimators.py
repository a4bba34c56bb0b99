"""Every family of estimators that skl2onnx and onnxmltools convert, against ONNX Runtime and against itself."""

from fnmatch import fnmatchcase

import pytest

import lissom
from benchmarks.estimators import oracles
from benchmarks.estimators.cases import all_cases
from benchmarks.estimators.fitting import ConversionError, fit

CASES = all_cases()

# Files that neither engine loads.
INVALID = {
    "AdaBoost*-float64 Voting*-float64 PolynomialFeatures-float64 TfidfTransformer-int64": "operands differ in type",
    "LocalOutlierFactor-int64": "it takes the root of integers",
    "GaussianProcessClassifier*": "its operator Solve is defined nowhere",
}
# Files that do not mean what their estimator does. ONNX Runtime, if it loads them, is their only oracle.
UNFAITHFUL = {
    "Bagging*-gaps DecisionTree*-gaps ExtraTree*-gaps RandomForest*-gaps": "the side that NaN takes is lost",
    "CalibratedClassifierCV-isotonic-*": "it takes the nearest step, where the estimator interpolates",
    "KNeighbors*-int64 NearestNeighbors-int64": "equally distant neighbours come in another order",
    "KNeighbors*-weighted": "the weights differ",
    "LGBM*-rf XGBRFClassifier-classes XGBRegressor-values": "the trees' votes are put together wrongly",
    "LinearDiscriminantAnalysis-binary XGBClassifier-softmax": "the scores get another transform",
    "Normalizer-max": "it divides by the largest element, and not by the largest magnitude",
    "OneVsOneClassifier OneVsOneClassifier-*64 OneVsOneClassifier-words": "it gives a class's index for its label",
    "SGDClassifier-*-words": "the label comes from probabilities that saturate",
    "Stacking*-int64": "the members' scores are cast to integers",
    "TunedThresholdClassifierCV*": "the threshold is lost",
}
# ONNX Runtime drops the base value of a target that gets no vote, against the specification.
PEER_IS_WRONG = "XGBRegressor-values"


def is_among(name, table):
    return any(fnmatchcase(name, pattern) for patterns in table for pattern in patterns.split())


@pytest.mark.parametrize("name", CASES)
def test_estimator(name):
    try:
        fitted = fit(CASES[name])
    except ConversionError as error:
        # A family's usual form has to convert, or the family would drop out unseen.
        assert "-" in name or name == "XGBRanker", error
        pytest.skip(f"the converter refuses it: {error}")
    try:
        peer = oracles.peer(fitted)
    except oracles.PeerRefusalError:
        peer = None
    if not peer and is_among(name, INVALID):
        with pytest.raises(lissom.LissomError):
            oracles.load(fitted)
        return
    model = oracles.load(fitted)
    outputs, has_peer = model.run(fitted.feeds), peer and name != PEER_IS_WRONG
    if has_peer:
        oracles.assert_like_peer(model, peer, fitted)
    if not is_among(name, UNFAITHFUL):
        oracles.assert_like_estimator(outputs, fitted)
    elif not has_peer:
        pytest.skip("it runs, but has no oracle")
