"""A block of rows on a device: the products that the exact solver needs of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from .device import to_tensor

T = TypeVar("T")


class Products(Protocol):
    def logits(self, theta: Tensor) -> Tensor: ...

    def gradient(self, values: Tensor) -> Tensor: ...


class Block(ABC):
    """Rows with their class codes and weights, and a last column of ones for the intercept.

    Parameters are laid out (k, columns + 1), and values for the rows (k, rows).
    """

    positions: slice | np.ndarray  # of its rows in X

    def __init__(
        self,
        codes: np.ndarray,
        weights: np.ndarray | None,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.device, self.dtype = device, dtype
        self.codes = to_tensor(codes, device)[None]
        self.weights = None if weights is None else to_tensor(weights, device, dtype)
        self.memo: dict[str, Any] = {}  # small results, kept even when the block is remade
        self.cache: dict[str, tuple[Any, Any]] | None = {}  # None where memory is short

    @abstractmethod
    def logits(self, theta: Tensor) -> Tensor:
        """theta @ X.T"""

    @abstractmethod
    def gradient(self, values: Tensor) -> Tensor:
        """values @ X"""

    @abstractmethod
    def mapped(self, function: str) -> Products:
        """Products with an elementwise function of X, which is 'square' or 'abs'."""

    @abstractmethod
    def features(self, rows: slice, center: np.ndarray) -> Tensor:
        """Some rows less `center`, as a dense (columns + 1, rows) that must not be changed."""

    @abstractmethod
    def _take_rows(self, rows: Tensor) -> Self: ...

    @abstractmethod
    def _take_columns(self, columns: np.ndarray) -> Self: ...

    @abstractmethod
    def _converted(self, dtype: torch.dtype) -> Self: ...

    def cached(self, name: str, key: Any, make: Callable[[], T]) -> T:
        """`make()`, or its result if the last call under this name had the same key."""
        if self.cache is None:
            return make()
        if name not in self.cache or self.cache[name][0] != key:
            self.cache[name] = key, make()
        return self.cache[name][1]

    def like_logits(self, values: Tensor) -> Tensor:
        """Values for the rows, in the memory layout that `logits` returns."""
        return values

    def weighted(self, values: Tensor) -> Tensor:
        return values if self.weights is None else values * self.weights

    def with_rows(self, rows: Tensor | None) -> Self:
        if rows is None:
            return self._clone()
        clone = self._take_rows(rows)
        clone.codes = self.codes.index_select(1, rows)
        clone.weights = None if self.weights is None else self.weights.index_select(0, rows)
        return clone

    def with_columns(self, columns: np.ndarray | None) -> Self:
        return self._clone() if columns is None else self._take_columns(columns)

    def with_dtype(self, dtype: torch.dtype) -> Self:
        if dtype == self.dtype:
            return self
        clone = self._converted(dtype)
        clone.dtype = dtype
        clone.weights = None if self.weights is None else self.weights.to(dtype)
        return clone

    def _clone(self) -> Self:
        """A shallow copy with empty caches."""
        clone = object.__new__(type(self))
        clone.__dict__ = vars(self) | {"cache": {}, "memo": {}}
        return clone
