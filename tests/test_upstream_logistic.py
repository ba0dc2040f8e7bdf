"""scikit-learn's own tests of logistic regression, run on our classes.

The module is imported from scikit-learn's wheel while our classes stand in for its own, so its
decorators bind ours too. A case counts only if it really calls our `fit`.
"""

import importlib.util
from fnmatch import fnmatchcase
from functools import wraps
from unittest.mock import patch

import pytest
import sklearn

import sktorch_tab

if not sklearn.__version__.startswith(("1.9.", "1.10.")):
    pytest.skip("The classes follow scikit-learn 1.9 and 1.10.", allow_module_level=True)

INTERNALS = "tests scikit-learn's internals"
DEPRECATION = "tests a deprecation warning"
REFUSAL = "tests a refusal that we don't need"
# Every case that we fail, and why. A case here that passes is an error too.
EXPECTED_FAILURES = {
    "test_check_solver_option *": f"{REFUSAL}: every solver name takes every penalty",
    "test_large_sparse_matrix *-liblinear": f"{REFUSAL}: 64-bit indices work",
    "test_large_sparse_matrix *-sag*": f"{REFUSAL}: 64-bit indices work",
    "test_large_sparse_matrix *-newton-cd": f"{REFUSAL}: 64-bit indices work",
    "test_liblinear_with_large_values": f"{REFUSAL}: values of 1e100 work",
    "test_logistic_regression_callback_support_warning": f"{REFUSAL}: every solver has callbacks",
    "test_l1_ratio_None_deprecated": DEPRECATION,
    "test_logisticregression_warns_with_n_jobs": DEPRECATION,
    "test_logisticregressioncv_warns_with_use_legacy_attributes": DEPRECATION,
    "test_lr_penalty_l1ratio_incompatible l1-0.0": f"{DEPRECATION}, on penalty='l1' alone",
    "test_lr_scoring_warns": DEPRECATION,
    "test_penalty_deprecated *": DEPRECATION,
    "test_C_deprecated": DEPRECATION,
    "test_Cs_deprecated": DEPRECATION,
    "test_dual_deprecated *": DEPRECATION,
    "test_intercept_scaling_deprecated *": DEPRECATION,
    "test_liblinear_deprecated *": DEPRECATION,
    "test_use_legacy_attributes_deprecated *": DEPRECATION,
    "test_tags *": "tests the array API tag: we take tensors, and return NumPy",
    "test_logistic_regression_callback_metadata *": f"{INTERNALS}: lbfgs's empty last task",
    "test_get_default_scorer": f"{INTERNALS}: _get_scorer",
    "test_liblinear_dual_random_state": f"{INTERNALS}: an unconverged result depends on the seed",
    "test_logistic_cv_multinomial_score *": f"{INTERNALS}: _log_reg_scoring_path",
    "test_logistic_regression_callback_support *": f"{INTERNALS}: lbfgs's empty last task",
    "test_logistic_regression_path_*": f"{INTERNALS}: _logistic_regression_path",
    "test_logreg_predict_proba_multinomial": f"{INTERNALS}: _predict_proba_lr",
    "test_max_iter liblinear-*": f"{INTERNALS}: that solver's own wording of ConvergenceWarning",
    "test_max_iter newton-cholesky-*": f"{INTERNALS}: that solver's own wording",
    "test_max_iter sag*": f"{INTERNALS}: that solver's own wording",
    "test_newton_cholesky_fallback_to_lbfgs": f"{INTERNALS}: one solver falling back on another",
}
CLASSES = {
    name: getattr(sktorch_tab, name) for name in ("LogisticRegression", "LogisticRegressionCV")
}


def _import_with_our_classes():
    spec = importlib.util.find_spec("sklearn.linear_model.tests.test_logistic")
    module = importlib.util.module_from_spec(spec)
    with patch.multiple("sklearn.linear_model", **CLASSES):
        spec.loader.exec_module(module)
    return module


def _must_reach_our_code(test):
    @wraps(test)
    def checked(*args, **kwargs):
        spies = [patch.object(c, "fit", autospec=True, side_effect=c.fit) for c in CLASSES.values()]
        with spies[0] as plain, spies[1] as cross_validated:
            test(*args, **kwargs)
        assert plain.called or cross_validated.called, "The case never called our fit."

    return checked


_upstream = vars(_import_with_our_classes())
globals().update(
    {k: _must_reach_our_code(v) for k, v in _upstream.items() if k.startswith("test_")}
)


@pytest.fixture
def global_random_seed():
    """scikit-learn's default for its own fixture."""
    return 42


@pytest.fixture(autouse=True)
def _mark_expected_failures(request):
    for pattern, reason in EXPECTED_FAILURES.items():
        if fnmatchcase(request.node.name.replace("[", " ").rstrip("]"), pattern):
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
