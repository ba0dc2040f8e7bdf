from sklearn.utils.estimator_checks import parametrize_with_checks

from sktorch_tab import LogisticRegression, LogisticRegressionCV, MLPClassifier, ModuleClassifier

from .helpers import TwoLayers


def expected_failures(estimator):
    if getattr(estimator, "lr", None):
        reason = "Repeated rows fall into other batches than weighted rows."
        return {
            f"check_sample_weight_equivalence_on_{kind}_data": reason
            for kind in ("dense", "sparse")
        }
    return {}


@parametrize_with_checks(
    [
        LogisticRegression(),
        LogisticRegression(lr=0.05, max_iter=30),
        LogisticRegressionCV(Cs=3, cv=3),
        MLPClassifier(),
        ModuleClassifier(TwoLayers),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)
