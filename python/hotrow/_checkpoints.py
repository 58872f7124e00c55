"""Named copies of tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from hotrow import _native
from hotrow._errors import InvalidArgumentError
from hotrow._progress import Progress, reporter
from hotrow._settings import Metadata, Tables, listed_tables, metadata_texts, table_name


def _chosen(tables: Tables | None) -> list[str]:
    if tables is None:
        return []
    names = [table_name(table) for table in listed_tables(tables)]
    if not names:  # The library would take that for all.
        raise InvalidArgumentError("tables is empty: name some, or give None for all")
    return names


class Saves:
    """The calls that a store and a trainer have in common."""

    _native: _native.Store | _native.Trainer
    _on_write: Callable[[str], None] | None = None  # Hears of each table whose rows a call has set.

    def checkpoint(
        self,
        name: str,
        *,
        tables: Tables | None = None,
        metadata: Metadata | None = None,
        keep: int = 0,
        keep_prefix: str = "",
        paused_jobs: str | Iterable[str] = (),
        progress: Progress | bool | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Saves tables, with their specs and optimizer state, while they are in use.

        Args:
            name: As that of a table. One that is taken is refused.
            tables: None: all.
            metadata: Your own, such as the step.
            keep: Then all but the newest so many of this store's own checkpoints of the same
                tables, or of the whole store, are deleted. One that is not exact never displaces
                one that is. 0: none is deleted.
            keep_prefix: Limits `keep` to names that begin so.
            paused_jobs: Running jobs that have flushed, and take no step until this returns. Their
                tables count as exact.
            progress: True for a bar, or a function that gets the `fraction` and `rows` so far. An
                exception that it raises ends the call, with nothing changed.
            timeout: Seconds for each step of the call, not for the whole.

        Returns:
            Its `name`, when it was `created`, its `tables` with their specs and `rows`, its
            `metadata`, its `bytes`, and the `written_bytes` that it shares with no earlier one.
            It is `exact` unless a table has an `unfinished_job`: one that was running or had died,
            and so may have left rows of different steps. `models` names those that it holds, and
            `deleted` the checkpoints that `keep` has deleted.
        """
        options = {"tables": _chosen(tables), "metadata": metadata_texts(metadata)}
        options |= {"keep": keep, "keep_prefix": keep_prefix, "timeout": timeout}
        options["paused_jobs"] = [paused_jobs] if isinstance(paused_jobs, str) else [*paused_jobs]
        with reporter(progress, "saving") as report:
            return self._native.checkpoint(name, {**options, "progress": report})

    def restore(
        self,
        name: str,
        *,
        tables: Tables | None = None,
        prefix: str = "",
        force: bool = False,
        progress: Progress | bool | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Creates or replaces a checkpoint's tables, all at once. Handles and caches follow.

        Args:
            name: The checkpoint's.
            tables: As the checkpoint names them. None: all, and its models that the store lacks.
            prefix: For the names that they are restored under. Such copies have no `ttl`, unless a
                trainer makes them, and bring no models.
            force: Whether to replace a table that a model uses, or that a job has leased. That job
                then fails.
            progress: As for `checkpoint`.
            timeout: Likewise.

        Returns:
            What `checkpoint` did, with the tables as they now are and the models that came back.
        """
        options = {"tables": _chosen(tables), "prefix": prefix, "force": bool(force)}
        with reporter(progress, "restoring") as report:
            info = self._native.restore(name, {**options, "progress": report, "timeout": timeout})
        for table in info["tables"]:
            self._note_write(table["name"])
        return info

    def _note_write(self, table: str) -> None:
        if self._on_write is not None:
            self._on_write(table)


class StoreCheckpoints(Saves):
    """A `Store`'s calls for checkpoints."""

    _native: _native.Store

    def verify_checkpoint(
        self,
        name: str,
        *,
        tables: Tables | None = None,
        progress: Progress | bool | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Reads it as `restore` would. Damage raises DataLossError, with the file and the place."""
        options = {"tables": _chosen(tables), "timeout": timeout}
        with reporter(progress, "verifying") as report:
            return self._native.verify_checkpoint(name, {**options, "progress": report})

    def matches_checkpoint(
        self,
        name: str,
        *,
        tables: Tables | None = None,
        progress: Progress | bool | None = None,
        timeout: float | None = None,
    ) -> bool:
        """Whether the tables now have exactly its rows, with their state. The servers read both."""
        options = {"tables": _chosen(tables), "timeout": timeout}
        with reporter(progress, "comparing") as report:
            return self._native.matches_checkpoint(name, {**options, "progress": report})

    def checkpoint_info(self, name: str, *, timeout: float | None = None) -> dict[str, Any]:
        """Returns what `checkpoint` did when it was taken."""
        return self._native.checkpoint_info(name, timeout)

    def checkpoints(self, *, timeout: float | None = None) -> list[dict[str, Any]]:
        """Returns all, the oldest first, after any that cannot be read and so have a `problem`."""
        return self._native.checkpoints(timeout)

    def delete_checkpoint(self, name: str, *, timeout: float | None = None) -> None:
        """Deletes one. Those that share files with it stay whole."""
        self._native.delete_checkpoint(name, timeout)
