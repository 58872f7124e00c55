"""Many tables under one budget."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch

from hotrow._errors import InvalidArgumentError
from hotrow._table import Table
from hotrow.torch._features import Features
from hotrow.torch._jagged import Jagged, Layout
from hotrow.torch._module import TableModule, check_mode
from hotrow.torch._options import Options
from hotrow.torch._stamp import Stamp

if TYPE_CHECKING:
    from typing_extensions import Unpack


class KeyedRows:
    """The rows of each feature, in the collection's order, read like TorchRec's KeyedTensor."""

    def __init__(self, rows: dict[str, torch.Tensor]) -> None:
        self._rows = rows

    def __getitem__(self, feature: str) -> torch.Tensor:
        return self._rows[feature]

    def keys(self) -> list[str]:
        """The features' names."""
        return list(self._rows)

    def length_per_key(self) -> list[int]:
        """The features' dims."""
        return [rows.shape[1] for rows in self._rows.values()]

    def to_dict(self) -> dict[str, torch.Tensor]:
        """Each feature's rows, by name."""
        return dict(self._rows)

    def values(self) -> torch.Tensor:
        """A copy of all features side by side, of shape (bags, the sum of the dims)."""
        return torch.cat(list(self._rows.values()), dim=1)


class EmbeddingBagCollection(TableModule):
    """Many features over many tables, with one cache, one request for misses and one step.

    Args:
        tables: A table for each feature's name; features may share one. Or a list of tables, each
            for a feature of the same name.
        mode: "sum", "mean", "max", or "none" for a row for each key; for all features or by name.
        is_weighted: Whether the input's weights are required, or ignored. None: used if there.
        **options: See `Options`.
    """

    def __init__(
        self,
        tables: Mapping[str, Table] | Iterable[Table],
        mode: str | Mapping[str, str] = "sum",
        *,
        is_weighted: bool | None = None,
        **options: Unpack[Options],
    ) -> None:
        listed = list(tables.values() if isinstance(tables, Mapping) else tables)
        if not listed:
            raise InvalidArgumentError("a collection needs at least one table")
        super().__init__(listed, options)
        names = list(tables) if isinstance(tables, Mapping) else [table.name for table in listed]
        self.tables: dict[str, Table] = dict(zip(names, listed, strict=True))
        modes = dict(mode) if isinstance(mode, Mapping) else dict.fromkeys(names, mode)
        if odd := set(modes) ^ set(names):
            raise InvalidArgumentError(
                f"mode must have the features of tables, but only one has {sorted(odd)}"
            )
        for each in modes.values():
            check_mode(each, ("sum", "mean", "max", "none"))
        self._layout = Layout({name: t.name for name, t in self.tables.items()}, modes, is_weighted)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def prefetch(self, features: Jagged | Mapping[str, Any]) -> None:
        """Starts to fetch the rows of a coming batch. Call it before the current one's forward."""
        self._prefetch(features)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, features: Jagged | Mapping[str, Any]) -> KeyedRows:
        """Returns each feature's rows. Features that the collection does not have are ignored.

        Args:
            features: TorchRec's KeyedJaggedTensor, or a `KeyedJagged`. Or a dict with, for each
                feature, 1-D keys for bags of one, 2-D keys with a bag in each row, a tuple
                (keys, offsets), or a tuple (keys, offsets, weights). A list of tensors is read
                as such a tuple.
        """
        inputs = self._features_to_look_up(features)
        rows = dict(zip(inputs.names, self._lookup(inputs), strict=True))
        if inputs.names != self._layout.names:
            rows = {name: rows[name] for name in self._layout.names}
        return KeyedRows(rows)

    def extra_repr(self) -> str:
        """The numbers of features and tables."""
        return f"features={len(self.tables)}, tables={len(self._lookups.layer.tables)}"

    def _features(self, *arguments: Any) -> Features:
        return self._layout.read(arguments[0])

    def _stamp(self, *arguments: Any) -> Stamp | None:
        return self._layout.stamp(arguments[0])
