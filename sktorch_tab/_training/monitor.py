"""Each model's history, best weights and reason to stop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .plan import Plan

PLATEAU_EPOCHS = 10  # over which `tol` measures the change in the loss
# Empirical limits beyond which training has diverged. Losses are multiples of the loss of guessing.
DIVERGED_LOSS_RATIO = 20  # in the last epoch
BLOWN_UP_LOSS_RATIO = 2000  # in any epoch
BLOWN_UP_MOVE = 1e8  # of any weight from its start


class Monitor:
    """Follow members (folds, ensemble, settings); a model is one fold and setting.

    `keep` notes the weights of a mask of members. So a model can stop while the others train on.
    """

    def __init__(
        self, plan: Plan, shape: tuple[int, int, int], keep: Callable[[np.ndarray], None]
    ) -> None:
        self.plan, self.shape, self.keep = plan, shape, keep
        self.best_loss = np.full(shape, np.inf)
        self.stale = np.zeros(shape, int)  # epochs since the best loss
        self.running = np.ones((shape[0], 1, shape[2]), bool)
        self.n_epochs = np.zeros(self.running.shape, int)
        self.epochs: list[dict[str, np.ndarray]] = []

    def observe(self, figures: dict[str, np.ndarray]) -> dict[str, float]:
        """Take an epoch's figures per member; return the first model's."""
        means = {name: v.reshape(self.shape).sum(1) / self.shape[1] for name, v in figures.items()}
        self.epochs.append(means)
        self.n_epochs += self.running
        going = np.isfinite(means["train_loss"])
        if self.plan.patience is not None:
            loss = figures["valid_loss"].reshape(self.shape)
            better = (loss < self.best_loss) & self.running
            self.best_loss = np.where(better, loss, self.best_loss)
            self.stale = np.where(better, 0, self.stale + 1)
            self._keep(better)
            going &= self.stale.min(1) < self.plan.patience
        if self.plan.tol and len(self.epochs) >= PLATEAU_EPOCHS:
            recent = np.array([epoch["train_loss"] for epoch in self.epochs[-PLATEAU_EPOCHS:]])
            with np.errstate(invalid="ignore"):
                going &= np.ptp(recent, axis=0) > self.plan.tol * recent[-1]
        if not going.all():
            self.stop(~going[:, None])
        return {name: float(mean[0, 0]) for name, mean in means.items()}

    def stop(self, models: Any) -> None:
        """End the training of some models, at their present weights unless they had better ones."""
        self._keep(self.running & models & np.isinf(self.best_loss))
        self.running &= ~np.asarray(models)

    def _keep(self, members: np.ndarray) -> None:
        if members.any():
            self.keep(members)

    def histories(self) -> list[list[list[dict[str, float]]]]:
        """One row per epoch, by fold and setting."""
        names = ["epoch", *(self.epochs[0] if self.epochs else ())]
        n_folds, _, n_settings = self.shape
        shape = (len(self.epochs), len(names) - 1, n_folds, n_settings)
        table = np.array([list(epoch.values()) for epoch in self.epochs]).reshape(shape)
        return [
            [
                [dict(zip(names, [0, *row])) for row in table[:n, :, fold, setting].tolist()]
                for setting, n in enumerate(self.n_epochs[fold, 0])
            ]
            for fold in range(n_folds)
        ]


def has_diverged(
    moved: np.ndarray, rows: list[dict[str, float]], guessing_loss: float, resumed: bool
) -> bool:
    """Whether training blew up, or ended far worse than guessing, even with finite numbers."""
    log_losses = [row.get("train_log_loss", row["train_loss"]) for row in rows]
    losses = np.array([0, *log_losses]) / guessing_loss
    # A resumed model may meet a chunk that it gets all wrong, through no fault of training.
    ended_well = resumed or losses[-1] < DIVERGED_LOSS_RATIO
    bounded = np.abs(moved).max() < BLOWN_UP_MOVE and losses.max() < BLOWN_UP_LOSS_RATIO
    return not (bounded and ended_well)
