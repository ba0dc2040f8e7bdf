"""Products with a tall matrix, arranged so that BLAS uses every core."""

import torch
from torch import Tensor

# The numbers of panels to try, best first. The first that divides the rows evenly is used.
PANEL_COUNTS = (8, 10, 12, 14, 6, 4)
# Empirical limits, outside which one plain product is as quick.
MIN_PANELLED_CELLS = 2**17
MIN_PANELLED_ROWS = 64
MAX_PANELLED_LOGITS = 16
MAX_PANELLED_RESULT = 2**14
MIN_HALVED_SIZE = 128


class Panels:
    """A tall matrix, cut into panels of consecutive rows.

    BLAS multiplies a vector by a tall matrix on one thread, but by a batch of panels on all.
    """

    def __init__(self, tall: Tensor) -> None:
        n_rows, n_columns = tall.shape
        self.tall, self.transposed, self.n_panels = tall, tall.T, 0
        if n_rows * n_columns >= MIN_PANELLED_CELLS and n_rows >= MIN_PANELLED_ROWS and tall.is_cpu:
            self.n_panels = next((n for n in PANEL_COUNTS if n_rows % n == 0), PANEL_COUNTS[0])
            self.n_main = n_rows - n_rows % self.n_panels
            self.main = tall[: self.n_main].view(self.n_panels, -1, n_columns)
            self.rest = tall[self.n_main :] if self.n_main < n_rows else None

    def times_transposed(self, short: Tensor) -> Tensor:
        """short @ tall.T"""
        n_results = short.shape[0]
        if not self.n_panels or n_results > MAX_PANELLED_LOGITS:
            return short.mm(self.transposed)
        product = torch.bmm(short.expand(self.n_panels, -1, -1), self.main.mT)
        product = product.transpose(0, 1).reshape(n_results, -1)
        return product if self.rest is None else torch.cat([product, short.mm(self.rest.T)], dim=1)

    def times(self, wide: Tensor) -> Tensor:
        """wide @ tall"""
        n_results = wide.shape[0]
        if not self.n_panels or n_results * self.tall.shape[1] > MAX_PANELLED_RESULT:
            return wide.mm(self.tall)
        main = wide if self.rest is None else wide[:, : self.n_main]
        by_panel = main.view(n_results, self.n_panels, -1).transpose(0, 1)
        product = torch.bmm(by_panel, self.main).sum(0)
        return product if self.rest is None else product.addmm_(wide[:, self.n_main :], self.rest)


def gram(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.T, known to be symmetric. A large one is done in halves, to skip a quarter."""
    if left.shape[0] < MIN_HALVED_SIZE:
        return Panels(right.T).times(left)
    half = left.shape[0] // 32 * 16
    product = left.new_empty(left.shape[0], left.shape[0])
    product[:half, :half] = gram(left[:half], right[:half])
    product[half:, half:] = gram(left[half:], right[half:])
    product[half:, :half] = corner = left[half:] @ right[:half].T
    product[:half, half:] = corner.T
    return product
