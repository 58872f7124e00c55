"""The forms in which the library writes a lookup's results."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from hotrow.torch._selection import Selection


class Columns:
    """Where each feature's rows are in a matrix that has them all, side by side.

    Args:
        places: For each feature of the input, its place from the left.
        dims: For each feature of the input.

    Attributes:
        places: As given.
        width: Of the matrix.
    """

    def __init__(self, places: Sequence[int], dims: Sequence[int]) -> None:
        self.places = list(places)
        self.width = sum(dims)
        self._widths = [dim for _, dim in sorted(zip(places, dims, strict=True))]

    def split(self, matrix: torch.Tensor) -> list[torch.Tensor]:
        """A view for each feature of the input."""
        return [*map(matrix.split_with_sizes(self._widths, 1).__getitem__, self.places)]


@functools.lru_cache(maxsize=64)
def columns_of(given: tuple[str, ...], order: tuple[str, ...], dims: tuple[int, ...]) -> Columns:
    """For an input whose features are `given` in one order, and wanted in another."""
    places = {name: place for place, name in enumerate(order)}
    return Columns([places[name] for name in given], dims)


class ResultForm(NamedTuple):
    """A matrix for each feature, or with `columns` one for all."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    columns: Columns | None = None

    def new_results(
        self, chosen: Selection, row_counts: list[int], where: torch.device
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """Room for them on their way to the device, and each chosen feature's part of that."""
        counts = chosen.of(row_counts)
        if self.columns is None:
            rows = chosen.new_rows(counts, where, self.dtype)
            return rows, rows
        matrix = torch.empty(counts[0], self.columns.width, dtype=self.dtype, device=where)
        return [matrix], self.columns.split(matrix)
