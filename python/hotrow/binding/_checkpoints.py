"""One checkpoint, by name, for the tables of several layers."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

from hotrow._arrays import Floats, Keys
from hotrow._errors import FailedPreconditionError, InvalidArgumentError
from hotrow._progress import Progress
from hotrow._settings import Metadata
from hotrow._store import Store
from hotrow._table import Table
from hotrow.binding._gradients import clear_gradients
from hotrow.binding._job import Job
from hotrow.binding._layer import Layer
from hotrow.binding._snapshots import is_snapshot
from hotrow.binding._states import checkpoint_name, note_restored, train_from_loaded_state

_ROWS_PER_CALL = 1 << 16


class SaveOptions(TypedDict, total=False):
    """Those of `Store.checkpoint`."""

    metadata: Metadata | None
    keep: int
    keep_prefix: str
    progress: Progress | bool | None
    timeout: float | None


class RestoreOptions(TypedDict, total=False):
    """Those of `Store.restore`."""

    force: bool
    progress: Progress | bool | None
    timeout: float | None


def checkpoint(
    layers: Sequence[Layer], name: str, unique: bool, options: SaveOptions
) -> dict[str, Any]:
    """Saves the trainable tables as of their last steps. It is collective."""
    tables = _trainable_tables(layers)
    first = layers[0]
    _refuse_blends([layer for layer in layers if not layer.has_original()] or layers)
    if unique:  # The ranks agree, as no checkpoint is made before all have come here.
        name = _free_name(first.store, name)
    for layer in layers:
        if layer.loaded is not None:
            with _job_for(layer, layer.trainable) as job:
                train_from_loaded_state(layer, job)
    jobs = first.jobs_with(tables)
    _check_finished(layers, jobs)
    # No rank can step until the checkpoint is complete, so the other jobs need only flush.
    for job in jobs[1:]:
        job.flush()
    with _job_for(first, tables) as job:
        info: dict[str, Any] = job.checkpoint(name, tables, _sparing_states(first, tables, options))
    first.marks.note_equal(tables, name)
    for job in jobs:
        job.vouch_for(tables)
    return info


def restore(layers: Sequence[Layer], name: str | None, options: RestoreOptions) -> dict[str, Any]:
    """Restores the trainable tables, all at once, and discards their gradients. It is collective.

    Without a `name` it takes the one that the layers' states have. The tables get the offsets of a
    state that names it too, unless that was loaded into a copy of another layer.
    """
    tables = _trainable_tables(layers)
    first = layers[0]
    names = {checkpoint_name(layer) for layer in layers}
    if name is None and (len(names) != 1 or (name := names.pop()) is None):
        raise FailedPreconditionError(
            "give a checkpoint's name: the modules' state names none, or not all the same"
        )
    owners = [layer for layer in layers if not layer.has_original()]
    if not owners:  # Only the rows of a state that they have loaded are known to be wanted.
        _refuse_blends([layer for layer in layers if layer.loaded != name])
    for layer in first.peers():
        if not set(tables).isdisjoint(layer.trainable):
            clear_gradients(layer)
    for job in first.jobs_with(tables)[1:]:
        job.release()
    blends = [each.blend for each in owners if each.blend is not None and each.blend.base == name]
    offsets = {table: (keys, rows) for each in blends for table, keys, rows in each.offsets()}
    with _job_for(first, tables) as job:
        info: dict[str, Any] = job.restore(name, tables, options)
        note_restored(first, tables, name)
        if offsets:
            first.marks.note_replaced(list(offsets))
            for table, (keys, values) in offsets.items() if job.trainer.rank == 0 else ():
                _add_to_rows(first.store.table(table), keys, values)
            job.on_any_rank(False)  # The others wait for rank 0.
            for layer in layers:
                layer.drop_cache()
    for layer in layers:
        layer.loaded = None
    for layer in owners:
        layer.blend = None
    return info


def _refuse_blends(layers: Sequence[Layer]) -> None:
    """For a call that would take the tables' rows for those that the layers give."""
    for layer in layers:
        if layer.blend is not None and layer.rows_now().differs():
            raise FailedPreconditionError(
                f'this module gives an average or an earlier copy of table "{layer.trainable[0]}", '
                "which has other rows: save the module's state_dict(), or to give the table its "
                "rows, load that into the original model and call hotrow.torch.restore(model)"
            )


def _add_to_rows(table: Table, keys: Keys, values: Floats) -> None:
    for first in range(0, len(keys), _ROWS_PER_CALL):
        piece = slice(first, first + _ROWS_PER_CALL)
        table.assign(keys[piece], table.lookup(keys[piece]) + values[piece])


def _sparing_states(layer: Layer, tables: list[str], options: SaveOptions) -> SaveOptions:
    """The state that will name the new checkpoint has yet to be saved, so the last one must work.

    It names the checkpoint before, unless jobs have died between their two saves.
    """
    keep = options.get("keep", 0)
    if not isinstance(keep, int) or keep <= 0:
        return options
    series = [
        info
        for info in layer.store.checkpoints()
        if [table["name"] for table in info["tables"]] == tables
        and info["name"].startswith(options.get("keep_prefix", ""))
        and not is_snapshot(info)
    ]
    named = {layer.marks.in_states.get(table) for table in tables}
    oldest = next((i for i, info in enumerate(series) if info["name"] in named), len(series) - 1)
    return {**options, "keep": max(keep, len(series) - oldest + 1)}


def _check_finished(layers: Sequence[Layer], jobs: list[Job]) -> None:
    """Or a dead job's rows would pass for those of one step."""
    if not jobs:
        return  # The trainer that is made for the checkpoint has all the tables, and looks itself.
    checked = {table for job in jobs for table in job.tables}
    for job in jobs[1:]:
        job.check_finished()
    for layer in layers:
        if idle := sorted(set(layer.trainable) - checked):
            checked.update(idle)
            with _job_for(layer, idle) as job:
                job.check_finished()


def _free_name(store: Store, name: str) -> str:
    """Counts on from the highest number, as an old state may name one that `keep` has deleted."""
    pattern = re.compile(re.escape(str(name)) + r"(?:\.(\d+))?")
    matches = (pattern.fullmatch(info["name"]) for info in store.checkpoints())
    taken = [int(match[1] or 1) for match in matches if match]
    return f"{name}.{max(taken) + 1}" if taken else name


def _trainable_tables(layers: Sequence[Layer]) -> list[str]:
    if any(layer.store is not layers[0].store for layer in layers):
        raise InvalidArgumentError("the modules' tables must all come from one hotrow.open()")
    tables = sorted({name for layer in layers for name in layer.trainable})
    if not tables:
        raise InvalidArgumentError(
            "this module trains no table: use the store's checkpoint() and restore()"
        )
    return tables


@contextlib.contextmanager
def _job_for(layer: Layer, tables: list[str]) -> Iterator[Job]:
    """The first that has any of the tables, or else one through which the ranks meet for a call."""
    if jobs := layer.jobs_with(tables):
        yield jobs[0]
    else:
        with contextlib.closing(Job(layer.new_trainer(tables, "1MiB", "cpu"))) as job:
            yield job
