"""A framework's saved state holds no rows, but the name of a checkpoint that has them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from hotrow._errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)
from hotrow.binding._blends import Blend
from hotrow.binding._job import Job
from hotrow.binding._layer import Layer
from hotrow.binding._snapshots import snapshot_outside_job

_LIVE_ROWS = "make the module with live_rows=True"


def checkpoint_name(layer: Layer) -> str | None:
    """The one that a loaded state names, or else that the rows were last known to equal."""
    return layer.loaded or layer.marks.name_of(layer.trainable)


def name_for_state(layer: Layer) -> str:
    """A checkpoint of the layer's rows, which is taken now if there is none.

    One rank may call this alone.
    """
    try:
        name = layer.loaded or _checkpoint_of_rows(layer)
    except PermissionDeniedError as error:
        raise _with_cure(error, f"to save a state without the rows, {_LIVE_ROWS}") from None
    layer.marks.in_states |= dict.fromkeys(layer.trainable, name)
    return name


def load_state(layer: Layer, name: str | None, offsets: bytes = b"") -> None:
    """Notes what a state names, or with None takes that back. It reads and writes nothing.

    The state of a layer that had a `blend` has its `offsets` too.
    """
    if name is not None and not isinstance(name, str):
        raise InvalidArgumentError(f"the checkpoint's name is {name!r}, but must be a string")
    blend = None
    if name is not None and layer.trainable and (offsets or layer.has_original()):
        blend = Blend(layer.marks, layer.trainable, name)
        blend.load(offsets)
    layer.loaded, layer.blend = name if layer.trainable else None, blend
    if name is not None:
        layer.marks.in_states |= dict.fromkeys(layer.trainable, name)


def holds_loaded_state(layer: Layer) -> bool:
    """Whether the tables have the rows of the loaded state.

    It may read them all, at first and whenever the layer has heard of a change.
    """
    if (name := layer.loaded) is None or layer.loaded_checked_at == layer.changes():
        return True
    if any(job.holds_unwritten_steps() for job in layer.jobs_with(layer.trainable)):
        job = layer.shared_job()
        holds = job is not None and _holds(job, layer.trainable, name)
    else:
        try:
            holds = layer.store.matches_checkpoint(name, tables=layer.trainable)
        except NotFoundError as error:
            cure = f"the loaded state names it; to use this store's rows as they are, {_LIVE_ROWS}"
            raise _with_cure(error, cure) from None
        if holds:
            layer.drop_cache()
    layer.loaded_checked_at = layer.changes() if holds else None
    return holds


def refusal_of_loaded_state(layer: Layer) -> Error:
    """For a layer that may not replace the rows by itself."""
    return FailedPreconditionError(
        f'the loaded state names checkpoint "{layer.loaded}", but the store has other rows now: '
        "call hotrow.torch.restore(model) to replace them for all who use the tables, or to use "
        f"them as they are, {_LIVE_ROWS}"
    )


def train_from_loaded_state(layer: Layer, job: Job) -> None:
    """Makes the tables those of the loaded state, or fails. It is collective.

    Only two kinds of rows are replaced: those that the layer has trained in this job, which are
    saved first, and those of a job that was cut short.
    """
    name, tables = layer.loaded, layer.trainable
    if name is None:
        return
    if _holds(job, tables, name):
        layer.loaded = None
        return
    if layer.trains_in(job):
        if layer.marks.name_of(tables) is None:
            job.snapshot()
        job.restore(name, tables, {})
    elif job.holds_unwritten_steps() or job.tables != tables:
        raise refusal_of_loaded_state(layer)
    else:
        try:
            job.resume(name)
        except FailedPreconditionError as error:
            cure = (
                f"for a module that is hotrow.torch.restore(model); to keep the rows, {_LIVE_ROWS}"
            )
            raise _with_cure(error, cure) if "ended cleanly" in str(error) else error from None
    note_restored(layer, tables, name)


def note_restored(layer: Layer, tables: Sequence[str], name: str) -> None:
    """Tells all layers of the store that the tables now equal the checkpoint."""
    layer.marks.note_replaced(tables)
    layer.marks.note_equal(tables, name)
    layer.marks.anchor_blends(tables)
    for peer in layer.peers():
        if peer.loaded == name and set(tables).issuperset(peer.trainable):
            peer.loaded = None


def _holds(job: Job, tables: Sequence[str], name: str) -> bool:
    is_own_snapshot = name == job.snapshot_name and job.holds_unwritten_steps()
    return is_own_snapshot or name == job.saved_as(tables)


def _checkpoint_of_rows(layer: Layer) -> str:
    tables, job = layer.trainable, layer.shared_job()
    if job is not None and job.holds_unwritten_steps():
        name = job.saved_as(tables) or job.snapshot()
        with contextlib.suppress(NotFoundError):
            return str(layer.store.checkpoint_info(name)["name"])
        # It has been deleted, but it has left every step in the store.
        paused = [each["job"] for each in layer.store.leases() if tables[0] in each["tables"]]
        return snapshot_outside_job(layer.store, tables, paused)
    for other in layer.jobs_with(tables):
        if other.holds_unwritten_steps():
            other.flush()
    return snapshot_outside_job(layer.store, tables)


def _with_cure(error: Error, cure: str) -> Error:
    return type(error)(f"{error}; {cure}")
