"""Steps for the hidden layers that undo the correlations among each layer's inputs.

The momentum is multiplied by the inverse second moment of the inputs, as in FOOF (Benzing, 2022),
and then given a fixed size, as in Muon. It costs one more matrix product per layer and step.
"""

from typing import Any

import torch
from torch import Tensor

from .._modules.network import Network

# Added to the diagonal, as a share of its mean.
DAMPING = 0.01
MEMORY = 0.9  # of the second moments, from one refresh to the next
REFRESH_STEPS, EARLY_REFRESHES = 20, (0, 4, 12)
# The root mean square of a step, where Adam's would be up to 1. The rate also holds Adam's bias
# correction, sqrt(1 - beta2^t), which acts as a warm-up: by step 300 steps have half this size.
STEP_SIZE = 0.1
# A layer with more inputs keeps Adam's direction, since whitening would cost more than the layer.
MAX_INPUTS = 512
# The more inputs there are, the sooner the gates must find those that matter, before the layer
# overfits the others. So their steps are scaled by inputs / INPUTS_PER_GATE_STEP, up to a limit.
INPUTS_PER_GATE_STEP, MAX_GATE_STEP = 64, 8


def needs_refresh(n_steps: int) -> bool:
    return n_steps in EARLY_REFRESHES or n_steps % REFRESH_STEPS == 0


def _for_each_member(shared: Tensor, n_members: int) -> Tensor:
    return shared.repeat_interleave(n_members // len(shared), dim=0)


class Whitening:
    def __init__(self, network: Network, momentum: Tensor, direction: Tensor) -> None:
        """`momentum` and `direction` are the optimizer's (M, P) buffers."""
        self.network = network
        self.buffers: dict[int, tuple[Tensor, Tensor]] = {}  # of the whitened layers, by depth
        self.scaled: list[tuple[Tensor, float]] = []  # other parts of the direction
        means, steps = network.unflatten(momentum), network.unflatten(direction)
        for depth in range(len(network.linears) - 1):
            mean, step = means[f"layers.{depth}.weight"], steps[f"layers.{depth}.weight"]
            if mean.shape[2] <= MAX_INPUTS:
                self.buffers[depth] = mean, step
            else:
                self.scaled.append((step, STEP_SIZE))
        factor = network.linears[0].weight.shape[2] / INPUTS_PER_GATE_STEP
        if network.layout.is_gated and factor > 1:
            self.scaled.append((steps["layers.0.gate"], min(factor, MAX_GATE_STEP)))
        self.moments = {
            depth: mean.new_zeros(len(mean), mean.shape[2], mean.shape[2])
            for depth, (mean, _) in self.buffers.items()
        }
        self.inverses = {depth: torch.zeros_like(moment) for depth, moment in self.moments.items()}

    def refresh(self, x: Any, weight: Tensor) -> None:
        """Measure a batch, given its row weights (S, 1, 1, rows)."""
        inputs = self.network.layer_inputs(x)
        for depth, moment in self.moments.items():
            values = _for_each_member(inputs[depth], len(moment))
            values *= _for_each_member(weight[:, 0].sqrt(), len(moment))
            moment.baddbmm_(values, values.mT, beta=MEMORY)
            damped = moment / moment.diagonal(0, 1, 2).mean(1).add_(1e-30)[:, None, None]
            damped.diagonal(0, 1, 2).add_(DAMPING)
            # A member that has diverged must not stop the others, so failures are not raised.
            # MKL's batched LU, which `inv` would use, crashes after `torch.set_num_threads`.
            factor = torch.linalg.cholesky_ex(damped).L
            identity = torch.diag_embed(torch.ones_like(factor[0, 0]))
            root = torch.linalg.solve_triangular(factor, identity, upper=False)
            torch.bmm(root.mT, root, out=self.inverses[depth])

    def apply(self) -> None:
        """Turn Adam's direction into this one, in place."""
        for step, factor in self.scaled:
            step.mul_(factor)
        for depth, (mean, step) in self.buffers.items():
            whitened = torch.bmm(mean, self.inverses[depth])
            norm = torch.linalg.vector_norm(whitened, dim=(1, 2), keepdim=True).add_(1e-20)
            torch.mul(whitened, STEP_SIZE * mean[0].numel() ** 0.5 / norm, out=step)
