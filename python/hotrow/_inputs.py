"""What caches and trainers look up: keys, or bags of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from hotrow._arrays import ArrayLike, Place, Shape, check_shape
from hotrow._errors import InvalidArgumentError
from hotrow._native import Array
from hotrow._wording import counted

#: A table's name, a pooling, the keys, offsets and weights, and whether the offsets are lengths.
NativeFeature: TypeAlias = tuple[str, str, Array, Array | None, Array | None, bool]
#: The same for features end to end, with their counts after the keys and after the offsets.
JoinedFeatures: TypeAlias = tuple[
    tuple[str | None, ...],
    tuple[str, ...],
    Array,
    list[int],
    Array | None,
    list[int],
    Array | None,
    bool,
]
#: Keys or `Bags` by table, or pairs of a table and those, which may name a table many times.
Inputs: TypeAlias = Mapping[str, ArrayLike] | Iterable[tuple[str, ArrayLike]]


@dataclass(frozen=True, eq=False)
class Bags:
    """Keys whose rows are pooled, bag by bag. An empty bag gives zeros.

    Attributes:
        keys: The keys of all bags, one after the other.
        offsets: Where each bag starts, from 0. The last one has the rest of the keys.
        mode: How a bag's rows are combined.
        weights: With "sum", a factor for each key.
        lengths: In place of `offsets`, the number of keys in each bag.
    """

    keys: ArrayLike
    offsets: ArrayLike | None = None
    mode: Literal["sum", "mean"] = "sum"
    weights: ArrayLike | None = None
    lengths: ArrayLike | None = field(default=None, kw_only=True)


class Input:
    """One table's keys or bags, ready for the library, and the shape of their rows."""

    __slots__ = ("dim", "feature", "keys", "leading")

    def __init__(self, table: str, value: ArrayLike, dims: Mapping[str, int], place: Place) -> None:
        if not isinstance(table, str) or table not in dims:
            raise InvalidArgumentError(f"{table!r} is not one of the tables {sorted(dims)[:20]}")
        self.dim = dims[table]
        self.keys = value.keys if isinstance(value, Bags) else value
        keys = place.indices(self.keys)
        self.feature: NativeFeature = (table, "none", keys, None, None, False)
        self.leading: Shape = keys.shape
        if isinstance(value, Bags):
            are_lengths = value.offsets is None
            if are_lengths == (value.lengths is None):
                raise InvalidArgumentError("give Bags either offsets or lengths")
            name = "lengths" if are_lengths else "offsets"
            offsets = place.indices(getattr(value, name), name)
            if len(offsets.shape) != 1:
                raise InvalidArgumentError(f"{name} must be 1-D, but have shape {offsets.shape}")
            weights = None if value.weights is None else place.floats(value.weights, "weights")
            if weights is not None and weights.size != keys.size:
                raise InvalidArgumentError(
                    f"got {counted(keys.size, 'key')}, but {counted(weights.size, 'weight')}"
                )
            self.feature = (table, value.mode, keys, offsets, weights, are_lengths)
            self.leading = offsets.shape

    def new_rows(self, place: Place) -> ArrayLike:
        """Room for its rows."""
        return place.empty((*self.leading, self.dim), "float32", self.keys)

    def checked(self, array: Array, name: str) -> Array:
        """`array`, if it has the shape of its rows."""
        check_shape(array, name, self.leading, self.dim, f'table "{self.feature[0]}" has dim')
        return array


def inputs_of(inputs: Inputs, dims: Mapping[str, int], place: Place) -> list[Input]:
    """Each of `inputs`, in order."""
    pairs = inputs.items() if isinstance(inputs, Mapping) else inputs
    listed = list(pairs) if isinstance(pairs, Iterable) else [pairs]
    if not all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in listed):
        raise InvalidArgumentError("give a dict of keys by table, or a list of (table, keys)")
    return [Input(table, value, dims, place) for table, value in listed]


def in_order_of(arrays: ArrayLike, inputs: list[Input], name: str) -> list[ArrayLike]:
    """One array for each of `inputs`, from a dict by table or a list."""
    tables = [each.feature[0] for each in inputs]
    if isinstance(arrays, Mapping) and len(arrays) == len(tables) and set(arrays) == set(tables):
        return [arrays[table] for table in tables]
    if isinstance(arrays, (list, tuple)) and len(arrays) == len(tables):
        return list(arrays)
    raise InvalidArgumentError(
        f"{name} must be a dict or a list with an array for each of {tables}"
    )
