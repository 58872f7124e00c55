"""The input of a collection: many features' bags for one batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch

from hotrow._arrays import ArrayLike
from hotrow._errors import InvalidArgumentError
from hotrow._wording import counted
from hotrow.torch._features import Features, bags_of, integer_tensor


class Jagged(Protocol):
    """What a collection needs of TorchRec's KeyedJaggedTensor. `weights_or_none` is optional."""

    def keys(self) -> Sequence[str]:
        """The features' names."""

    def values(self) -> torch.Tensor:
        """The keys of all bags, feature after feature."""

    def lengths(self) -> torch.Tensor:
        """The size of each bag, feature after feature. All features have as many."""


class KeyedJagged:
    """A batch of features in three tensors, laid out as TorchRec's KeyedJaggedTensor.

    Args:
        keys: The features' names.
        values: The keys of all bags, feature after feature.
        lengths: The size of each bag, feature after feature. All features have as many.
        weights: A factor for each of `values`.
    """

    def __init__(
        self,
        keys: Sequence[str],
        values: ArrayLike,
        lengths: ArrayLike,
        weights: ArrayLike | None = None,
    ) -> None:
        self._keys = list(keys)
        self._values = integer_tensor(values, "keys")
        self._lengths = integer_tensor(lengths, "lengths")
        self._weights = None if weights is None else torch.as_tensor(weights)

    def keys(self) -> list[str]:
        """The features' names."""
        return self._keys

    def values(self) -> torch.Tensor:
        """The keys of all bags."""
        return self._values

    def lengths(self) -> torch.Tensor:
        """The size of each bag."""
        return self._lengths

    def weights_or_none(self) -> torch.Tensor | None:
        """A factor for each key, if any."""
        return self._weights

    def to(self, device: torch.device | str, non_blocking: bool = False) -> KeyedJagged:
        """The same on `device`."""
        tensors = (self._values, self._lengths, self._weights)
        values, lengths, weights = (
            t if t is None else t.to(device, non_blocking=non_blocking) for t in tensors
        )
        return KeyedJagged(self._keys, values, lengths, weights)


class Layout:
    """A collection's features: the table and the pooling of each, by name."""

    def __init__(
        self, tables: dict[str, str], modes: dict[str, str], is_weighted: bool | None
    ) -> None:
        self.tables = tables
        self.modes = modes
        self._is_weighted = is_weighted

    def read(self, given: Jagged | Mapping[str, Any]) -> tuple[Features, list[str]]:
        """The input as `Features`, and their names."""
        if isinstance(given, Mapping):
            self._check_all_in(given)
            return self._read_mapping(given), list(self.tables)
        if not all(hasattr(given, method) for method in ("keys", "values", "lengths")):
            raise InvalidArgumentError(
                f"a collection takes a dict by feature or a KeyedJaggedTensor, "
                f"not a {type(given).__name__}"
            )
        names = list(given.keys())
        if len(set(names)) != len(names):
            raise InvalidArgumentError("the input names a feature twice")
        self._check_all_in(set(names))
        return self._read_jagged(given, names), names

    def _check_all_in(self, names: Mapping[str, Any] | set[str]) -> None:
        missing = [name for name in self.tables if name not in names]
        if missing:
            raise InvalidArgumentError(f"the input lacks the features {missing[:20]}")

    def _weights(self, weights: torch.Tensor | None) -> torch.Tensor | None:
        if self._is_weighted and weights is None:
            raise InvalidArgumentError("the collection is weighted, but its input has no weights")
        return None if self._is_weighted is False else weights

    def _read_jagged(self, given: Jagged, names: list[str]) -> Features:
        keys = integer_tensor(given.values(), "keys").reshape(-1)
        lengths = integer_tensor(given.lengths(), "lengths")
        is_uneven = getattr(given, "variable_stride_per_key", bool)()
        if is_uneven or lengths.numel() % len(names) != 0:
            raise InvalidArgumentError(
                f"all {len(names)} features must have the same number of bags, but there are "
                f"{lengths.numel()} lengths{' with a variable stride' if is_uneven else ''}"
            )
        bags = lengths.numel() // len(names)
        lengths = lengths.reshape(len(names), bags)
        # TorchRec keeps these on the host, which spares a wait for the GPU.
        counts = (
            given.length_per_key() if hasattr(given, "length_per_key") else lengths.sum(1).tolist()
        )
        if min(counts) < 0 or sum(counts) != len(keys):
            raise InvalidArgumentError(
                "lengths must not be negative, and must add up to the "
                f"{counted(len(keys), 'key')}; they add up to {sum(counts)}"
            )
        weights = self._weights(getattr(given, "weights_or_none", lambda: None)())
        if weights is not None and weights.numel() != len(keys):
            raise InvalidArgumentError(
                f"got {counted(len(keys), 'key')}, but {counted(weights.numel(), 'weight')}"
            )
        if weights is not None:
            self._check_only_sums_are_weighted(names, weights.reshape(-1), list(counts))
        return Features(
            tables=[self.tables.get(name) for name in names],
            modes=[self.modes.get(name, "none") for name in names],
            keys=keys,
            key_counts=list(counts),
            offsets=lengths.cumsum(1).sub_(lengths).reshape(-1),
            bag_counts=[bags] * len(names),
            weights=None if weights is None else weights.reshape(-1),
        )

    def _check_only_sums_are_weighted(
        self, names: list[str], weights: torch.Tensor, counts: list[int]
    ) -> None:
        for index, name in enumerate(names):
            mode = self.modes.get(name)
            if mode in ("mean", "max") and (weights.split_with_sizes(counts)[index] != 1).any():
                raise InvalidArgumentError(
                    f'feature {name!r}: weights other than 1 need mode "sum", but it is "{mode}"'
                )

    def _read_mapping(self, given: Mapping[str, Any]) -> Features:
        parts = [self._read_one(name, given[name]) for name in self.tables]
        device = parts[0].keys.device
        pooled = [part.offsets.to(device) for part in parts if part.offsets is not None]
        weights = None
        if any(part.weights is not None for part in parts):
            weights = torch.cat(
                [
                    torch.ones(len(part.keys), device=device)
                    if part.weights is None
                    else part.weights.to(device, torch.float32)
                    for part in parts
                ]
            )
        return Features(
            tables=list(self.tables.values()),
            modes=[self.modes[name] for name in self.tables],
            keys=torch.cat([part.keys.to(device) for part in parts]),
            key_counts=[len(part.keys) for part in parts],
            offsets=torch.cat(pooled) if pooled else None,
            bag_counts=[part.bag_counts[0] for part in parts],
            weights=weights,
        )

    def _read_one(self, name: str, value: Any) -> Features:
        try:
            keys, offsets, weights = _arguments_in(value)
            keys = integer_tensor(keys, "keys")
            if self.modes[name] == "none":
                return Features.unpooled(self.tables[name], keys)
            if offsets is None and keys.dim() == 1:
                offsets = torch.arange(len(keys), device=keys.device)
            if weights is not None or self.modes[name] == "sum":
                weights = self._weights(weights)
            return bags_of(self.tables[name], self.modes[name], keys, offsets, weights)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"feature {name!r}: {error}") from None


def _arguments_in(value: Any) -> tuple[Any, Any, Any]:
    """A feature's keys, offsets and weights. A DataLoader turns a tuple of them into a list."""
    if isinstance(value, list) and value and getattr(value[0], "ndim", 0) > 0:
        value = tuple(value)
    if not isinstance(value, tuple):
        return value, None, None
    if not 1 <= len(value) <= 3:
        raise InvalidArgumentError(
            f"a tuple, or a list of tensors, is (keys, offsets, weights), but this has "
            f"{len(value)} items: for a bag in each row, give one 2-D tensor"
        )
    keys, offsets, weights = (*value, None, None)[:3]
    return keys, offsets, weights
