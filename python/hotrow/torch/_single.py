"""The modules of one table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import torch

from hotrow._arrays import ArrayLike
from hotrow._errors import InvalidArgumentError
from hotrow._table import Table
from hotrow.torch._features import (
    Features,
    bags_of,
    index_tensor,
    integer_tensor,
    renormed,
    without_key,
)
from hotrow.torch._module import TableModule, check_mode
from hotrow.torch._options import Options
from hotrow.torch._parameter import RowsParameter
from hotrow.torch._pretrained import assign_pretrained
from hotrow.torch._stamp import Stamp

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class _OneTable(TableModule):
    def __init__(
        self,
        table: Table,
        padding_idx: int | None,
        max_norm: float | None,
        norm_type: float,
        scale_grad_by_freq: bool,
        options: Options,
    ) -> None:
        if scale_grad_by_freq:
            raise InvalidArgumentError(
                "a hotrow module has no scale_grad_by_freq: to damp the steps of frequent keys, "
                'give the table the optimizer "adagrad"'
            )
        if max_norm is not None and not (max_norm >= 0 and norm_type > 0):
            raise InvalidArgumentError(
                f"max_norm must not be negative and norm_type must be above 0, "
                f"but they are {max_norm} and {norm_type}"
            )
        super().__init__([table], options)
        self.table = table
        self.embedding_dim = table.dim
        self.padding_idx = (
            None if padding_idx is None else int(integer_tensor([padding_idx], "padding_idx"))
        )
        self.max_norm = max_norm
        self.norm_type = norm_type

    @classmethod
    def from_pretrained(
        cls,
        embeddings: ArrayLike,
        table: Table,
        *,
        keys: ArrayLike | None = None,
        replace: bool = False,
        **arguments: Any,
    ) -> Self:
        """Assigns `embeddings` to the table, and returns a module for it.

        Unlike torch's it is not frozen unless asked, or unless the table has no optimizer.

        Args:
            embeddings: A row for each key, such as the `weight` of a torch module.
            table: It is an error if this has other rows for any of the keys, as after training.
            keys: By default the rows' numbers.
            replace: Whether to overwrite such rows instead.
            **arguments: Those of the constructor.
        """
        if keys is None and (arguments.get("padding_idx") or 0) < 0:
            arguments["padding_idx"] += len(embeddings)
        module = cls(table, **arguments)
        for job in module._lookups.layer.jobs_with([table.name]):
            job.flush()  # Or its steps would not show.
        if assign_pretrained(table, embeddings, keys, replace):
            module._lookups.layer.marks.note_replaced([table.name])
        return module

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, dim={self.table.dim}"

    def _prepare(self, features: Features) -> tuple[RowsParameter | None, bool]:
        self._lookups.renorm = None if self.max_norm is None else (self.max_norm, self.norm_type)
        return super()._prepare(features)


class Embedding(_OneTable):
    """Stands in for `torch.nn.Embedding`. Any 64-bit integer is a key.

    Args:
        table: Where the rows are, and how they are initialized and optimized.
        padding_idx: A key that never trains. It gives zeros, unless the table has a row for it.
        max_norm: A row with a greater norm is scaled down to this as it is read. In a job that
            changes the stored row, and outside one only the result.
        norm_type: The p of that p-norm.
        scale_grad_by_freq: Must be false.
        **options: See `Options`.
    """

    def __init__(
        self,
        table: Table,
        *,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(table, padding_idx, max_norm, norm_type, scale_grad_by_freq, options)
        self._padding: tuple[int, torch.Tensor | None] | None = None

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def prefetch(self, input: ArrayLike) -> None:
        """Starts to fetch the rows of a coming batch. Call it before the current one's forward."""
        self._prefetch(input)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, input: ArrayLike) -> torch.Tensor:
        """Returns a row for each key, in the shape of `input` with one more axis."""
        keys = input if isinstance(input, torch.Tensor) else integer_tensor(input, "keys")
        rows = self._lookup(self._features_to_look_up(keys))[0]
        if self.padding_idx is not None and (padding := self._row_of(self.padding_idx)) is not None:
            is_padding = (integer_tensor(keys, "keys") == self.padding_idx).reshape(-1, 1)
            rows = torch.where(is_padding.to(rows.device), padding.to(rows), rows)
        return rows if keys.dim() == 1 else rows.view(*keys.shape, self.embedding_dim)

    def _row_of(self, padding_idx: int) -> torch.Tensor | None:
        """The stored one, if there is one. No step changes it, so it is seldom read."""
        replacements, key = self._lookups.layer.marks.replacements, [padding_idx]
        if self._padding is None or self._padding[0] != replacements:
            row = torch.from_numpy(self.table.lookup(key)) if self.table.contains(key)[0] else None
            if row is not None and self._lookups.renorm is not None:
                row = renormed(row, *self._lookups.renorm)
            self._padding = (replacements, row)
        return self._padding[1]

    def _stamp(self, *arguments: Any) -> Stamp | None:
        return Stamp.of(self.padding_idx, arguments)

    def _features(self, *arguments: Any) -> Features:
        keys = index_tensor(arguments[0], "keys")
        if self.padding_idx is None:
            return Features.unpooled(self.table.name, keys)
        # In bags of one key, the padding leaves an empty bag.
        return without_key(
            bags_of(self.table.name, "sum", keys.reshape(-1, 1), None, None), self.padding_idx
        )


class EmbeddingBag(_OneTable):
    """Stands in for `torch.nn.EmbeddingBag`. Any 64-bit integer is a key.

    Args:
        table: Where the rows are, and how they are initialized and optimized.
        mode: How a bag's rows are combined. "max", and weights that require a gradient, are pooled
            by torch from a row for each key, which is slower.
        include_last_offset: Whether offsets end with the number of keys.
        padding_idx: A key that is left out of its bag.
        max_norm: A row with a greater norm is scaled down to this as it is read. In a job that
            changes the stored row, and outside one only the result.
        norm_type: The p of that p-norm.
        scale_grad_by_freq: Must be false.
        **options: See `Options`.
    """

    def __init__(
        self,
        table: Table,
        mode: Literal["sum", "mean", "max"] = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        **options: Unpack[Options],
    ) -> None:
        check_mode(mode, ("sum", "mean", "max"))
        super().__init__(table, padding_idx, max_norm, norm_type, scale_grad_by_freq, options)
        self.mode = mode
        self.include_last_offset = include_last_offset

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def prefetch(
        self,
        input: ArrayLike,
        offsets: ArrayLike | None = None,
        per_sample_weights: ArrayLike | None = None,
    ) -> None:
        """Starts to fetch the rows of a coming batch. Call it before the current one's forward.

        The keys are enough, but with all of forward's arguments it does more of the work ahead.
        """
        keys = input if isinstance(input, torch.Tensor) else integer_tensor(input, "keys")
        if offsets is not None or keys.dim() == 2:
            self._prefetch(keys, offsets, per_sample_weights)
            return
        keys = integer_tensor(keys, "keys")
        keys = keys if self.padding_idx is None else keys[keys != self.padding_idx]
        features = Features.unpooled(self.table.name, keys)
        self._lookups.prefetch(features, keys_only=True, train=self._prepare(features)[1])

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self,
        input: ArrayLike,
        offsets: ArrayLike | None = None,
        per_sample_weights: ArrayLike | None = None,
    ) -> torch.Tensor:
        """Returns a row for each bag: each row of 2-D keys, or 1-D keys from each offset on."""
        return self._lookup(self._features_to_look_up(input, offsets, per_sample_weights))[0]

    def extra_repr(self) -> str:
        """The table and the mode."""
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _stamp(self, *arguments: Any) -> Stamp | None:
        return Stamp.of((self.mode, self.include_last_offset, self.padding_idx), arguments)

    def _features(self, *arguments: Any) -> Features:
        keys, offsets, weights = arguments
        bags = bags_of(self.table.name, self.mode, keys, offsets, weights, self.include_last_offset)
        return bags if self.padding_idx is None else without_key(bags, self.padding_idx)
