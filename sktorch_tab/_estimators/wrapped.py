"""Find one of our classifiers inside searches and pipelines."""

from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .base import Classifier


class Unwrapped(NamedTuple):
    transformers: list[tuple[str, Any]]  # fitted, in order
    classifier: Any

    def transform(self, X: Any) -> Any:
        for _, transformer in self.transformers:
            X = transformer.transform(X)
        return X

    def feature_names(self) -> list[str]:
        """Names of the classifier's columns; x0, x1, ... where a transformer does not say."""
        names = self.classifier._names
        steps = [step for _, step in self.transformers]
        if names is None and steps:
            with suppress(AttributeError):
                names = reduce(lambda known, step: step.get_feature_names_out(known), steps, None)
        if names is None:
            names = getattr(self.classifier, "_column_labels_", None)
        if names is None:
            names = [f"x{index}" for index in range(self.classifier.n_features_in_)]
        return [str(name) for name in names]


def unwrap(model: Any) -> Unwrapped:
    transformers = []
    while not isinstance(model, Classifier):
        if isinstance(model, Pipeline):
            transformers += _flatten(model.steps[:-1])
            model = model.steps[-1][1]
        elif hasattr(model, "refit") and hasattr(model, "estimator"):
            check_is_fitted(model)
            if not model.refit:
                raise ValueError("The search has refit=False, so it holds no fitted model.")
            model = model.best_estimator_
        else:
            raise TypeError(
                "Expected a sktorch_tab classifier, or a Pipeline or search that ends in one; "
                f"found {type(model).__module__}.{type(model).__name__}."
            )
    model._require_fitted()
    return Unwrapped(transformers, model)


def _flatten(steps: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    flat = []
    for name, step in steps:
        if isinstance(step, Pipeline):
            flat += [(f"{name}.{inner}", each) for inner, each in _flatten(step.steps)]
        elif step not in (None, "passthrough"):
            flat.append((name, step))
    return flat
