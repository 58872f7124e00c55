"""One checkpoint for the tables of several modules, and its name in a state dict."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import torch

from hotrow._errors import FailedPreconditionError, InvalidArgumentError
from hotrow._progress import Progress
from hotrow._settings import Metadata
from hotrow._store import Store
from hotrow._trainer import Trainer
from hotrow.torch._rows import Rows, jobs_by_table
from hotrow.torch._training import Training

# The longest name. torch.distributed.checkpoint loads into tensors of a fixed shape.
_NAME_BYTES = 128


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


def name_to_tensor(name: str | None) -> torch.Tensor:
    """The name's bytes, and then zeros."""
    padded = (name or "").encode().ljust(_NAME_BYTES, b"\0")
    return torch.tensor(list(padded), dtype=torch.uint8, device="cpu")


def name_from_tensor(state: object) -> str | None:
    """The reverse, also after a conversion of the whole state dict to floats."""
    if not isinstance(state, torch.Tensor) or state.shape != (_NAME_BYTES,):
        raise InvalidArgumentError(f"this is not the state of a hotrow module: {state!r:.60}")
    return bytes(state.to(torch.uint8).tolist()).rstrip(b"\0").decode(errors="replace") or None


def save(modules: Sequence[Rows], name: str, unique: bool, options: SaveOptions) -> dict[str, Any]:
    """Saves the trained tables as of their last steps."""
    tables = _trained_tables(modules)
    if unique:  # The ranks agree, as no checkpoint is made before all have come here.
        name = _free_name(modules[0].store, name)
    for wanted, some in modules[0].marks.wanted_of(tables).items():
        _restore(modules, wanted, some, {})
    _check_finished(modules, tables)
    # No rank can step until the checkpoint is complete, so the other jobs need only flush.
    for job in _jobs(modules, tables)[1:]:
        job.trainer.flush()
    with _some_trainer(modules, tables) as trainer:
        info = trainer.checkpoint(name, tables=tables, **options)
    modules[0].marks.note_equal(tables, name)
    return info


def restore(modules: Sequence[Rows], name: str | None, options: RestoreOptions) -> dict[str, Any]:
    """Restores the trained tables, all at once."""
    tables = _trained_tables(modules)
    name = modules[0].marks.name_of(tables) if name is None else name
    if name is None:
        raise FailedPreconditionError(
            "give a checkpoint's name: the modules' state names none, or not all the same"
        )
    return _restore(modules, name, tables, options)


def _restore(
    modules: Sequence[Rows], name: str, tables: list[str], options: RestoreOptions
) -> dict[str, Any]:
    jobs = _jobs(modules, tables)
    for job in jobs:
        job.discard()
    for job in jobs[1:]:
        job.release()
    with _some_trainer(modules, tables) as trainer:
        info = trainer.restore(name, tables=tables, **options)
    modules[0].marks.note_equal(tables, name)
    return info


def _jobs(modules: Sequence[Rows], tables: list[str]) -> list[Training]:
    """Also those of other modules with these tables, which hold rows that the store lacks."""
    return list(dict.fromkeys(jobs_by_table(modules[0].store, tables).values()))


def _check_finished(modules: Sequence[Rows], tables: list[str]) -> None:
    """Fails as a forward would, or a dead job's rows would pass for those of one step."""
    for job in _jobs(modules, tables):
        if job.forwards == 0:
            job.trainer.forward(job.trainer.prefetch({min(job.trainer._dims): []}))
    idle = set(tables) - jobs_by_table(modules[0].store, tables).keys()
    for rows in modules:
        if own := sorted(rows.trained & idle):
            idle -= rows.trained
            with rows.new_trainer(own, "1MiB", "cpu") as trainer:
                trainer.forward(trainer.prefetch({own[0]: []}))


def _free_name(store: Store, name: str) -> str:
    """Counts on from the highest number, as an old state may name one that `keep` has deleted."""
    pattern = re.compile(re.escape(str(name)) + r"(?:\.(\d+))?")
    matches = (pattern.fullmatch(info["name"]) for info in store.checkpoints())
    taken = [int(match[1] or 1) for match in matches if match]
    return f"{name}.{max(taken) + 1}" if taken else name


def _trained_tables(modules: Sequence[Rows]) -> list[str]:
    if any(rows.store is not modules[0].store for rows in modules):
        raise InvalidArgumentError("the modules' tables must all come from one hotrow.open()")
    tables = sorted({name for rows in modules for name in rows.trained})
    if not tables:
        raise InvalidArgumentError(
            "this module trains no table: use the store's checkpoint() and restore()"
        )
    return tables


@contextlib.contextmanager
def _some_trainer(modules: Sequence[Rows], tables: list[str]) -> Iterator[Trainer]:
    """The first job's, or outside a job one through which the ranks meet for this call."""
    if jobs := _jobs(modules, tables):
        yield jobs[0].trainer
    else:
        with modules[0].new_trainer(tables, "1MiB", "cpu") as trainer:
            yield trainer
