"""Find one of our classifiers inside searches, pipelines and other wrappers."""

import copy
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .base import Classifier


class Threshold(NamedTuple):
    """The arguments of a FixedThresholdClassifier."""

    threshold: float
    pos_label: Any
    response_method: str


@dataclass
class Unwrapped:
    classifier: Any
    transformers: list[tuple[str, Any]] = field(default_factory=list)  # fitted, in order
    steps: list[tuple[str, Any]] = field(default_factory=list)  # as the pipelines have them
    samplers: list[str] = field(default_factory=list)  # steps that only act in `fit`
    last_name: str = "classifier"
    threshold: Threshold | None = None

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
            names = [f"x{index}" for index in range(self.classifier._n_columns)]
        return [str(name) for name in names]


def unwrap(model: Any) -> Unwrapped:
    parts, thresholds = Unwrapped(None), []
    while not isinstance(model, Classifier):
        if isinstance(model, FrozenEstimator):
            model = model.estimator
        elif isinstance(model, Pipeline):
            outer = f"{parts.last_name}." if parts.steps else ""
            parts.steps += model.steps[:-1]
            for name, step in flatten([(outer + name, step) for name, step in model.steps[:-1]]):
                if hasattr(step, "fit_resample"):
                    parts.samplers.append(name)
                else:
                    parts.transformers.append((name, step))
            parts.last_name, model = model.steps[-1]
        elif isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
            if isinstance(model, TunedThresholdClassifierCV):
                check_is_fitted(model, "estimator_")
            thresholds.append(model)
            model = getattr(model, "estimator_", model.estimator)
        elif isinstance(model, CalibratedClassifierCV):
            raise TypeError(
                "A CalibratedClassifierCV changes the probabilities, so a table or an export of "
                "the model inside would not describe it. Pass that model itself, such as "
                "calibrated_classifiers_[0].estimator."
            )
        elif hasattr(model, "refit") and hasattr(model, "estimator"):
            check_is_fitted(model)
            if not model.refit:
                raise ValueError("The search has refit=False, so it holds no fitted model.")
            model = model.best_estimator_
        else:
            raise TypeError(
                "Expected a sktorch_tab classifier, or a Pipeline, search or threshold wrapper "
                f"that ends in one; found {type(model).__module__}.{type(model).__name__}."
            )
    model._require_fitted()
    parts.classifier = model
    # The outermost threshold decides the labels.
    parts.threshold = _threshold(thresholds[0], model.classes_) if thresholds else None
    return parts


def flatten(steps: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    flat = []
    for name, step in steps:
        while isinstance(step, FrozenEstimator):
            step = step.estimator
        if isinstance(step, Pipeline):
            flat += [(f"{name}.{inner}", each) for inner, each in flatten(step.steps)]
        elif step is not None and not isinstance(step, str):
            flat.append((name, step))
    return flat


def with_nested(step: Any) -> list[Any]:
    """A step, and the estimators and other parameters inside it."""
    return [step, *(step.get_params().values() if hasattr(step, "get_params") else ())]


def _threshold(wrapper: Any, classes: np.ndarray) -> Threshold:
    method = "predict_proba" if wrapper.response_method == "auto" else wrapper.response_method
    if isinstance(wrapper, FixedThresholdClassifier):
        usual = 0.5 if method == "predict_proba" else 0.0
        value = usual if wrapper.threshold == "auto" else wrapper.threshold
        return Threshold(
            value, classes[1] if wrapper.pos_label is None else wrapper.pos_label, method
        )
    # The tuned wrapper keeps its positive label private, but shows it when every row passes.
    lenient = copy.copy(wrapper)
    lenient.estimator_ = DummyClassifier().fit([[0], [0]], classes)
    lenient.best_threshold_, lenient.response_method = -np.inf, "predict_proba"
    return Threshold(float(wrapper.best_threshold_), lenient.predict([[0]])[0], method)
