"""A worker's cache, for serving."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from hotrow import _native
from hotrow._arrays import ArrayLike, Place, deliver
from hotrow._errors import InvalidArgumentError
from hotrow._inputs import Inputs, in_order_of, inputs_of
from hotrow._paths import path_text

Unknown: TypeAlias = Literal["initial", "zeros"]
Misses: TypeAlias = Literal["fetch", "fetch_or_mask", "async"]


class Cache:
    """The most used rows of some tables, in GPU or host memory. It is thread-safe.

    It reads through to the store, follows other clients' writes within `max_staleness`, and shows
    at once what was written through the same `Store`. `Table.cache` and `Store.cache` make one.

    Attributes:
        device: "cpu" or "cuda:N".
    """

    def __init__(self, native: _native.Cache, dims: dict[str, int]) -> None:
        self._native = native
        self._dims = dims
        self.device: str = native.stats()["device"]

    def __repr__(self) -> str:
        return f"<hotrow.Cache of {list(self._dims)} on {self.device}>"

    def lookup(
        self,
        keys: ArrayLike,
        *,
        out: ArrayLike | None = None,
        found: bool = False,
        unknown: Unknown = "initial",
        misses: Misses = "fetch",
        timeout: float | None = None,
        stream: int | None = None,
    ) -> Any:
        """Returns the float32 rows of `keys`, with one request to each node for all misses.

        Rows are a NumPy array, or for a CUDA tensor of keys a tensor on its GPU, which is complete
        in the order of torch's current stream.

        Args:
            keys: Keys of any shape, or `Bags`, or a dict of those by table, which gives a dict.
            out: The array, or dict of them, to fill and return. It may be float16 or bfloat16, and
                may be some of the columns of a matrix.
            found: Whether to return a pair: the rows, and for each key whether its row is stored.
            unknown: What a key that the store does not have gives.
            misses: What becomes of a key that is not cached. "fetch_or_mask" gives zeros if the
                store does not answer in time, and "async" at once while it is fetched.
            timeout: In seconds. None: the store's.
            stream: The cudaStream_t to work on, for GPU arrays that are not torch's.
        """
        if isinstance(keys, Mapping):
            rows, flags = self._lookup(keys, out, found, unknown, misses, timeout, stream)
            by_table = dict(zip(keys, rows, strict=True))
            return (by_table, dict(zip(keys, flags, strict=True))) if found else by_table
        if len(self._dims) != 1:
            raise InvalidArgumentError(
                f"this cache has {len(self._dims)} tables, so give it a dict of keys by table"
            )
        pairs = [(next(iter(self._dims)), keys)]
        outs = None if out is None else [out]
        rows, flags = self._lookup(pairs, outs, found, unknown, misses, timeout, stream)
        return (rows[0], flags[0]) if found else rows[0]

    def lookup_many(
        self,
        inputs: Inputs,
        *,
        out: list[ArrayLike] | None = None,
        found: bool = False,
        unknown: Unknown = "initial",
        misses: Misses = "fetch",
        timeout: float | None = None,
        stream: int | None = None,
    ) -> Any:
        """As `lookup`, for a list of (table, keys) that may name a table twice. Gives lists."""
        rows, flags = self._lookup(inputs, out, found, unknown, misses, timeout, stream)
        return (rows, flags) if found else rows

    def save_hot_keys(self, path: str | os.PathLike[str]) -> int:
        """Writes the keys held now to a file, for `preload`. Returns how many."""
        return self._native.save_hot_keys(path_text(path, "path"))

    def preload(self, path: str | os.PathLike[str], *, timeout: float | None = None) -> int:
        """Fetches such a file's keys, the most used first, while they fit. Returns how many."""
        return self._native.preload(path_text(path, "path"), timeout)

    def stats(self) -> dict[str, Any]:
        """Counts since the cache was made: `hits`, `misses`, `stale`, `masked`, `rows` and more."""
        return self._native.stats()

    def _lookup(
        self,
        given: Inputs,
        out: ArrayLike | None,
        found: bool,
        unknown: Unknown,
        misses: Misses,
        timeout: float | None,
        stream: int | None,
    ) -> tuple[list[ArrayLike], list[ArrayLike]]:
        with Place(self.device, stream) as place:
            inputs = inputs_of(given, self._dims, place)
            if out is None:
                rows = [each.new_rows(place) for each in inputs]
                targets = [place.output(array) for array in rows]
            else:
                rows = in_order_of(out, inputs, "out")
                targets = [
                    each.checked(place.output(a), "out")
                    for each, a in zip(inputs, rows, strict=True)
                ]
            flagged = inputs if found else []
            flags = [place.empty(each.feature[2].shape, "bool", each.keys) for each in flagged]
            features = [each.feature for each in inputs]
            marks = [place.output(array) for array in flags]
            self._native.lookup(features, targets, marks, unknown, misses, timeout, place.stream)
        if out is None:
            rows = [deliver(array, each.keys) for each, array in zip(inputs, rows, strict=True)]
        return rows, [deliver(a, each.keys) for each, a in zip(flagged, flags, strict=True)]
