"""Labels and weights that are on an accelerator, and stay there."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .device import to_tensor, widest_float
from .targets import Targets, class_factors, encode_labels, read_targets, require_classes


@dataclass(frozen=True)
class DeviceTargets(Targets):
    """`codes` and `weights` are tensors, and every weight is above zero."""

    class_totals: Any = None
    has_dropped_rows = False

    @property
    def totals(self) -> np.ndarray:  # type: ignore[override]
        return self.class_totals


def read_device_targets(y: Any, X: Any, sample_weight: Any, class_weight: Any) -> Targets:
    """Like `read_targets`, but if X, y and the weights are on one device, they stay there.

    Any other input is read on the host, as is any that may be invalid or has a zero weight.
    """
    given = [X, y] + ([] if sample_weight is None else [sample_weight])
    if all(isinstance(each, Tensor) and each.device == X.device for each in given):
        is_plain = all(each.shape == X.shape[:1] and not each.is_complex() for each in given[1:])
        if is_plain and (targets := _read(y.detach(), sample_weight, class_weight)):
            return targets
    return read_targets(y, X.shape[0], sample_weight, class_weight)


def _read(y: Tensor, weights: Any, class_weight: Any) -> DeviceTargets | None:
    found, codes, counts = y.unique(return_inverse=True, return_counts=True)
    classes = encode_labels(found)[0]
    totals = counts.cpu().numpy().astype(np.float64)
    require_classes(classes, totals, len(y))
    if weights is not None:
        weights = weights.detach().to(widest_float(y.device))
        by_class = weights[codes.argsort(stable=True)].split(totals.astype(int).tolist())
        *totals, least = torch.stack([*(each.sum() for each in by_class), weights.min()]).tolist()
        if not (least > 0 and np.isfinite(totals := np.array(totals)).all()):
            return None
    targets = DeviceTargets(classes, codes, weights, class_totals=totals)
    if class_weight is None:
        return targets
    if not (factors := class_factors(class_weight, classes, totals)).all():
        return None
    by_row = to_tensor(factors, y.device, widest_float(y.device))[codes]
    weights = by_row if weights is None else by_row * weights
    return replace(targets, weights=weights, class_totals=totals * factors)
