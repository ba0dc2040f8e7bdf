"""Dropout masks, read from a table that is drawn once."""

import numpy as np
import torch
from torch import Tensor

from .._data.device import to_tensor
from .seeds import DROPOUT_TABLE_KEY, STEP_KEY

N_WINDOWS = 4096


class DropoutMasks:
    """Each step takes a window at a random offset into one table of masks.

    Fresh random numbers would cost a CPU more than the layers that they mask. Rows are shuffled
    against the table too, so each row still meets an independent mask in every epoch.
    """

    def __init__(
        self, rates: np.ndarray, n_units: int, batch_size: int, seed: int, device: torch.device
    ) -> None:
        self.batch_size, self.seed = batch_size, seed
        # Drawn row by row, so that a longer batch only extends the table.
        shape = (N_WINDOWS + batch_size, n_units)
        uniform = np.random.default_rng([seed, DROPOUT_TABLE_KEY]).random(shape, dtype=np.float32)
        rates = rates[:1] if (rates == rates[0]).all() else rates
        rate = to_tensor(rates.astype(np.float32), device)[:, None, None]
        self.table = (to_tensor(uniform, device).T.contiguous() >= rate) / (1 - rate)

    def of_epoch(self, epoch: int, n_steps: int) -> list[Tensor]:
        """A mask (1 or M, units, rows) for each step."""
        rng = np.random.default_rng([self.seed, STEP_KEY, epoch])
        offsets = rng.integers(N_WINDOWS, size=n_steps)
        return [self.table.narrow(2, offset, self.batch_size) for offset in offsets.tolist()]
