"""A module's input in one form, whatever form the user gave it in."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F

from hotrow._arrays import ArrayLike, Place, check_integer_tensor, host_integers
from hotrow._errors import InvalidArgumentError
from hotrow._inputs import JoinedFeatures
from hotrow._wording import counted
from hotrow.torch._stamp import Stamp
from hotrow.torch._tensors import INDEX_DTYPES, copy_of, equal, refuse_capture


def integer_tensor(value: ArrayLike, name: str) -> torch.Tensor:
    """`value` as an int64 tensor with the same bits."""
    if not isinstance(value, torch.Tensor):
        array = host_integers(value, name).view(np.int64)
        return torch.from_numpy(array if array.flags.writeable else array.copy())
    if value.dtype is torch.int64:
        return value
    check_integer_tensor(value, name)
    return value.view(torch.int64) if value.dtype == torch.uint64 else value.long()


def index_tensor(value: ArrayLike, name: str) -> torch.Tensor:
    """As `integer_tensor`, but an int32 tensor stays as it is: the library reads those too."""
    if isinstance(value, torch.Tensor) and value.dtype in INDEX_DTYPES:
        return value
    return integer_tensor(value, name)


def flat(tensor: torch.Tensor) -> torch.Tensor:
    """It in one dimension."""
    return tensor if tensor.dim() == 1 else tensor.reshape(-1)


def _starts_of(offsets: torch.Tensor, keys: int, are_lengths: bool = False) -> torch.Tensor:
    """Offsets for torch, which does not check them all. It waits for their GPU."""
    why = 'a lookup with padding_idx, mode "max" or pooling after max_norm waits for the GPU'
    refuse_capture(offsets.device, why)
    if are_lengths:
        lengths = offsets.cpu().long()
        if ((lengths < 0) | (lengths > keys)).any() or lengths.sum() != keys:
            raise InvalidArgumentError(
                f"lengths must not be negative, and must add up to the {counted(keys, 'key')}"
            )
        return lengths.cumsum(0) - lengths
    bounds = torch.cat([offsets.cpu(), torch.tensor([keys])])
    if bounds[0] != 0 or (bounds.diff() < 0).any():
        raise InvalidArgumentError(
            f"offsets must start at 0, never fall, and not exceed the {counted(keys, 'key')}"
        )
    return offsets


def renormed(rows: torch.Tensor, max_norm: float, norm_type: float) -> torch.Tensor:
    """The rows, each scaled down to `max_norm` if its norm is above that."""
    return rows.renorm(norm_type, 0, max_norm)


@dataclass(eq=False, slots=True)
class Features:
    """Any number of features, with their keys, offsets and weights each in one flat tensor.

    Attributes:
        tables: Each feature's, or None for one that is passed over.
        modes: Each feature's pooling: "none", "sum", "mean" or "max".
        keys: int64 or int32.
        key_counts: How many of them each feature has.
        offsets: Likewise, and from 0 for each feature. None if nothing is pooled.
        bag_counts: How many of them each feature has.
        weights: A factor for each key, if any. Only features that are summed use theirs.
        names: In a collection, those of the features that have a table.
        are_lengths: Whether `offsets` has the number of keys in each bag instead.
        stamp: Of the arguments that they were read from, if those have one.
    """

    tables: tuple[str | None, ...]
    modes: tuple[str, ...]
    keys: torch.Tensor
    key_counts: list[int]
    offsets: torch.Tensor | None
    bag_counts: list[int]
    weights: torch.Tensor | None = None
    names: tuple[str, ...] = ()
    are_lengths: bool = False
    stamp: Stamp | None = None

    @staticmethod
    def unpooled(table: str, keys: torch.Tensor) -> Features:
        """One feature with a row for each key."""
        return Features((table,), ("none",), flat(keys), [keys.numel()], None, [0])

    def row_counts(self) -> list[int]:
        """The rows that each feature gets."""
        if self.offsets is None or "none" not in self.modes:
            return self.key_counts if self.offsets is None else self.bag_counts
        counts = zip(self.modes, self.key_counts, self.bag_counts, strict=True)
        return [keys if mode == "none" else bags for mode, keys, bags in counts]

    def tensors(self) -> list[torch.Tensor]:
        """Those of the keys, offsets and weights that there are."""
        return [each for each in (self.keys, self.offsets, self.weights) if each is not None]

    def for_library(self, unpooled: bool = False) -> Features:
        """These, or if the library is not to pool them, their keys alone. `pool` then does that."""
        if self.offsets is None:
            return self
        learns_weights = (
            self.weights is not None and self.weights.requires_grad and torch.is_grad_enabled()
        )
        if not unpooled and not learns_weights and "max" not in self.modes:
            return self
        return replace(self, modes=("none",) * len(self.modes), offsets=None, weights=None)

    def pool(self, rows: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
        """Pools each feature's rows with torch's own operators."""
        assert self.offsets is not None
        offsets = self.offsets.split_with_sizes(self.bag_counts)
        weights = None if self.weights is None else self.weights.split_with_sizes(self.key_counts)
        pooled = dict(rows)
        for index, own in rows.items():
            if self.modes[index] == "none":
                continue
            starts = _starts_of(offsets[index], len(own), self.are_lengths)
            pooled[index] = F.embedding_bag(
                torch.arange(len(own), device=own.device),
                own,
                starts.to(own.device, torch.int64),
                mode=self.modes[index],
                per_sample_weights=weights[index].to(own)
                if weights and self.modes[index] == "sum"
                else None,
            )
        return pooled

    def native(
        self, tables: tuple[str | None, ...], place: Place, where: torch.device
    ) -> JoinedFeatures:
        """Those with one of `tables`, for the library to put their rows in memory of `where`."""
        offsets = self.offsets
        # The library reads offsets on a GPU only for rows that stay there.
        if offsets is not None and offsets.is_cuda and where.type == "cpu":
            offsets = offsets.cpu()
        return (
            tables,
            self.modes,
            place.indices(self.keys),
            self.key_counts,
            None if offsets is None else place.indices(offsets, "offsets"),
            self.bag_counts,
            None if self.weights is None else place.floats(self.weights, "weights"),
            self.are_lengths,
        )

    def copy(self) -> Features:
        """One that the user cannot change."""
        offsets = None if self.offsets is None else copy_of(self.offsets)
        weights = None if self.weights is None else copy_of(self.weights)
        return self.of_tensors(copy_of(self.keys), offsets, weights, self.stamp)

    def of_tensors(
        self,
        keys: torch.Tensor,
        offsets: torch.Tensor | None,
        weights: torch.Tensor | None = None,
        stamp: Stamp | None = None,
    ) -> Features:
        """Features with the layout of these."""
        layout = (self.tables, self.modes, keys, self.key_counts, offsets, self.bag_counts)
        return Features(*layout, weights, self.names, self.are_lengths, stamp)

    def has_keys_of(self, other: Features) -> bool:
        """Whether the keys are equal, however they are pooled."""
        return equal(self.keys, other.keys)

    def is_laid_out_as(self, other: Features) -> bool:
        """Whether all but the tensors' values is equal."""
        return self is other or (
            (self.tables, self.modes, self.key_counts)
            == (other.tables, other.modes, other.key_counts)
            and (
                self.offsets is None
                or (self.bag_counts, self.are_lengths) == (other.bag_counts, other.are_lengths)
            )
        )

    def is_pooled_as(self, other: Features) -> bool:
        """Whether all but the keys is equal."""
        return (
            self.is_laid_out_as(other)
            and equal(self.offsets, other.offsets)
            and equal(self.weights, other.weights)
        )


def bags_of(
    table: str,
    mode: str,
    keys: ArrayLike,
    offsets: ArrayLike | None,
    weights: ArrayLike | None,
    include_last_offset: bool = False,
) -> Features:
    """One pooled feature, from the arguments of `torch.nn.EmbeddingBag.forward`."""
    keys = index_tensor(keys, "keys")
    if weights is not None:
        weights = torch.as_tensor(weights)
        if mode != "sum":
            raise InvalidArgumentError(f'per_sample_weights need mode "sum", but it is "{mode}"')
        if weights.shape != keys.shape:
            raise InvalidArgumentError(
                f"the keys have shape {tuple(keys.shape)}, but their weights {tuple(weights.shape)}"
            )
        weights = weights.reshape(-1)
    if keys.dim() == 2 and offsets is None:
        bags, size = keys.shape
        starts = (
            torch.arange(0, bags * size, size, device=keys.device) if size else keys.new_zeros(bags)
        )
        keys = keys.reshape(-1)
    elif keys.dim() == 1 and offsets is not None:
        starts = index_tensor(offsets, "offsets")
        if starts.dim() != 1:
            raise InvalidArgumentError(f"offsets must be 1-D, but have shape {tuple(starts.shape)}")
        if include_last_offset:
            if starts.numel() == 0 or (starts.is_cpu and int(starts[-1]) != keys.numel()):
                raise InvalidArgumentError(
                    f"with include_last_offset, offsets must end at the {counted(len(keys), 'key')}"
                )
            starts = starts[:-1]
    else:
        raise InvalidArgumentError(
            "give 1-D keys with offsets, or 2-D keys with a bag in each row and no offsets; these "
            f"are {keys.dim()}-D, {'without' if offsets is None else 'with'} offsets"
        )
    return Features((table,), (mode,), keys, [keys.numel()], starts, [starts.numel()], weights)


def without_key(bags: Features, key: int) -> Features:
    """The one feature of `bags`, less every use of `key`."""
    assert bags.offsets is not None
    starts = _starts_of(bags.offsets, len(bags.keys))
    kept = bags.keys.long() != key  # In int32, torch would compare only its low bits.
    kept_before = F.pad(kept.cumsum(0), (1, 0))
    keys = bags.keys[kept]
    weights = None if bags.weights is None else bags.weights[kept]
    return replace(
        bags, keys=keys, key_counts=[len(keys)], offsets=kept_before[starts], weights=weights
    )
