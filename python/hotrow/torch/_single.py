"""The modules of one table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import torch

from hotrow._arrays import ArrayLike
from hotrow._errors import InvalidArgumentError
from hotrow._table import Table
from hotrow._wording import counted
from hotrow.torch._features import Features, bags_of, integer_tensor, without_key
from hotrow.torch._module import TableModule, check_mode
from hotrow.torch._options import Options

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_VALUES_PER_ASSIGN = 1 << 22


class _OneTable(TableModule):
    def __init__(self, table: Table, padding_idx: int | None, options: Options) -> None:
        super().__init__([table], options)
        self.table = table
        self.embedding_dim = table.dim
        self.padding_idx = (
            None if padding_idx is None else int(integer_tensor([padding_idx], "padding_idx"))
        )

    @classmethod
    def from_pretrained(
        cls, embeddings: ArrayLike, table: Table, *, keys: ArrayLike | None = None, **arguments: Any
    ) -> Self:
        """Assigns `embeddings` to the table, and returns a module for it.

        Unlike torch's it is not frozen unless asked, or unless the table has no optimizer.

        Args:
            embeddings: A row for each key, such as the `weight` of a torch module.
            table: Its rows with these keys are replaced, each time that this is called.
            keys: By default the rows' numbers.
            **arguments: Those of the constructor.
        """
        module = cls(table, **arguments)
        shape = tuple(getattr(embeddings, "shape", None) or torch.as_tensor(embeddings).shape)
        if len(shape) != 2 or shape[1] != table.dim:
            raise InvalidArgumentError(
                f'table "{table.name}" has dim {table.dim}, but the embeddings have shape {shape}'
            )
        keys = torch.arange(shape[0]) if keys is None else integer_tensor(keys, "keys")
        if keys.shape != shape[:1]:
            raise InvalidArgumentError(
                f"the keys have shape {tuple(keys.shape)}, for {counted(shape[0], 'embedding')}"
            )
        # In pieces, so that each has its own time-out and only one is converted at a time.
        step = max(1, _VALUES_PER_ASSIGN // table.dim)
        pieces = [slice(first, first + step) for first in range(0, shape[0], step)]
        module._rows.marks.note_change([table.name])
        for piece in pieces:
            table.assign(keys[piece], embeddings[piece])
        return module

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, dim={self.table.dim}"


class Embedding(_OneTable):
    """Stands in for `torch.nn.Embedding`. Any 64-bit integer is a key.

    Args:
        table: Where the rows are, and how they are initialized and optimized.
        padding_idx: A key that gives zeros, and has no row.
        **options: See `Options`.
    """

    def __init__(
        self, table: Table, *, padding_idx: int | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(table, padding_idx, options)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def prefetch(self, input: ArrayLike) -> None:
        """Starts to fetch the rows of a coming batch. Call it before the current one's forward."""
        self._prefetch(self._features(integer_tensor(input, "keys")))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, input: ArrayLike) -> torch.Tensor:
        """Returns a row for each key, in the shape of `input` with one more axis."""
        keys = integer_tensor(input, "keys")
        rows = self._lookup(self._features(keys))[0]
        return rows.view(*keys.shape, self.embedding_dim)

    def _features(self, keys: torch.Tensor) -> Features:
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
        **options: See `Options`.
    """

    def __init__(
        self,
        table: Table,
        mode: Literal["sum", "mean", "max"] = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        check_mode(mode, ("sum", "mean", "max"))
        super().__init__(table, padding_idx, options)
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
        keys = integer_tensor(input, "keys")
        if offsets is not None or keys.dim() == 2:
            self._prefetch(self._features(keys, offsets, per_sample_weights))
            return
        keys = keys if self.padding_idx is None else keys[keys != self.padding_idx]
        self._prefetch(Features.unpooled(self.table.name, keys), keys_only=True)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self,
        input: ArrayLike,
        offsets: ArrayLike | None = None,
        per_sample_weights: ArrayLike | None = None,
    ) -> torch.Tensor:
        """Returns a row for each bag: each row of 2-D keys, or 1-D keys from each offset on."""
        return self._lookup(self._features(input, offsets, per_sample_weights))[0]

    def extra_repr(self) -> str:
        """The table and the mode."""
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _features(
        self, keys: ArrayLike, offsets: ArrayLike | None, weights: ArrayLike | None
    ) -> Features:
        bags = bags_of(self.table.name, self.mode, keys, offsets, weights, self.include_last_offset)
        return bags if self.padding_idx is None else without_key(bags, self.padding_idx)
