"""Making a Hessian safe to factor."""

import numpy as np
import torch


def with_penalty(hessian: np.ndarray, l2: np.ndarray, flat_columns: slice) -> np.ndarray:
    """Add the L2 penalty (one value per column) to a Hessian of the loss.

    Adding one number to a column's coefficient in every class changes no probability. For
    `flat_columns` that direction gets typical curvature, as no step needs to take it.
    """
    n_logits = len(hessian) // len(l2)
    blocks = hessian.copy().reshape(n_logits, len(l2), n_logits, len(l2))
    diagonal = np.einsum("kjkj->kj", blocks)  # einsum gives writeable views
    diagonal += l2
    if n_logits > 1:
        typical = diagonal.min(0) / n_logits
        np.einsum("kjlj->klj", blocks)[..., flat_columns] += typical[flat_columns]
    return blocks.reshape(hessian.shape)


def damped_cholesky(hessian: np.ndarray, damping: float) -> tuple[torch.Tensor, float]:
    """The Cholesky factor, and the share, at least `damping`, added to the diagonal in place."""
    diagonal = np.einsum("ii->i", hessian)
    # A column with no curvature left still needs some.
    extra = diagonal + 1e-12
    while damping < 1e6:
        diagonal += damping * extra
        factor, failed = torch.linalg.cholesky_ex(torch.from_numpy(hessian.T))
        if not failed:
            return factor, damping
        damping *= 30
    raise FloatingPointError("The curvature of the loss is not finite.")
