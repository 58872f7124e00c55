"""One embedding table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import numpy as np
import numpy.typing as npt

from hotrow import _native
from hotrow._arrays import HOST, ArrayLike, Floats, Keys, check_shape

if TYPE_CHECKING:
    from hotrow._cache import Cache
    from hotrow._store import Store
    from hotrow._transfer import TableLoader

_Out = TypeVar("_Out")


def assigned(
    table: Table | TableLoader, keys: ArrayLike, rows: ArrayLike, state: ArrayLike | None
) -> tuple[_native.Array, _native.Array, _native.Array | None]:
    """The arrays of an assignment, converted and checked against the table."""
    written = HOST.integers(keys)
    values = HOST.floats(rows, "rows")
    check_shape(values, "rows", written.shape, table.dim, f'table "{table.name}" has dim')
    if state is None:
        return written, values, None
    states = HOST.floats(state, "state")
    owner = f'table "{table.name}" has state_dim'
    check_shape(states, "state", written.shape, table.state_dim, owner)
    return written, values, states


class Table:
    """One embedding table of a `Store`. It is thread-safe.

    Keys are any integer array, tensor or list, of any shape. Rows and gradients have that shape
    and one more axis of `dim`. Each row is read and written atomically; a call as a whole is not.
    A write with a NaN or an infinity is refused before anything is applied. Every `timeout` is in
    seconds, and None is the store's.

    Attributes:
        store: The store that it is in.
        name: Its name there.
        dim: The values of a row.
        state_dim: The floats of a row's optimizer state.
        info: Its name, generation and spec, as of this handle's making or its last `alter`.
    """

    def __init__(self, store: Store, native: _native.Table) -> None:
        self._native = native
        self.store = store
        self.info: dict[str, Any] = native.info
        self.name: str = self.info["name"]
        self.dim: int = self.info["dim"]
        self.state_dim = native.state_dim
        self._has_dim = f'table "{self.name}" has dim'

    def __repr__(self) -> str:
        return f"<hotrow.Table {self.name!r}, dim {self.dim}, optimizer {self.info['optimizer']}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.store).table, (self.store, self.name)

    @overload
    def lookup(
        self,
        keys: ArrayLike,
        *,
        out: None = None,
        state: Literal[False] = False,
        timeout: float | None = None,
    ) -> Floats: ...

    @overload
    def lookup(
        self,
        keys: ArrayLike,
        *,
        out: _Out,
        state: Literal[False] = False,
        timeout: float | None = None,
    ) -> _Out: ...

    @overload
    def lookup(
        self,
        keys: ArrayLike,
        *,
        out: ArrayLike = None,
        state: Literal[True],
        timeout: float | None = None,
    ) -> tuple[Floats, Floats]: ...

    def lookup(
        self,
        keys: ArrayLike,
        *,
        out: ArrayLike = None,
        state: bool = False,
        timeout: float | None = None,
    ) -> Any:
        """Returns the rows as float32. An unknown key gives its initial row, and is not stored.

        Args:
            keys: Of any shape.
            out: A contiguous float32 array or tensor in host memory, to fill and return.
            state: Whether to return a pair: the rows, and their optimizer state.
            timeout: In seconds.
        """
        wanted = HOST.integers(keys)
        if out is None:
            out = np.empty((*wanted.shape, self.dim), np.float32)
            rows = HOST.output(out)
        else:
            rows = HOST.output(out)
            check_shape(rows, "out", wanted.shape, self.dim, self._has_dim)
        if not state:
            self._native.lookup(wanted, rows, None, timeout)
            return out
        states = np.empty((*wanted.shape, self.state_dim), np.float32)
        self._native.lookup(wanted, rows, HOST.output(states), timeout)
        return out, states

    def contains(self, keys: ArrayLike, *, timeout: float | None = None) -> npt.NDArray[np.bool_]:
        """Returns for each key whether its row is stored."""
        wanted = HOST.integers(keys)
        return self._native.contains(wanted, timeout).reshape(wanted.shape)

    def assign(
        self,
        keys: ArrayLike,
        rows: ArrayLike,
        *,
        state: ArrayLike | None = None,
        timeout: float | None = None,
    ) -> None:
        """Sets the rows, and their optimizer state if given. Of duplicate keys the last wins."""
        self._native.assign(*assigned(self, keys, rows, state), timeout)
        self.store._note_write(self.name)

    def push(
        self,
        keys: ArrayLike,
        grads: ArrayLike,
        *,
        lr: float | None = None,
        timeout: float | None = None,
    ) -> None:
        """Sums the gradients of duplicate keys, and takes one optimizer step on each row.

        `lr` replaces the table's learning rate for this push.
        """
        written = HOST.integers(keys)
        values = HOST.floats(grads, "gradients")
        check_shape(values, "grads", written.shape, self.dim, self._has_dim)
        self._native.push(written, values, lr, timeout)
        self.store._note_write(self.name)

    def erase(self, keys: ArrayLike, *, timeout: float | None = None) -> None:
        """Removes the rows with their state. Unknown keys are ignored."""
        self._native.erase(HOST.integers(keys), timeout)
        self.store._note_write(self.name)

    def count(self, *, timeout: float | None = None) -> int:
        """The exact number of rows. It reads the whole table; `Store.status` has an estimate."""
        return self._native.count(timeout)

    @overload
    def scan(
        self, *, state: Literal[False] = False, timeout: float | None = None
    ) -> Iterator[tuple[Keys, Floats]]: ...

    @overload
    def scan(
        self, *, state: Literal[True], timeout: float | None = None
    ) -> Iterator[tuple[Keys, Floats, Floats]]: ...

    def scan(self, *, state: bool = False, timeout: float | None = None) -> Iterator[Any]:
        """Yields batches of int64 keys and their rows, and with `state` their optimizer state.

        They come in no useful order. A row that exists throughout comes exactly once, whatever is
        written meanwhile. The time-out is for each batch.
        """
        cursor = _native.ScanCursor()
        while (batch := self._native.scan_next(cursor, bool(state), timeout)) is not None:
            yield batch if state else batch[:2]

    def alter(
        self, *, lr: float | None = None, ttl: float | None = None, timeout: float | None = None
    ) -> None:
        """Changes the learning rate, or the seconds after which rows expire (0: never)."""
        self._check_exists(timeout)
        self.info = self.store.alter_table(self.name, lr=lr, ttl=ttl, timeout=timeout)

    def cache(
        self,
        size: int | str = "256MiB",
        *,
        device: object = "auto",
        max_staleness: float = 1.0,
        outage_staleness: float | None = None,
    ) -> Cache:
        """Makes a cache of this table alone. The arguments are those of `Store.cache`."""
        self._check_exists(None)
        return self.store.cache(
            [self.name],
            size,
            device=device,
            max_staleness=max_staleness,
            outage_staleness=outage_staleness,
        )

    def _check_exists(self, timeout: float | None) -> None:
        """Fails if the table was dropped, before a call by name would find its successor."""
        self.contains(np.empty(0, np.int64), timeout=timeout)
