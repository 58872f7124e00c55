"""A trainer under a framework's automatic differentiation.

Backward only keeps the gradients. The trainer gets them at the step, so that none of hotrow's
collectives runs among those that the framework runs during backward.
"""

from __future__ import annotations

import hashlib
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from hotrow._arrays import ArrayLike, Place
from hotrow._ending import Writer, watch_for_termination
from hotrow._errors import FailedPreconditionError
from hotrow._native import Batch
from hotrow._trainer import Trainer
from hotrow.binding._forward import Forward, Gradient
from hotrow.binding._listener import Doorbell, Listener
from hotrow.binding._marks import marks_of
from hotrow.binding._snapshots import snapshot_outside_job

Rates: TypeAlias = float | Mapping[str, float] | None

# Beyond these the trainer takes no loss scale, and the arrays are multiplied instead.
_LEAST_FACTOR, _GREATEST_FACTOR = 2.0**-60, 2.0**60


class Job(Writer):
    """A trainer that layers share. All its calls are collective, unless they say otherwise.

    A program may step its rows itself, just after an optimizer that holds them has stepped. So
    that optimizer's step is only noted as due, until the job has seen that no such call follows.

    Attributes:
        trainer: Use it directly only to prefetch, and for its stats.
        tables: The names of those that it trains, sorted.
        lease: An object that stands for the present write lease, or None without one.
        readers: The layers that have read rows for training through it.
        loaded: By the tables of such layers, the checkpoints that they have yet to be given.
        closed: Whether it has ended.
    """

    def __init__(self, trainer: Trainer, doorbell: Doorbell | None = None) -> None:
        self.trainer = trainer
        self.tables = sorted(trainer._dims)
        self.lease: object = None
        self.readers: weakref.WeakSet[object] = weakref.WeakSet()
        self.loaded: dict[tuple[str, ...], str] = {}
        self.closed = False
        self._marks = marks_of(trainer._store)
        self._lock = threading.RLock()
        self._id = self._draw_id()
        self._version = 0
        self._vouched: set[str] = set()  # Tables whose marks were made under the present lease.
        self._due: tuple[list[Gradient], Rates] | None = None
        self._optimizer_steps = 0  # That have been taken since the program's last.
        self._program_steps = False  # Whether the program took the last.
        self._sent: list[tuple[object, float]] = []  # What the trainer has been given to step.
        self._norms: dict[float, dict[str, float]] = {}  # Of that, by their type.
        self._listener = None
        if doorbell is not None and trainer.world_size > 1:
            self._listener = Listener(self, doorbell, self._id)
        super().__init__(trainer._store)
        trainer._stop_watching()
        watch_for_termination()

    @property
    def snapshot_name(self) -> str:
        """The name for a snapshot of the rows as they are now, which is the same on every rank."""
        return f"state-{self._id}-{self._version}"

    def stats(self) -> dict[str, Any]:
        """The trainer's. It is not collective."""
        stats = self.trainer.stats()
        return stats | {"steps": stats["steps"] + (self._due is not None)}

    def read(
        self,
        batch: Batch,
        rows: Sequence[ArrayLike],
        train: bool,
        renorm: tuple[float, float] | None = None,
    ) -> None:
        """Fills `rows`. To `train` or `renorm` takes the lease. Otherwise a rank may be alone."""
        with self._lock:
            if train:
                self.settle()
            elif not self._program_steps:
                self._settle_alone()
            self._read(batch, rows, train, renorm)

    def step(
        self, gradients: Sequence[Gradient], lr: Rates, loss_scale: float | None, skip: bool
    ) -> bool:
        """A step that the program asks for by itself. It takes the place of one that is due."""
        with self._lock:
            due, self._due = self._due[0] if self._due else [], None
            if self._optimizer_steps:
                gradients = [gradient for gradient in gradients if not gradient.is_applied]
            # Something that reads the rows may have come between an optimizer's step and this.
            is_repeat = self._optimizer_steps == 1 and lr is None and not skip
            if self._optimizer_steps and not gradients and not is_repeat:
                raise FailedPreconditionError(
                    "an optimizer that holds the module's parameter has already stepped these "
                    "rows: either do not call step(), or leave that parameter out of the optimizer"
                )
            self._optimizer_steps, self._program_steps = 0, True
            by_number = {each.forward.number: each.applied() for each in (*due, *gradients)}
            return self._step(list(by_number.values()), lr, loss_scale, skip)

    def send(self, gradients: Sequence[Gradient]) -> None:
        """Does the part of a step that a norm needs too.

        Call it for all jobs before any steps, since a rank may be asking for their norms alone.
        """
        with self._lock:
            if self._due is None:
                self._send(gradients)

    def step_with_optimizer(self, gradients: list[Gradient], lr: Rates) -> None:
        """The step of one of the framework's optimizers."""
        with self._lock:
            self.settle()
            if self._optimizer_steps:
                self._optimizer_steps += 1
                self._step(gradients, lr)
                return
            self._due = (gradients, lr)
            self._note_change()

    def has_step_due(self) -> bool:
        """Whether an optimizer's step has yet to be taken. It is not collective."""
        return self._due is not None

    def call_off_due_step(self) -> None:
        """For a program that steps the rows itself, and has dropped their gradients instead."""
        with self._lock:
            if self._program_steps:
                self._due = None

    def settle_if_at(self, version: str) -> None:
        """For the listener, as another rank is taking the step that leads to `version`."""
        with self._lock:
            if version == self.snapshot_name and not self.closed:
                self.settle()

    def settle(self, timeout: float | None = None) -> None:
        """Takes the step that is due, if one is."""
        with self._lock:
            if self._due is not None:
                (gradients, lr), self._due = self._due, None
                self._optimizer_steps, self._program_steps = 1, False
                self._apply(gradients, lr, None, False, timeout)

    def norms(self, gradients: Sequence[Gradient], norm_type: float) -> dict[str, float]:
        """By table, of what a step would apply. Other ranks need only be on their way to a step."""
        with self._lock:
            self._settle_alone()
            factor = self._send(gradients)
            # Were a second question collective, a rank that has logged the norm would be one ahead.
            if norm_type not in self._norms:
                self._norms[norm_type] = self.trainer.gradient_norms(norm_type)
            return {table: norm * factor for table, norm in self._norms[norm_type].items()}

    def on_any_rank(self, condition: bool) -> bool:
        """Whether any rank's `condition` holds."""
        votes = np.array([condition], np.float32)
        with self._lock:
            self.settle()
            self.trainer.all_reduce(votes)
        return bool(votes[0] != 0)

    def join(self) -> None:
        """As `Trainer.join`."""
        with self._lock:
            self.settle()
            self.trainer.join()
            # This rank does not know how many steps the others have taken meanwhile.
            self._id, self._version = self._draw_id(), 0
            self._note_change()

    def flush(self) -> None:
        """As `Trainer.flush`."""
        with self._lock:
            self.settle()
            self.trainer.flush()

    def release(self) -> None:
        """As `Trainer.release`."""
        with self._lock:
            self.settle()
            self._send([])
            self.trainer.release()
            self._lose_lease()

    def check_finished(self) -> None:
        """Fails as a first forward would, if the last job on the tables died."""
        if self.lease is None:
            nothing = self.trainer.prefetch({self.tables[0]: []})._native
            self.read(nothing, [np.empty(0, np.float32)], train=True)

    def checkpoint(self, name: str, tables: list[str], options: Mapping[str, Any]) -> Any:
        """As `Trainer.checkpoint`."""
        with self._lock:
            self.settle()
            return self.trainer.checkpoint(name, tables=tables, **options)

    def vouch_for(self, tables: Sequence[str]) -> None:
        """Notes that their marks are right, and stay so while the lease lasts. Not collective."""
        if self.lease is not None:
            self._vouched.update(tables)

    def saved_as(self, tables: Sequence[str]) -> str | None:
        """The checkpoint that the tables are sure to equal, if any. It is not collective."""
        return self._marks.name_of(tables) if self._vouched.issuperset(tables) else None

    def snapshot(self) -> str:
        """Saves the rows as they are now, and returns the name. One rank may call it alone."""
        name = self.snapshot_name
        with self._lock:
            self._settle_alone()
            self.trainer.snapshot(name)
        # Only this rank may know of it, so it must not displace a name that all of them know.
        unsaved = [table for table in self.tables if self.saved_as([table]) is None]
        self._marks.note_equal(unsaved, name)
        self.vouch_for(unsaved)
        return name

    def holds_unwritten_steps(self) -> bool:
        """Whether the store may lack some of the rows. It is not collective."""
        return self.lease is not None or self._due is not None

    def restore(self, name: str, tables: list[str], options: Mapping[str, Any]) -> Any:
        """As `Trainer.restore`."""
        with self._lock:
            self._prepare_to_restore()
            return self.trainer.restore(name, tables=tables, **options)

    def resume(self, name: str) -> None:
        """As `Trainer.resume`."""
        with self._lock:
            self._prepare_to_restore()
            self.trainer.resume(name)

    def _settle_alone(self) -> None:
        if self._due is not None and self._listener is not None:
            self._listener.ask_for_step(self.snapshot_name)
        self.settle()

    def _prepare_to_restore(self) -> None:
        self.settle()
        self._sent = []
        self._version += 1
        self._lose_lease()

    def _end(self, suspends: bool, timeout: float | None) -> None:
        if self._listener is not None:
            self._listener.stop()
        with self._lock:
            try:
                # A rank that has failed does not wait ten minutes for the others.
                self.settle(timeout or (self._store._timeout if suspends else None))
            finally:
                self.trainer._end(suspends, timeout)
                self.closed = True
                self._sent = []
                self._lose_lease()
        loaded, self.loaded = self.loaded, {}
        if not suspends and self.trainer.rank == 0:
            for tables, name in loaded.items():
                if self._marks.name_of(tables) != name:
                    snapshot_outside_job(self._store, tables)
                    self._store.restore(name, tables=tables)

    def _draw_id(self) -> str:
        drawn = np.frombuffer(os.urandom(16), np.uint8).astype(np.float32)
        self.trainer.all_reduce(drawn)
        return hashlib.sha256(drawn.tobytes()).hexdigest()[:12]

    def _lose_lease(self) -> None:
        self.lease = None
        self._vouched.clear()

    def _note_change(self) -> None:
        self._version += 1
        self._marks.changes.update(self.tables)

    def _read(
        self,
        batch: Batch,
        rows: Sequence[ArrayLike],
        train: bool,
        renorm: tuple[float, float] | None,
    ) -> None:
        native, place = self.trainer._native, Place(self.trainer.device)
        if renorm is not None:
            native.renorm(batch, *renorm, None, place.stream)
            self._note_change()
        call = native.forward if train else native.evaluate
        call(batch, [place.output(array) for array in rows], None, place.stream)
        if self.lease is None and (train or renorm is not None):
            self.lease = object()

    def _batch_under_lease(self, forward: Forward) -> Batch:
        """The trainer takes gradients only for what it has read for training under this lease."""
        renorm = None
        if callable(forward.batch):
            forward.batch, renorm = forward.batch(self.trainer), forward.renorm
        assert forward.batch is not None
        if self.lease is None or forward.lease is not self.lease:
            unused = [np.empty(shape, np.float32) for shape in forward.shapes]
            self._read(forward.batch, unused, True, renorm)
            forward.lease = self.lease
        return forward.batch

    def _send(self, gradients: Sequence[Gradient], timeout: float | None = None) -> float:
        """Gives the trainer just these gradients, and returns the factor that they still need."""
        ordered = sorted(gradients, key=lambda gradient: gradient.forward.number)
        common = ordered[0].factor if ordered else 1.0
        if not _LEAST_FACTOR < common < _GREATEST_FACTOR or any(
            g.factor != common for g in ordered
        ):
            common = 1.0
        wanted = [(each.arrays, each.factor / common) for each in ordered]
        if [(id(a), factor) for a, factor in wanted] == [(id(a), f) for a, f in self._sent]:
            return common
        self._norms = {}
        if self._sent:
            self.trainer.step(skip=True, timeout=timeout)
        self._sent = [(None, 0.0)]  # Should it fail part-way.
        with Place(self.trainer.device) as place:
            for gradient, (_, factor) in zip(ordered, wanted, strict=True):
                batch = self._batch_under_lease(gradient.forward)
                arrays = [place.floats(array, "gradients") for array in gradient.dense(factor)]
                self.trainer._native.backward(batch, arrays, timeout, place.stream)
        self._sent = list(wanted)
        return common

    def _step(
        self,
        gradients: list[Gradient],
        lr: Rates,
        loss_scale: float | None = None,
        skip: bool = False,
    ) -> bool:
        applied = not skip  # As far as is known, should it fail.
        try:
            applied = self._apply(gradients, lr, loss_scale, skip)
            return applied
        finally:
            if applied and gradients:
                self._note_change()

    def _apply(
        self,
        gradients: list[Gradient],
        lr: Rates,
        loss_scale: float | None,
        skip: bool,
        timeout: float | None = None,
    ) -> bool:
        self._note_step()
        if loss_scale is not None and any(gradient.is_unscaled for gradient in gradients):
            loss_scale = 1.0
        factor = self._send(gradients, timeout)
        if factor != 1:
            loss_scale = (1.0 if loss_scale is None else loss_scale) / factor
        self._sent = [(None, 0.0)]
        applied = self.trainer.step(lr, loss_scale=loss_scale, skip=skip, timeout=timeout)
        self._sent = []
        return applied
