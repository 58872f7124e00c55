"""Checkpoints that saved states name, of tables that no job of this process is changing."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Sequence
from typing import Any

from hotrow._errors import NotFoundError
from hotrow._store import Store
from hotrow.binding._marks import marks_of

_MARK = "hotrow.snapshot"  # As in checkpoint.h.


def is_snapshot(info: dict[str, Any]) -> bool:
    """Whether a state may name the checkpoint, which a plain `keep` therefore spares."""
    return _MARK in info["metadata"]


def snapshot_outside_job(
    store: Store, tables: Sequence[str], paused_jobs: Sequence[str] = ()
) -> str:
    """The name of a checkpoint of the tables' rows. It takes one unless it finds one."""
    marks = marks_of(store)
    name = marks.name_of(tables) or _newest_snapshot(store, tables)
    with contextlib.suppress(NotFoundError):  # It may have been deleted.
        if name is not None and store.matches_checkpoint(name, tables=tables):
            marks.note_equal(tables, name)
            return name
    name = f"state-{uuid.uuid4().hex[:12]}"
    store.checkpoint(name, tables=tables, metadata={_MARK: "yes"}, paused_jobs=paused_jobs)
    marks.note_equal(tables, name)
    return name


def _newest_snapshot(store: Store, tables: Sequence[str]) -> str | None:
    for info in reversed(store.checkpoints()):
        if is_snapshot(info) and {table["name"] for table in info["tables"]}.issuperset(tables):
            return str(info["name"])
    return None
