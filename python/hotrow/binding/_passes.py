"""Gives a trainer the gradients that a framework has kept, and no more often than it must."""

from __future__ import annotations

import contextlib
import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from hotrow._arrays import ArrayLike, Place
from hotrow._native import Batch
from hotrow._trainer import Trainer
from hotrow.binding._blends import Blend
from hotrow.binding._forward import Forward, Gradient
from hotrow.binding._marks import marks_of

Rates: TypeAlias = float | Mapping[str, float] | None

# Beyond these the trainer takes no loss scale, and the arrays are multiplied instead.
_LEAST_FACTOR, _GREATEST_FACTOR = 2.0**-60, 2.0**60
# What a trainer holds during a call, should that fail part-way.
_UNKNOWN: list[tuple[object, float]] = [(None, 0.0)]
_number_of_forward = operator.attrgetter("forward.number")


class Passes:
    """The forward and backward passes of one trainer. One thread at a time.

    Attributes:
        lease: An object that stands for the present write lease, or None without one.
        version: Rises whenever the rows may have changed, alike on every rank.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.lease: object = None
        self.version = 0
        self._trainer = trainer
        self._tables = list(trainer._dims)
        self._marks = marks_of(trainer._store)
        self._sent: list[tuple[object, float]] = []  # The arrays that it has, with their factors.
        self._norms: dict[float, dict[str, float]] = {}  # Of those, by their type.

    def note_change(self, is_step: bool = True) -> None:
        """Of the rows."""
        if self._marks.blends:
            self._marks.anchor_blends(self._tables)
            if not is_step or self._trainer.world_size > 1:  # The others' keys are not known.
                self._marks.lose_blends(self._tables)
        self.version += 1
        changes = self._marks.changes
        for table in self._tables:
            changes[table] += 1

    def norms(self, gradients: Sequence[Gradient], norm_type: float) -> dict[str, float]:
        """As `Trainer.gradient_norms`, of these gradients."""
        factor = self.send(gradients)
        # Were a second question collective, a rank that has logged the norm would be one ahead.
        if norm_type not in self._norms:
            self._norms[norm_type] = self._trainer.gradient_norms(norm_type)
        return {table: norm * factor for table, norm in self._norms[norm_type].items()}

    def read(
        self,
        batch: Batch,
        rows: Sequence[ArrayLike],
        train: bool,
        renorm: tuple[float, float] | None,
    ) -> None:
        """Fills `rows`, after the `renorm` if there is one."""
        native, place = self._trainer._native, Place(self._trainer.device)
        if renorm is not None:
            native.renorm(batch, *renorm, None, place.stream)
            self.note_change(is_step=False)
        call = native.forward if train else native.evaluate
        call(batch, place.outputs(rows), None, place.stream)
        if self.lease is None and (train or renorm is not None):
            self.lease = object()

    def _batch_under_lease(self, forward: Forward) -> Batch:
        """The trainer takes gradients only for what it has read for training under this lease."""
        renorm = None
        if callable(forward.batch):
            forward.batch, renorm = forward.batch(self._trainer), forward.renorm
        assert forward.batch is not None
        if self.lease is None or forward.lease is not self.lease:
            unused = [np.empty(shape, np.float32) for shape in forward.shapes]
            self.read(forward.batch, unused, True, renorm)
            forward.lease = self.lease
        return forward.batch

    def send(self, gradients: Sequence[Gradient], timeout: float | None = None) -> float:
        """Gives the trainer just these gradients, and returns the factor that they still need."""
        ordered = sorted(gradients, key=_number_of_forward)
        common = ordered[0].factor if ordered else 1.0
        if common != 1 and (
            not _LEAST_FACTOR < common < _GREATEST_FACTOR
            or any(g.factor != common for g in ordered)
        ):
            common = 1.0
        wanted: list[tuple[object, float]] = [
            (each.arrays, each.factor / common) for each in ordered
        ]
        if len(wanted) == len(self._sent) and all(
            a is b and x == y for (a, x), (b, y) in zip(wanted, self._sent, strict=True)
        ):
            for gradient in ordered:  # The trainer has only borrowed them.
                gradient.await_arrays()
            return common
        self._norms = {}
        had_others, self._sent = bool(self._sent), _UNKNOWN
        if had_others:
            self._trainer.queue_step(skip=True, timeout=timeout)
        with Place(self._trainer.device) as place:
            for gradient in ordered:
                batch = self._batch_under_lease(gradient.forward)
                arrays = gradient.dense(gradient.factor / common)
                spans = place.inputs(arrays, "gradients")
                self._trainer._lend(batch, spans, (arrays, spans), timeout, place)
        self._sent = wanted
        return common

    def step(
        self,
        gradients: list[Gradient],
        lr: Rates,
        loss_scale: float | None,
        skip: bool,
        needs_outcome: bool,
        timeout: float | None = None,
    ) -> bool:
        """As `Trainer.step`, with these gradients.

        It waits for a GPU only if the caller `needs_outcome` and a scale may have it skip the step.
        """
        if loss_scale is not None and any(gradient.is_unscaled for gradient in gradients):
            loss_scale = 1.0
        factor = self.send(gradients, timeout)
        if factor != 1:
            loss_scale = (1.0 if loss_scale is None else loss_scale) / factor
        self._sent = _UNKNOWN
        waits = self._trainer.device == "cpu" or (needs_outcome and loss_scale is not None)
        if gradients and self._trainer.world_size == 1 and self._marks.blends_of(self._tables):
            with self._keeping_blends(gradients):
                applied = self._trainer._step(lr, loss_scale, bool(skip), waits, timeout)
        else:
            applied = self._trainer._step(lr, loss_scale, bool(skip), waits, timeout)
        self._sent = []
        return applied

    @contextlib.contextmanager
    def _keeping_blends(self, gradients: list[Gradient]) -> Iterator[None]:
        """Reads the rows of a step before and after it."""
        marks, by_table = self._marks, defaultdict(list)
        marks.anchor_blends(self._tables)
        for gradient in gradients:
            if gradient.forward.keys is None:  # The blends were made after it.
                marks.lose_blends(self._tables)
            for table, own in gradient.forward.keys or ():
                by_table[table].append(own)
        blends = marks.blends_of(self._tables)
        followed = {table for each in blends if each.base is None for table in each.tables}
        keys = {t: np.unique(np.concatenate(own)) for t, own in by_table.items() if t in followed}
        if not keys:
            yield
            return
        batch = self._trainer.prefetch(keys)
        before = self._trainer.evaluate(batch)
        try:
            yield
            for table, after in self._trainer.evaluate(batch).items():
                change = after - before[table]
                if (moved := change.any(axis=1)).any():
                    Blend.follow(marks.blends_of([table]), table, keys[table][moved], change[moved])
        except BaseException:
            marks.lose_blends(self._tables)
            raise
