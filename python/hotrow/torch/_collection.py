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


class _Habit:
    """How a program reads a collection's results, which decides how the next are laid out."""

    def __init__(self) -> None:
        self.reads_features = self.reads_values = False
        self._wants_one_matrix = False

    def wants_one_matrix(self) -> bool:
        """Whether only `values` was used, when results were last read. Ask once for a forward."""
        if self.reads_features or self.reads_values:
            self._wants_one_matrix = not self.reads_features
            self.reads_features = self.reads_values = False
        return self._wants_one_matrix


class KeyedRows:
    """The rows of each feature, in the collection's order, read like TorchRec's KeyedTensor."""

    def __init__(self, rows: dict[str, torch.Tensor], habit: _Habit | None = None) -> None:
        self._rows = rows
        self._habit = habit or _Habit()

    def __getitem__(self, feature: str) -> torch.Tensor:
        return self._features()[feature]

    def keys(self) -> list[str]:
        """The features' names."""
        return list(self._rows)

    def length_per_key(self) -> list[int]:
        """The features' dims."""
        return [rows.shape[1] for rows in self._rows.values()]

    def to_dict(self) -> dict[str, torch.Tensor]:
        """Each feature's rows, by name."""
        return dict(self._features())

    def values(self) -> torch.Tensor:
        """All features side by side, of shape (bags, the sum of the dims).

        It is a copy, unless the collection's last results were read in no other way.
        """
        self._habit.reads_values = True
        return torch.cat(list(self._rows.values()), dim=1)

    def _features(self) -> dict[str, torch.Tensor]:
        self._habit.reads_features = True
        return self._rows


class _SideBySide(KeyedRows):
    """Rows that were written as one matrix. Once a feature is asked for, they are copied apart."""

    def __init__(self, matrix: torch.Tensor, dims: dict[str, int], habit: _Habit) -> None:
        super().__init__({}, habit)
        self._matrix = matrix
        self._dims = dims

    def keys(self) -> list[str]:
        return list(self._dims)

    def length_per_key(self) -> list[int]:
        return list(self._dims.values())

    def values(self) -> torch.Tensor:
        self._habit.reads_values = True
        return super().values() if self._rows else self._matrix

    def _features(self) -> dict[str, torch.Tensor]:
        if not self._rows:
            # The copies belong to the forward, whatever mode they are first asked for in.
            with torch.inference_mode(self._matrix.is_inference()), torch.enable_grad():
                parts = self._matrix.split_with_sizes(self.length_per_key(), 1)
                copies = [part.clone(memory_format=torch.contiguous_format) for part in parts]
            self._rows = dict(zip(self._dims, copies, strict=True))
        return super()._features()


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
        self._dims = {name: table.dim for name, table in self.tables.items()}
        self._habit = _Habit()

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
        side_by_side = self._habit.wants_one_matrix()
        self._lookups.side_by_side = self._layout.names if side_by_side else None
        results = self._lookup(inputs)
        if len(results) == 1 and (side_by_side or len(inputs.names) > 1):
            return _SideBySide(results[0], self._dims, self._habit)
        rows = dict(zip(inputs.names, results, strict=True))
        if inputs.names != self._layout.names:
            rows = {name: rows[name] for name in self._layout.names}
        return KeyedRows(rows, self._habit)

    def extra_repr(self) -> str:
        """The numbers of features and tables."""
        return f"features={len(self.tables)}, tables={len(self._lookups.layer.tables)}"

    def _features(self, *arguments: Any) -> Features:
        return self._layout.read(arguments[0])

    def _stamp(self, *arguments: Any) -> Stamp | None:
        return self._layout.stamp(arguments[0])
