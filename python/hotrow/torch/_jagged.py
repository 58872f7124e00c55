"""The input of a collection: many features' bags for one batch."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from hotrow._arrays import ArrayLike, tensor_reader
from hotrow._errors import InvalidArgumentError
from hotrow._wording import counted
from hotrow.torch._features import Features, bags_of, flat, index_tensor
from hotrow.torch._stamp import Stamp
from hotrow.torch._tensors import INDEX_DTYPES, is_capturing, refuse_capture, stream_of

_NO_KEYS = torch.empty(0, dtype=torch.int64, device="cpu")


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
        length_per_key: The number of keys in each feature. For `lengths` on a GPU, it spares a
            wait. `to` works it out as they leave the host.
    """

    def __init__(
        self,
        keys: Sequence[str],
        values: ArrayLike,
        lengths: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        length_per_key: Sequence[int] | None = None,
    ) -> None:
        self._keys = list(keys)
        self._values = index_tensor(values, "keys")
        self._lengths = index_tensor(lengths, "lengths")
        self._weights = None if weights is None else torch.as_tensor(weights)
        self._counts = None if length_per_key is None else [int(n) for n in length_per_key]
        self._counted_at = None if length_per_key is None else _version_of(self._lengths)

    def keys(self) -> list[str]:
        """The features' names."""
        return self._keys

    def values(self) -> torch.Tensor:
        """The keys of all bags."""
        return self._values

    def lengths(self) -> torch.Tensor:
        """The size of each bag."""
        return self._lengths

    def length_per_key(self) -> list[int]:
        """The number of keys in each feature."""
        if self._counts is not None and self._counted_at == _version_of(self._lengths):
            return self._counts
        return _counts_of(self._lengths, len(self._keys))

    def weights_or_none(self) -> torch.Tensor | None:
        """A factor for each key, if any."""
        return self._weights

    def to(self, device: torch.device | str, non_blocking: bool = False) -> KeyedJagged:
        """The same on `device`."""
        tensors = (self._values, self._weights)
        values, weights = (
            t if t is None else t.to(device, non_blocking=non_blocking) for t in tensors
        )
        with torch.inference_mode(False):  # Or a change of the copy would go unseen.
            lengths = self._lengths.to(device, non_blocking=non_blocking)
        counts = None
        if self._lengths.is_cpu and torch.device(device).type != "cpu":
            with contextlib.suppress(InvalidArgumentError):  # A collection will say so.
                counts = self.length_per_key()
        elif self._counted_at == _version_of(self._lengths):
            counts = self._counts
        return KeyedJagged(self._keys, values, lengths, weights, length_per_key=counts)


def _version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _check_even(lengths: torch.Tensor, features: int, has_variable_stride: bool = False) -> None:
    if has_variable_stride or features == 0 or lengths.numel() % features != 0:
        raise InvalidArgumentError(
            f"all {features} features must have the same number of bags, but there are "
            f"{lengths.numel()} lengths{' with a variable stride' if has_variable_stride else ''}"
        )


def _counts_of(lengths: torch.Tensor, features: int) -> list[int]:
    """It waits for their GPU."""
    _check_even(lengths, features)
    counts: list[int] = lengths.reshape(features, lengths.numel() // features).sum(1).tolist()
    return counts


class _Named(NamedTuple):
    """What follows from the names of a jagged input's features."""

    given: tuple[str, ...]
    tables: tuple[str | None, ...]
    modes: tuple[str, ...]
    known: tuple[str, ...]


class _Shaped:
    """What follows from the shapes of a dict's tensors, if each is only keys."""

    def __init__(self, form: object, features: Features, values: list[torch.Tensor]) -> None:
        self.form = form
        self.features = features.of_tensors(_NO_KEYS, features.offsets)
        self._keys = len(features.keys)
        self._are_flat = all(each.dim() == 1 for each in values)

    def joined(self, values: list[torch.Tensor]) -> torch.Tensor:
        """Their keys, end to end. If they lie so already, as the rows of a matrix do, no copy."""
        if tensor_reader().adjoin(values):
            with contextlib.suppress(RuntimeError):  # Neighbours may be of different allocations.
                return values[0].as_strided((self._keys,), (1,))
        return torch.cat(values if self._are_flat else [each.reshape(-1) for each in values])


class Layout:
    """A collection's features: the table and the pooling of each, by name."""

    def __init__(
        self, tables: dict[str, str], modes: dict[str, str], is_weighted: bool | None
    ) -> None:
        self.tables = tables
        self.modes = modes
        self.names = tuple(tables)
        self._is_weighted = is_weighted
        # A loop's inputs are mostly like the last.
        self._named: _Named | None = None
        self._shaped: _Shaped | None = None

    def read(self, given: Jagged | Mapping[str, Any]) -> Features:
        """The input as `Features`."""
        if type(given) is dict or isinstance(given, Mapping):
            if not given.keys() >= self.tables.keys():
                self._check_all_in(given)
            return self._read_mapping([*map(given.__getitem__, self.names)])
        if not _is_jagged(given):
            raise InvalidArgumentError(
                f"a collection takes a dict by feature or a KeyedJaggedTensor, "
                f"not a {type(given).__name__}"
            )
        return self._read_jagged(given, self._with_names(tuple(given.keys())))

    def stamp(self, given: Jagged | Mapping[str, Any]) -> Stamp | None:
        """Of the input, which may be wrong."""
        if type(given) is dict or isinstance(given, Mapping):
            values = [*map(given.get, self.names)]
            if (stamp := Stamp.of(None, values)) or {tuple, list}.isdisjoint(map(type, values)):
                return stamp
            lists: list[Any] = [each if type(each) in (tuple, list) else [each] for each in values]
            return Stamp.of([len(each) for each in lists], [t for each in lists for t in each])
        if not _is_jagged(given):
            return None
        return Stamp.of(tuple(given.keys()), (given.values(), given.lengths(), _weights_in(given)))

    def _with_names(self, names: tuple[str, ...]) -> _Named:
        if (named := self._named) is None or named.given != names:
            if len(set(names)) != len(names):
                raise InvalidArgumentError("the input names a feature twice")
            self._check_all_in(set(names))
            named = self._named = _Named(
                names,
                tuple(self.tables.get(name) for name in names),
                tuple(self.modes.get(name, "none") for name in names),
                tuple(name for name in names if name in self.tables),
            )
        return named

    def _check_all_in(self, names: Mapping[str, Any] | set[str]) -> None:
        missing = [name for name in self.tables if name not in names]
        if missing:
            raise InvalidArgumentError(f"the input lacks the features {missing[:20]}")

    def _weights(self, weights: torch.Tensor | None) -> torch.Tensor | None:
        if self._is_weighted and weights is None:
            raise InvalidArgumentError("the collection is weighted, but its input has no weights")
        return None if self._is_weighted is False else weights

    def _read_jagged(self, given: Jagged, named: _Named) -> Features:
        names = named.given
        keys = flat(index_tensor(given.values(), "keys"))
        refuse_capture(keys.device, "a jagged batch is divided on the host", "give a dict")
        lengths = index_tensor(given.lengths(), "lengths")
        _check_even(lengths, len(names), getattr(given, "variable_stride_per_key", bool)())
        bags = lengths.numel() // len(names)
        # TorchRec keeps these on the host, which spares a wait for the GPU.
        knows_counts = hasattr(given, "length_per_key")
        counts = list(given.length_per_key() if knows_counts else _counts_of(lengths, len(names)))  # type: ignore[attr-defined]
        if len(counts) != len(names):
            raise InvalidArgumentError(
                f"got {counted(len(names), 'feature')}, but length_per_key has {len(counts)}"
            )
        if min(counts) < 0 or sum(counts) != keys.numel():
            raise InvalidArgumentError(
                "lengths must not be negative, and must add up to the "
                f"{counted(len(keys), 'key')}; they add up to {sum(counts)}"
            )
        weights = self._weights(_weights_in(given))
        if weights is not None and weights.numel() != len(keys):
            raise InvalidArgumentError(
                f"got {counted(len(keys), 'key')}, but {counted(weights.numel(), 'weight')}"
            )
        if weights is not None:
            weights = flat(weights)
            self._check_only_sums_are_weighted(names, weights, counts)
        layout = (named.tables, named.modes, keys, counts, flat(lengths), [bags] * len(names))
        return Features(*layout, weights, named.known, are_lengths=True)

    def _check_only_sums_are_weighted(
        self, names: Sequence[str], weights: torch.Tensor, counts: list[int]
    ) -> None:
        for index, name in enumerate(names):
            mode = self.modes.get(name)
            if mode in ("mean", "max") and (weights.split_with_sizes(counts)[index] != 1).any():
                raise InvalidArgumentError(
                    f'feature {name!r}: weights other than 1 need mode "sum", but it is "{mode}"'
                )

    def _read_mapping(self, values: list[Any]) -> Features:
        """If each is only a tensor of keys, all else follows from their shapes."""
        # A graph must own the offsets that it reads, and fills them only when it is replayed.
        if (forms := tensor_reader().forms(values)) is None or is_capturing(values[0].device):
            return self._read_each(values)
        # Another stream could use the offsets before they are filled, or after they are freed.
        form = (forms, stream_of(values[0]), torch.is_inference_mode_enabled())
        if (shaped := self._shaped) is not None and shaped.form == form:
            return shaped.features.of_tensors(shaped.joined(values), shaped.features.offsets)
        features = self._read_each(values)
        kinds = {(each.dtype, each.device) for each in values}
        is_plain = type(features.keys) is torch.Tensor
        if len(kinds) == 1 and values[0].dtype in INDEX_DTYPES and is_plain:
            self._shaped = _Shaped(form, features, values)
        return features

    def _read_each(self, values: list[Any]) -> Features:
        parts = [self._read_one(*pair) for pair in zip(self.names, values, strict=True)]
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
            tables=tuple(self.tables.values()),
            modes=tuple(self.modes[name] for name in self.names),
            keys=torch.cat([part.keys.to(device) for part in parts]),
            key_counts=[len(part.keys) for part in parts],
            offsets=torch.cat(pooled) if pooled else None,
            bag_counts=[part.bag_counts[0] for part in parts],
            weights=weights,
            names=self.names,
        )

    def _read_one(self, name: str, value: Any) -> Features:
        try:
            keys, offsets, weights = _arguments_in(value)
            keys = index_tensor(keys, "keys")
            if self.modes[name] == "none":
                return Features.unpooled(self.tables[name], keys)
            if offsets is None and keys.dim() == 1:
                offsets = torch.arange(len(keys), device=keys.device)
            if weights is not None or self.modes[name] == "sum":
                weights = self._weights(weights)
            return bags_of(self.tables[name], self.modes[name], keys, offsets, weights)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"feature {name!r}: {error}") from None


def _is_jagged(given: object) -> bool:
    return hasattr(given, "keys") and hasattr(given, "values") and hasattr(given, "lengths")


def _weights_in(given: Any) -> Any:
    return given.weights_or_none() if hasattr(given, "weights_or_none") else None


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
