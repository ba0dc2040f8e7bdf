"""The log loss of one block of rows, and its gradient."""

import torch
from torch import Tensor

from .._data.blocks import Block
from .curvature import Request, block_hessian

# Probabilities stay above exp of this, which keeps slow denormal floats out of the products.
MIN_LOG_PROBA = {torch.float32: -30.0, torch.float64: -200.0}


def block_terms(block: Block, coef: Tensor, bias: Tensor, request: Request | None) -> list[Tensor]:
    """Sums over the rows: the loss, the gradients of coef and bias, and the Hessian on request."""
    logits = block.times(coef.to(block.device, block.dtype)).add_(bias.to(block.device))
    lowest = MIN_LOG_PROBA[block.dtype]
    if logits.shape[0] == 1:
        margins = logits.mul_(block.signs).clamp_(min=lowest)
        losses = torch.nn.functional.softplus(margins, threshold=40)
        proba = margins.sigmoid_()  # of the wrong class, which has the same curvature
        residuals = proba * block.signs
    else:
        log_proba = logits.log_softmax(0)
        losses = log_proba.gather(0, block.codes).neg_()
        proba = log_proba.clamp_(min=lowest).exp_()
        residuals = (proba.clone() if request else proba).scatter_(0, block.codes, 0)
        # The other classes' sum keeps its digits where p - 1 would not.
        residuals.scatter_(0, block.codes, residuals.sum(0, keepdim=True).neg_())
    block.weighted(residuals)
    terms = [block.weighted(losses).sum(), block.gather(residuals), residuals.sum(1, keepdim=True)]
    return [*terms, block_hessian(block, proba, request)] if request else terms
