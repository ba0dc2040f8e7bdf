"""PyTorch logistic regression and MLPs as scikit-learn classifiers."""

from ._estimators.logistic import LogisticRegression
from ._estimators.logistic_cv import LogisticRegressionCV
from ._estimators.mlp import MLPClassifier
from ._estimators.module import ModuleClassifier
from ._search.grid import BatchedGridSearchCV

__all__ = [
    "BatchedGridSearchCV",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MLPClassifier",
    "ModuleClassifier",
]
