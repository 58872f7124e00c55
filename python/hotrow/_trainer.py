"""Training through a worker's cache, for any framework. `hotrow.torch` wraps it for PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from hotrow import _native
from hotrow._arrays import ArrayLike, Place, Spans, deliver
from hotrow._checkpoints import Saves
from hotrow._ending import Writer
from hotrow._errors import InvalidArgumentError
from hotrow._inputs import Input, Inputs, in_order_of, inputs_of
from hotrow._keep_alive import keep_alive

if TYPE_CHECKING:
    from hotrow._store import Store


class Batch:
    """Inputs on their way through a `Trainer`. Their rows stay cached for as long as this lives."""

    def __init__(self, native: _native.Batch, inputs: list[Input], by_table: bool) -> None:
        self._native = native
        self._inputs = inputs
        self._by_table = by_table


class Trainer(Saves, Writer):
    """Trains tables of any size through a cache, alone or as one rank of a synchronous job.

    `Store.trainer` makes one. All calls but `prefetch` and `stats` are collective: every rank makes
    them in the same order, but one may call `evaluate`, `gradient_norms` or `snapshot` alone.
    Arrays, `timeout` and `stream` are as for `Cache.lookup`.

    Its `checkpoint` flushes and saves exactly the last step, by default of its own tables. Its
    `restore` discards gradients that await a step, and needs no `force` for the lease of an
    earlier attempt with the same `job` name.

    Attributes:
        device: "cpu" or "cuda:N".
        rank: This process's, from 0.
        world_size: The number of ranks.
    """

    def __init__(self, store: Store, native: _native.Trainer, dims: dict[str, int]) -> None:
        self._native: _native.Trainer = native
        self._dims = dims
        self.device: str = native.stats()["device"]
        self.rank = native.rank
        self.world_size = native.world_size
        self._lent: list[tuple[Place, object]] = []  # Arrays that the next step may read.
        Writer.__init__(self, store)

    def __repr__(self) -> str:
        return f"<hotrow.Trainer, rank {self.rank} of {self.world_size}, on {self.device}>"

    def __enter__(self) -> Trainer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def prefetch(self, inputs: Inputs, *, stream: int | None = None) -> Batch:
        """Copies the inputs and starts to fetch their rows.

        Call it for coming batches before the `forward` of the current one.

        Args:
            inputs: A dict of keys or `Bags` by table, or a list of pairs of those. Rows and
                gradients are then a dict or a list likewise.
            stream: The cudaStream_t to work on.
        """
        with Place(self.device, stream) as place:
            ready = inputs_of(inputs, self._dims, place)
            native = self._native.prefetch([each.feature for each in ready], place.stream)
        return Batch(native, ready, isinstance(inputs, Mapping))

    def forward(
        self,
        batch: Batch,
        *,
        out: ArrayLike | None = None,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> Any:
        """Returns the batch's rows as of the last step. The first takes the write lease."""
        return self._rows(self._native.forward, batch, out, timeout, stream)

    def evaluate(
        self,
        batch: Batch,
        *,
        out: ArrayLike | None = None,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> Any:
        """As `forward`, but it takes no lease, and `backward` cannot follow."""
        return self._rows(self._native.evaluate, batch, out, timeout, stream)

    def backward(
        self,
        batch: Batch,
        gradients: ArrayLike,
        *,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> None:
        """Copies the gradients of a `forward`'s rows, of any dtype, for the next step."""
        with Place(self.device, stream) as place:
            arrays = _gradients_for(batch, gradients, place)
            self._native.backward(batch._native, arrays, timeout, place.stream)

    def backward_in_place(
        self,
        batch: Batch,
        gradients: ArrayLike,
        *,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> None:
        """As `backward`, but the next step may read the gradients where they lie.

        It keeps them alive. Do not change them before that step, in the order of its stream.
        """
        with Place(self.device, stream) as place:
            arrays = _gradients_for(batch, gradients, place)
            self._lend(batch._native, arrays, arrays, timeout, place)

    def gradient_norms(
        self, norm_type: float = 2.0, *, timeout: float | None = None, stream: int | None = None
    ) -> dict[str, float]:
        """By table, the p-norm of the gradient that a step would now apply, over all ranks."""
        norms = self._native.gradient_norms(norm_type, timeout, Place(self.device, stream).stream)
        return dict(zip(sorted(self._dims), norms, strict=True))

    def renorm(
        self,
        batch: Batch,
        max_norm: float,
        norm_type: float = 2.0,
        *,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> None:
        """Scales the batch's rows whose p-norm is above `max_norm` down to it, for good."""
        on = Place(self.device, stream).stream
        self._native.renorm(_checked(batch)._native, max_norm, norm_type, timeout, on)

    def step(
        self,
        lr: float | Mapping[str, float] | None = None,
        *,
        loss_scale: float | None = None,
        skip: bool = False,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> bool:
        """Takes one optimizer step on each row that has a gradient. Returns false if skipped.

        Args:
            lr: For this step only, for all tables or by table. None: each table's own.
            loss_scale: Gradients are divided by this, and a NaN or an infinity in one, on any rank,
                makes all skip the step. Without it such a gradient is an error.
            skip: True on any rank makes all discard their gradients.
            timeout: In seconds. None: the trainer's.
            stream: The cudaStream_t to work on.
        """
        return self._step(lr, loss_scale, bool(skip), True, timeout, stream)

    def queue_step(
        self,
        lr: float | Mapping[str, float] | None = None,
        *,
        loss_scale: float | None = None,
        skip: bool = False,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> None:
        """As `step`, but a lone rank does not wait for its GPU.

        The error for a NaN or an overflow then comes from a later `queue_step`, or at the latest
        from the next `step` or call that flushes. That call has still done its own work.
        """
        self._step(lr, loss_scale, bool(skip), False, timeout, stream)

    def all_reduce(
        self, values: ArrayLike, *, timeout: float | None = None, stream: int | None = None
    ) -> None:
        """Replaces float32 `values` with their mean over the ranks, or sum, like gradients."""
        with Place(self.device, stream) as place:
            self._native.all_reduce(place.output(values, "values"), timeout, place.stream)

    def join(
        self,
        dense_weights: ArrayLike | None = None,
        *,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> None:
        """For a rank with no more batches: takes part in the others' calls until all have joined.

        Then float32 `dense_weights` become those of a rank that joined last.
        """
        with Place(self.device, stream) as place:
            weights = (
                None if dense_weights is None else place.output(dense_weights, "dense_weights")
            )
            self._native.join(weights, timeout, place.stream)

    def flush(self, *, timeout: float | None = None) -> None:
        """Returns when the store holds every step of every rank, safe from power loss."""
        self._native.flush(timeout)

    def release(self, *, timeout: float | None = None) -> None:
        """Flushes and gives up the write lease until the next `forward`."""
        self._native.release(timeout)

    def snapshot(self, name: str, *, timeout: float | None = None) -> None:
        """A checkpoint that `keep` spares. The other ranks take part from their next call."""
        self._native.snapshot(name, timeout)

    def resume(self, name: str, *, timeout: float | None = None) -> None:
        """Restores a checkpoint if the last job was cut short, or the tables are empty.

        Otherwise it does nothing if the tables have the checkpoint's rows, and fails if not.
        """
        self._native.resume(name, timeout)

    def stats(self) -> dict[str, Any]:
        """This rank's `steps`, `hits`, `misses`, `rows`, seconds `waiting` for rows, and more."""
        return self._native.stats()

    def _end(self, suspends: bool, timeout: float | None) -> None:
        (self._native.suspend if suspends else self._native.close)(timeout)
        self._lent = []

    def _lend(
        self,
        batch: _native.Batch,
        gradients: Spans,
        owners: object,
        timeout: float | None,
        place: Place,
    ) -> None:
        self._lent.append((place, owners))  # A call that fails may have taken them too.
        self._native.backward_in_place(batch, gradients, timeout, place.stream)

    def _step(
        self,
        lr: float | Mapping[str, float] | None,
        loss_scale: float | None,
        skip: bool,
        waits: bool,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> bool:
        by_table = dict(lr) if lr is not None and isinstance(lr, Mapping) else None
        one = lr if by_table is None else None
        place, lent = Place(self.device, stream), len(self._lent)
        self._note_step()
        try:
            applied = self._native.step(
                one, by_table or {}, loss_scale, skip, waits, timeout, place.stream
            )
        finally:
            for source, owners in self._lent[:lent]:
                if source.outlives_call(place):
                    keep_alive(owners, self.device, place.stream)
        del self._lent[:lent]  # After a failure, the trainer may still have them.
        return applied

    def _rows(
        self,
        call: Callable[[_native.Batch, list[_native.Array], object, object], None],
        batch: Batch,
        out: ArrayLike | None,
        timeout: float | None,
        stream: int | None,
    ) -> Any:
        with Place(self.device, stream) as place:
            inputs = _checked(batch)._inputs
            rows = (
                [each.new_rows(place) for each in inputs]
                if out is None
                else in_order_of(out, inputs, "out")
            )
            pairs = list(zip(inputs, rows, strict=True))
            targets = [each.checked(place.output(array), "out") for each, array in pairs]
            call(batch._native, targets, timeout, place.stream)
        if out is None:
            rows = [deliver(array, each.keys) for each, array in pairs]
        if not batch._by_table:
            return rows
        return {each.feature[0]: array for each, array in zip(inputs, rows, strict=True)}


def _gradients_for(batch: Batch, gradients: ArrayLike, place: Place) -> list[_native.Array]:
    inputs = _checked(batch)._inputs
    return [
        each.checked(place.rows(array, "gradients", each.dim), "gradients")
        for each, array in zip(inputs, in_order_of(gradients, inputs, "gradients"), strict=True)
    ]


def _checked(batch: object) -> Batch:
    if not isinstance(batch, Batch):
        raise InvalidArgumentError(
            f"batch is a {type(batch).__name__}, but must come from prefetch"
        )
    return batch
