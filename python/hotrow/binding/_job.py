"""A trainer under a framework's automatic differentiation.

Backward only keeps the gradients. The trainer gets them at the step, so that none of hotrow's
collectives runs among those that the framework runs during backward.
"""

from __future__ import annotations

import hashlib
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hotrow._arrays import ArrayLike
from hotrow._ending import Writer, watch_for_termination
from hotrow._errors import Error, FailedPreconditionError, InvalidArgumentError, OutOfRangeError
from hotrow._native import Batch
from hotrow._trainer import Trainer
from hotrow.binding._forward import Gradient
from hotrow.binding._listener import Doorbell, Listener
from hotrow.binding._marks import marks_of
from hotrow.binding._passes import Passes, Rates
from hotrow.binding._skips import explained, is_broken_wait
from hotrow.binding._snapshots import snapshot_outside_job

_FOR_A_BLOCKED_RANK = 2.0  # Seconds. It is in a collective that this rank will never come to.


def _name_from(seed: bytes) -> str:
    return hashlib.sha256(seed).hexdigest()[:12]


class Job(Writer):
    """A trainer that layers share. All its calls are collective, unless they say otherwise.

    A program may step its rows itself, just after an optimizer that holds them has stepped. So
    that optimizer's step is only noted as due, until the job has seen that no such call follows.

    Attributes:
        trainer: Use it directly only to prefetch, and for its stats.
        tables: The names of those that it trains, sorted.
        readers: The layers that have read rows for training through it.
        loaded: By the tables of such layers, the checkpoints that they have yet to be given.
        closed: Whether it has ended.
        name: The same on all its ranks.
        calls: How many forwards for training, and parts of steps, this rank has begun.
        is_joining: Whether this rank is in `join`.
    """

    def __init__(self, trainer: Trainer, doorbell: Doorbell | None = None) -> None:
        self.trainer = trainer
        self.tables = sorted(trainer._dims)
        self.readers: weakref.WeakSet[object] = weakref.WeakSet()
        self.loaded: dict[tuple[str, ...], str] = {}
        self.closed = self.is_joining = False
        self.calls = 0
        self._marks = marks_of(trainer._store)
        self._lock = threading.RLock()
        self.name = self._draw_name()
        self._passes = Passes(trainer)
        self._vouched: set[str] = set()  # Tables whose marks were made under the present lease.
        self._due: tuple[list[Gradient], Rates] | None = None
        self._optimizer_steps = 0  # That have been taken since the program's last.
        self._program_steps = False  # Whether the program took the last.
        self._calls_at_step: int | None = None  # Of an optimizer.
        self._calls_at_broken_wait: int | None = None
        self._listener = None
        if doorbell is not None and trainer.world_size > 1:
            self._listener = Listener(self, doorbell, self.name)
        super().__init__(trainer._store)
        trainer._stop_watching()
        watch_for_termination()

    @property
    def lease(self) -> object:
        """An object that stands for the present write lease, or None without one."""
        return self._passes.lease

    @property
    def snapshot_name(self) -> str:
        """The name for a snapshot of the rows as they are now, which is the same on every rank."""
        return f"state-{self.name}-{self._passes.version}"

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
            self.calls += train
            try:
                if self._due is not None and train:
                    self.settle()
                elif self._due is not None and not self._program_steps:
                    self._settle_alone()
                self._passes.read(batch, rows, train, renorm)
            except Error as error:
                raise self._explained(error) from None

    def step(
        self, gradients: Sequence[Gradient], lr: Rates, loss_scale: float | None, skip: bool
    ) -> bool:
        """A step that the program asks for by itself. It takes the place of one that is due."""
        with self._lock:
            self.calls += 1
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
            return self._step(list(by_number.values()), lr, loss_scale, skip, needs_outcome=True)

    def send(self, gradients: Sequence[Gradient]) -> None:
        """Does the part of a step that a norm needs too.

        Call it for all jobs before any steps, since a rank may be asking for their norms alone.
        """
        with self._lock:
            self.calls += 1
            try:
                if self._due is None:
                    self._passes.send(gradients)
            except Error as error:
                raise self._explained(error) from None

    def step_with_optimizer(self, gradients: list[Gradient], lr: Rates) -> None:
        """The step of one of the framework's optimizers."""
        with self._lock:
            self._calls_at_step = self.calls
            self.settle()
            if self._optimizer_steps:
                self._optimizer_steps += 1
                self._step(gradients, lr)
                return
            self._due = (gradients, lr)
            self._passes.note_change()

    def pass_over_step(self) -> None:
        """For an optimizer's step that has no gradients for a layer.

        If this rank has made no call since the last step, the others must have made none either.
        Or its next batch would be paired with the one that they have for this step.
        """
        with self._lock:
            if self.trainer.world_size > 1 and self._calls_at_step == self.calls:
                self.calls += 1
                self.settle()
                self._step([], None, skip=True)
            self._calls_at_step = self.calls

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
        # Whoever has the lock may be waiting for the listener to ring.
        if not self._lock.acquire(blocking=False):
            return
        try:
            if version == self.snapshot_name and not self.closed:
                self.settle()
        finally:
            self._lock.release()

    def settle(self, timeout: float | None = None) -> None:
        """Takes the step that is due, if one is."""
        with self._lock:
            if self._due is not None:
                (gradients, lr), self._due = self._due, None
                self._optimizer_steps, self._program_steps = 1, False
                self._note_step()
                self._passes.step(gradients, lr, None, False, False, timeout)

    def settle_for_blends(self, train: bool = False) -> None:
        """A lone rank takes a step that a `read` would take, as blends follow it only then."""
        with self._lock:
            if self.trainer.world_size == 1 and (train or not self._program_steps):
                self.settle()

    def norms(self, gradients: Sequence[Gradient], norm_type: float) -> dict[str, float]:
        """By table, of what a step would apply. Other ranks need only be on their way to a step."""
        with self._lock:
            self._settle_alone()
            return self._passes.norms(gradients, norm_type)

    def on_any_rank(self, condition: bool) -> bool:
        """Whether any rank's `condition` holds."""
        votes = np.array([condition], np.float32)
        with self._lock:
            self.calls += 1
            try:
                self.settle()
                self.trainer.all_reduce(votes)
            except Error as error:
                raise self._explained(error) from None
        return bool(votes[0] != 0)

    def is_in_call(self) -> bool:
        """Whether another thread is in one. It is not collective."""
        if is_free := self._lock.acquire(blocking=False):
            self._lock.release()
        return not is_free

    def break_wait(self) -> None:
        """For a rank that has skipped a call: fails it for those that wait, and here."""
        if self._lock.acquire(blocking=False):
            try:
                self.calls += 1
                self.trainer.all_reduce(np.empty(0, np.float32))
            finally:
                self._lock.release()

    def join(self) -> None:
        """As `Trainer.join`."""
        with self._lock:
            self.settle()
            self.is_joining = True
            try:
                self.trainer.join()
            finally:
                self.is_joining = False
            # This rank does not know how many steps the others have taken meanwhile.
            self.name, self.calls, self._passes.version = _name_from(self.name.encode()), 0, 0
            self._calls_at_step = None
            self._passes.note_change()

    def flush(self) -> None:
        """As `Trainer.flush`."""
        with self._lock:
            self.settle()
            self.trainer.flush()

    def release(self) -> None:
        """As `Trainer.release`."""
        with self._lock:
            self.settle()
            self._passes.send([])
            self._despite_late_error(self.trainer.release, then=self._lose_lease)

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

    def _explained(self, error: Error) -> Error:
        if is_broken_wait(error):
            self._calls_at_broken_wait = self.calls
        return explained(error, self.tables)

    def _settle_alone(self) -> None:
        if self._due is not None and self._listener is not None:
            self._listener.ask_for_step(self.snapshot_name)
        self.settle()

    def _prepare_to_restore(self) -> None:
        self.release()
        self._passes.version += 1

    def _end(self, suspends: bool, timeout: float | None) -> None:
        if self._listener is not None:
            self._listener.stop()
        if suspends and timeout is None and self._calls_at_broken_wait == self.calls:
            timeout = _FOR_A_BLOCKED_RANK
        with self._lock:
            try:
                # A rank that has failed does not wait ten minutes for the others.
                self.settle(timeout or (self._store._timeout if suspends else None))
            finally:
                self._despite_late_error(
                    lambda: self.trainer._end(suspends, timeout), then=self._note_closed
                )
        loaded, self.loaded = self.loaded, {}
        if not suspends and self.trainer.rank == 0:
            for tables, name in loaded.items():
                if self._marks.name_of(tables) != name:
                    snapshot_outside_job(self._store, tables)
                    self._store.restore(name, tables=tables)

    def _draw_name(self) -> str:
        drawn = np.frombuffer(os.urandom(16), np.uint8).astype(np.float32)
        self.trainer.all_reduce(drawn)
        return _name_from(drawn.tobytes())

    def _despite_late_error(self, call: Callable[[], None], then: Callable[[], None]) -> None:
        """A call that reports the NaN or the overflow of an earlier step has done its own work."""
        try:
            call()
        except (InvalidArgumentError, OutOfRangeError):
            if self.trainer.device != "cpu" and self.trainer.world_size == 1:
                then()
            raise
        then()

    def _note_closed(self) -> None:
        self.closed = True
        self._lose_lease()

    def _lose_lease(self) -> None:
        self._passes.lease = None
        self._vouched.clear()

    def _step(
        self,
        gradients: list[Gradient],
        lr: Rates,
        loss_scale: float | None = None,
        skip: bool = False,
        needs_outcome: bool = False,
    ) -> bool:
        applied = not skip  # As far as is known, should it fail.
        self._note_step()
        try:
            applied = self._passes.step(gradients, lr, loss_scale, skip, needs_outcome)
            return applied
        except Error as error:
            raise self._explained(error) from None
        finally:
            if applied and gradients:
                self._passes.note_change()
