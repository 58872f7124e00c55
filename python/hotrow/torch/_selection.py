"""The features of an input that have some of a module's tables, and room for their rows."""

from __future__ import annotations

import functools
from typing import TypeAlias, TypeVar

import torch

#: The name and the dim of each of some tables.
Dims: TypeAlias = frozenset[tuple[str, int]]

_Item = TypeVar("_Item")


class Selection:
    """What is the same for all inputs that name the same tables in the same order.

    Attributes:
        tables: Each feature's, or None if it is not selected.
        indices: Of those that are.
        dims: Of those that are.
    """

    def __init__(self, tables: tuple[str | None, ...], among: Dims) -> None:
        dims = dict(among)
        self.tables = tuple(table if table in dims else None for table in tables)
        self.indices = [index for index, table in enumerate(self.tables) if table is not None]
        self.dims = [dims[table] for table in self.tables if table is not None]
        self._by_dim: dict[int, list[int]] = {}
        for position, dim in enumerate(self.dims):
            self._by_dim.setdefault(dim, []).append(position)

    def of(self, items: list[_Item]) -> list[_Item]:
        """Its own of `items`, which has one for each feature."""
        return items if len(items) == len(self.indices) else [items[i] for i in self.indices]

    def new_rows(
        self, counts: list[int], device: torch.device, dtype: torch.dtype = torch.float32
    ) -> list[torch.Tensor]:
        """A matrix for each, with so many rows. Those of one dim are one allocation."""
        if len(self._by_dim) == 1:
            return _matrices(counts, self.dims[0], device, dtype)
        rows: dict[int, torch.Tensor] = {}
        for dim, positions in self._by_dim.items():
            own = _matrices([counts[position] for position in positions], dim, device, dtype)
            rows.update(zip(positions, own, strict=True))
        return [rows[position] for position in range(len(counts))]


select = functools.lru_cache(maxsize=1024)(Selection)


def _matrices(
    counts: list[int], dim: int, device: torch.device, dtype: torch.dtype
) -> list[torch.Tensor]:
    whole = torch.empty(sum(counts), dim, dtype=dtype, device=device)
    # Autograd would not let views be changed in place.
    return [whole] if len(counts) == 1 else list(whole.unsafe_split_with_sizes(counts))
