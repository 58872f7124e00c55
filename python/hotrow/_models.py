"""Versions of a model: publishing them, and following them in a worker."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hotrow import _native
from hotrow._cache import Cache
from hotrow._errors import InvalidArgumentError
from hotrow._settings import Metadata, metadata_texts, table_name
from hotrow._table import Table

_VERSION_FIELDS = {"number", "published", "tables", "metadata"}


class ServedModel:
    """One version of a model, with a cache that only ever gives that version's rows.

    Let go of it, and of its cache, after a switch: the next version needs their memory.

    Attributes:
        version: Its `number`, when it was `published`, its `tables` by role, and its `metadata`.
        tables: Each role's table, with its spec.
        cache: It knows the tables by their roles.
    """

    def __init__(self, native: _native.ServedModel) -> None:
        self._native = native
        self.version = native.version
        self.tables = native.tables
        self.cache = Cache(native.cache(), {role: t["dim"] for role, t in self.tables.items()})

    def __repr__(self) -> str:
        return f"<hotrow.ServedModel, version {self.version['number']}>"


class ModelCache:
    """A worker's caches for one model, from `Store.model_cache`. It is thread-safe.

    In the background it learns of a publish or a rollback, and warms that version with the keys in
    use. The application then says when to switch.
    """

    def __init__(self, native: _native.ModelCache) -> None:
        self._native = native

    def current(self) -> ServedModel:
        """The version last switched to. Make all of a request's lookups in one of these."""
        return ServedModel(self._native.current())

    def await_next(self, *, timeout: float | None = None) -> dict[str, Any]:
        """Returns another version once it is live and warm, or raises DeadlineExceededError."""
        return self._native.await_next(timeout)

    def switch(self, version: Mapping[str, Any]) -> ServedModel:
        """Makes what `await_next` gave the current version, at once.

        It raises AbortedError if the worker has heard of a later publish or rollback.
        """
        if not isinstance(version, Mapping) or not version.keys() >= _VERSION_FIELDS:
            raise InvalidArgumentError(f"version is {version!r:.60}, but must come from await_next")
        return ServedModel(self._native.switch(dict(version)))

    def status(self) -> dict[str, Any]:
        """The `current` and `live` numbers, the `next` version once warm, and any `problem`."""
        return self._native.status()


class StoreModels:
    """A `Store`'s calls for models."""

    _native: _native.Store

    def publish_model(
        self,
        name: str,
        tables: Mapping[str, str | Table],
        *,
        metadata: Metadata | None = None,
        keep: int = 3,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Makes a group of tables the model's live version, in one step. Returns the `model`.

        Args:
            name: The model's.
            tables: By their roles, which are the names that workers look up.
            metadata: Your own, such as where the dense weights are.
            keep: Versions, with this one. Their tables cannot be dropped.
            timeout: In seconds.
        """
        by_role = (
            {role: table_name(table) for role, table in tables.items()}
            if isinstance(tables, Mapping)
            else tables
        )
        return self._native.publish_model(name, by_role, metadata_texts(metadata), keep, timeout)

    def rollback_model(
        self, name: str, *, to: int | None = None, timeout: float | None = None
    ) -> dict[str, Any]:
        """Makes the version before the live one live, or the one numbered `to`."""
        return self._native.rollback_model(name, to, timeout)

    def drop_model(self, name: str, *, timeout: float | None = None) -> None:
        """Forgets a model. Its tables stay."""
        self._native.drop_model(name, timeout)

    def model(self, name: str, *, timeout: float | None = None) -> dict[str, Any]:
        """Returns its `name`, its `versions`, the oldest first, and the `live` one's number."""
        return self._native.model(name, timeout)

    def models(self, *, timeout: float | None = None) -> list[dict[str, Any]]:
        """Returns all models, sorted by name."""
        return self._native.models(timeout)

    def model_cache(
        self,
        name: str,
        size: int | str = "256MiB",
        *,
        device: object = "auto",
        max_staleness: float = 1.0,
        outage_staleness: float | None = None,
        poll_interval: float = 0.5,
    ) -> ModelCache:
        """Makes the caches of a worker that serves the model, starting with the live version.

        Two versions get half of `size` each, and the store is asked for the live one every
        `poll_interval` seconds. The rest is as for `cache`.
        """
        options = {
            "size": size,
            "device": str(device),
            "max_staleness": max_staleness,
            "outage_staleness": outage_staleness,
            "poll_interval": poll_interval,
        }
        return ModelCache(self._native.model_cache(name, options))
