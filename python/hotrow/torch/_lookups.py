"""Where a module's rows come from: its job once it has trained, and otherwise a serving cache."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from hotrow import _native, binding
from hotrow._arrays import Keys, Place
from hotrow._errors import FailedPreconditionError
from hotrow._table import Table
from hotrow._trainer import Trainer
from hotrow.torch import _operator
from hotrow.torch._ahead import Lookahead
from hotrow.torch._autograd import track
from hotrow.torch._data_parallel import has_ranks
from hotrow.torch._doorbell import Doorbell
from hotrow.torch._features import Features, renormed
from hotrow.torch._options import Options, for_layer
from hotrow.torch._results import Columns, ResultForm, columns_of
from hotrow.torch._selection import Dims, Selection, select
from hotrow.torch._tensors import ROW_DTYPES, is_capturing, refuse_capture
from hotrow.torch._trust import Trust

_CPU = torch.device("cpu")


class _Torch:
    def trainer_defaults(self) -> dict[str, Any]:
        ranks = (
            {"rank": dist.get_rank(), "world_size": dist.get_world_size()} if has_ranks() else {}
        )
        return {"threads": torch.get_num_threads(), **ranks}

    def doorbell(self) -> binding.Doorbell | None:
        return Doorbell() if has_ranks() else None


class Lookups:
    """A module's `Layer`, read into tensors.

    Attributes:
        layer: The module's.
        device: The option.
        live_rows: The option.
        result_device: That of the last lookup.
        renorm: The module's `max_norm` and `norm_type`, if it has the first.
        side_by_side: A collection's features from left to right, if it wants them in one matrix.
    """

    def __init__(self, tables: Sequence[Table], options: Options) -> None:
        size = options.get("cache_size", "256MiB")
        self.layer = binding.Layer(tables, _Torch(), size, for_layer(options))
        self.device = str(options.get("device", "auto"))
        self.live_rows = bool(options.get("live_rows", False))
        self.result_device = _CPU
        self.renorm: tuple[float, float] | None = None
        self.side_by_side: tuple[str, ...] | None = None
        self._timeout = options.get("timeout")
        self._misses = options.get("misses", "fetch")
        self._tables: Dims = frozenset((table.name, table.dim) for table in tables)
        self._trainable: Dims = frozenset(t for t in self._tables if t[0] in self.layer.trainable)
        self._frozen: Dims = self._tables - self._trainable
        self._start_afresh()

    def __deepcopy__(self, memo: dict[int, Any]) -> Lookups:
        twin = copy.copy(self)
        twin.layer = copy.deepcopy(self.layer, memo)
        if self.layer.trainable and not self.live_rows:
            twin.layer.blend = self.layer.rows_now()
        twin._start_afresh()
        return twin

    def _start_afresh(self) -> None:
        self._handle = _operator.register(self)
        self._ahead: weakref.WeakKeyDictionary[binding.Job, Lookahead] = weakref.WeakKeyDictionary()
        self._has_prefetched = False
        self._batch: _native.Batch | None = None  # Of the lookup for training that is under way.
        self._in_operator: Features | None = None  # Its arguments cannot carry their stamp.
        self._gradient_trust = Trust()
        self._changes_at_blend = 0

    def start_job(self) -> binding.Job:
        """Returns the module's job, which it first joins or starts if need be."""
        return self.layer.job or self.layer.start_job(self._device_for(self.result_device))

    def ahead(self) -> Lookahead | None:
        """The batches that have been prefetched for a coming `lookup`, if any ever were."""
        job = self._job(train=False) if self._has_prefetched else None
        return None if job is None else self._ahead.get(job)

    def prefetch(self, features: Features, keys_only: bool, train: bool) -> None:
        """Starts to fetch rows for a coming `lookup`, if that will be through a job."""
        refuse_capture(self.result_device)
        if (job := self._job(train)) is not None:
            plain = features.for_library(self._renorms_results(job, train))
            self._ahead_in(job).add(plain, keys_only, self._starter(job.trainer), features)

    def lookup(
        self, features: Features, parameter: torch.Tensor | None, train: bool, dtype: torch.dtype
    ) -> Sequence[torch.Tensor]:
        """The rows of each feature that has a table, on `result_device`.

        If they are wanted `side_by_side` and can be written so, it gives that one matrix instead.
        With the module's `parameter` they get gradients, and to `train` it takes the lease at once.
        """
        result = self.result_device
        if is_capturing(result):
            self._check_capture(parameter is not None)
        job = self._job(train)
        blend = None if self.layer.blend is None else self._blend_with_offsets(job, train)
        renorms_results = self._renorms_results(job, train)
        changes_results = renorms_results or blend is not None
        plain = features.for_library(changes_results)
        chosen = select(plain.tables, self._tables)
        if plain is features and not changes_results and dtype in ROW_DTYPES:
            form = ResultForm(result, dtype, self._columns(plain, chosen))
        else:  # Torch has more to do, and rounds only after that.
            form = ResultForm(result)
        if _operator.is_watched(plain.keys):
            self._in_operator = plain
            try:
                rows = _operator.lookup(self._handle, plain, chosen.dims, train, form)
            finally:
                self._in_operator = None
        else:
            rows = self._read(job, plain, train, form)
        if blend is not None:
            for own, (table, keys) in zip(rows, _keys_of(plain, chosen), strict=True):
                if (offsets := blend.offsets_of(table, keys)) is not None:
                    own.add_(torch.from_numpy(offsets).to(result))
        if renorms_results and self.renorm is not None:
            rows = [renormed(tensor, *self.renorm) for tensor in rows]
        if dtype is not form.dtype and plain is features and rows:
            floats, rows = rows, chosen.new_rows(chosen.of(plain.row_counts()), result, dtype)
            torch._foreach_copy_(rows, floats)
        tracked: Sequence[torch.Tensor] = rows
        if parameter is not None:
            forward = self._forward(job if train else None, plain, renorms_results)
            tracked = self._tracked(forward, plain, chosen, rows, parameter, form.columns)
        if plain is features:
            return tracked
        pooled = features.pool(dict(zip(chosen.indices, tracked, strict=True)))
        return [tensor.to(dtype) for tensor in pooled.values()]

    def read(self, features: Features, train: bool, form: ResultForm) -> list[torch.Tensor]:
        """The operator's work."""
        if (own := self._in_operator) is not None and own.keys is features.keys:
            features.stamp = own.stamp if own.offsets is features.offsets else None
        return self._read(self._job(train), features, train, form)

    def _blend_with_offsets(self, job: binding.Job | None, train: bool) -> binding.Blend | None:
        """The layer's, unless it is the same as the rows."""
        layer, blend = self.layer, self.layer.blend
        assert blend is not None
        why = "a copy of a hotrow module corrects its rows on the host at every call"
        refuse_capture(self.result_device, why, "make it with live_rows=True")
        if job is not None:
            job.settle_for_blends(train)
        elif self._changes_at_blend != layer.changes()[0] and not blend.is_lost:
            for other in layer.jobs_with(layer.trainable):  # The offsets are from the latest rows.
                if other.trainer.world_size == 1:
                    other.flush()
            self._changes_at_blend = layer.changes()[0]
            layer.drop_cache()
        if blend.is_lost:
            raise refusal_of_lost_blend()
        if blend.differs():
            return blend
        if train and self.renorm is not None and not layer.has_original():
            layer.blend = None  # This forward changes the rows, which are the layer's own by now.
        return None

    def _columns(self, features: Features, chosen: Selection) -> Columns | None:
        """They need a row for each bag of each feature, and all to come from one place."""
        if (order := self.side_by_side) is None or (self._frozen and self._trainable):
            return None
        if len(set(chosen.of(features.row_counts()))) != 1:
            return None
        return columns_of(features.names, order, tuple(chosen.dims))

    def _check_capture(self, learns: bool) -> None:
        """A graph replays the serving cache's lookup, and nothing that Python does around it."""
        result, layer = self.result_device, self.layer
        if self._job(train=False) is not None:
            refuse_capture(result)
        if learns:
            refuse_capture(result, "a hotrow module's rows need gradients", "use torch.no_grad()")
        if self._misses != "async":
            refuse_capture(result, "a hotrow module waits for misses", 'give it misses="async"')
        if layer.loaded is not None:
            why = "a hotrow module checks at every call that its rows are the loaded state's"
            refuse_capture(result, why, "make it with live_rows=True")
        if layer.cache_device != str(result):
            why = f"a hotrow module has no cache on {result}"
            refuse_capture(result, why, "make it for that GPU, and call it once before the capture")

    def _forward(
        self, job: binding.Job | None, features: Features, owes_renorm: bool
    ) -> binding.Forward:
        """Of the features whose rows can train. `job` has read them to train."""
        learning = select(features.tables, self._trainable)
        counts = learning.of(features.row_counts())
        shapes: list[tuple[int, ...]] = list(zip(counts, learning.dims, strict=True))
        blends = self.layer.marks.blends_of(self.layer.trainable if job is None else job.tables)
        keys = _keys_of(features, learning) if blends else None
        if job is not None:
            batch, self._batch = self._batch, None
            return binding.Forward(shapes, batch, job.lease, None, keys)
        later = functools.partial(_start, self._trainable, self.result_device, features.copy())
        return binding.Forward(shapes, later, None, self.renorm if owes_renorm else None, keys)

    def _tracked(
        self,
        forward: binding.Forward,
        features: Features,
        chosen: Selection,
        rows: list[torch.Tensor],
        parameter: torch.Tensor,
        columns: Columns | None,
    ) -> Sequence[torch.Tensor]:
        """The `rows`, with gradients for those that can train."""
        learning = select(features.tables, self._trainable)
        if not learning.indices:
            return rows
        if len(learning.indices) == len(chosen.indices):
            return track(parameter, rows, self.layer, forward, self._gradient_trust, columns)
        by_index = dict(zip(chosen.indices, rows, strict=True))
        own = [by_index[index] for index in learning.indices]
        tracked = track(parameter, own, self.layer, forward, self._gradient_trust)
        by_index.update(zip(learning.indices, tracked, strict=True))
        return list(by_index.values())

    def _read(
        self, job: binding.Job | None, features: Features, train: bool, form: ResultForm
    ) -> list[torch.Tensor]:
        if job is None:
            return self._from_cache(features, select(features.tables, self._tables), form)
        trained = select(features.tables, self._trainable)
        rows = self._from_job(job, features, trained, train, form)
        if not self._frozen or not (frozen := select(features.tables, self._frozen)).indices:
            return rows
        rows += self._from_cache(features, frozen, form)
        by_index = dict(zip(trained.indices + frozen.indices, rows, strict=True))
        return [by_index[index] for index in sorted(by_index)]

    def _job(self, train: bool) -> binding.Job | None:
        if (job := self.layer.job) is not None or not self._trainable:
            return job
        # Another module's job is ahead of the store.
        return self.start_job() if train else self.layer.shared_job()

    def _renorms_results(self, job: binding.Job | None, train: bool) -> bool:
        """Rather than the stored rows, which only the module's job may change."""
        if self.renorm is None:
            return False
        if job is None or job is not self.layer.job or self.layer.blend is not None:
            return True
        # A rank may be evaluating alone, and the others' steps must not depend on that.
        return not train and (job.lease is None or job.trainer.world_size > 1)

    def _from_job(
        self,
        job: binding.Job,
        features: Features,
        chosen: Selection,
        train: bool,
        form: ResultForm,
    ) -> list[torch.Tensor]:
        result = form.device
        if self._has_prefetched and (ahead := self._ahead.get(job)) is not None:
            batch = ahead.take(features, self._starter(job.trainer))
        else:
            batch = _start(self._trainable, result, features, job.trainer)
        where = _memory_for(job.trainer.device, result)
        rows, by_feature = form.new_results(chosen, features.row_counts(), where)
        renorms_rows = self.renorm is not None and not self._renorms_results(job, train)
        job.read(batch, by_feature, train, self.renorm if renorms_rows else None)
        if train:
            self._batch = batch
            job.readers.add(self.layer)
        return rows if where == result else [tensor.to(result) for tensor in rows]

    def _from_cache(
        self, features: Features, chosen: Selection, form: ResultForm
    ) -> list[torch.Tensor]:
        result = form.device
        cache = self.layer.serving_cache(self._device_for(result))
        place = Place(cache.device)
        where = _memory_for(cache.device, result)
        rows, by_feature = form.new_results(chosen, features.row_counts(), where)
        inputs, targets = features.native(chosen.tables, place, where), place.outputs(by_feature)
        misses, timeout = self._misses, self._timeout
        cache._native.lookup(inputs, targets, [], "initial", misses, timeout, place.stream)
        return rows if where == result else [tensor.to(result) for tensor in rows]

    def _ahead_in(self, job: binding.Job) -> Lookahead:
        if (ahead := self._ahead.get(job)) is None:
            ahead = self._ahead[job] = Lookahead()
            self._has_prefetched = True
        return ahead

    def _starter(self, trainer: Trainer) -> Callable[[Features], _native.Batch]:
        return lambda features: _start(self._trainable, self.result_device, features, trainer)

    def _device_for(self, result: torch.device) -> str:
        if self.device in ("auto", "cuda") and result.type == "cuda":
            return str(result)
        return "cpu" if self.device == "auto" else self.device


def refusal_of_lost_blend() -> FailedPreconditionError:
    """For a copy or an average whose rows are no longer known."""
    return FailedPreconditionError(
        "this module is a copy or an average of rows that are no longer known: those are kept "
        "through the steps of a lone rank and in a state_dict(), but not with several ranks, "
        "max_norm, a restore, a write to the table, or weights that are saved apart. To go back to "
        "earlier rows, load a state_dict(), or to copy and average only the dense weights, make "
        "the module with live_rows=True"
    )


def _keys_of(features: Features, chosen: Selection) -> list[tuple[str, Keys]]:
    """A copy of each chosen feature's, on the host, with its table."""
    parts = features.keys.to("cpu", torch.int64, copy=True).split_with_sizes(features.key_counts)
    pairs = zip(chosen.tables, parts, strict=True)
    return [(table, part.numpy()) for table, part in pairs if table is not None]


def _start(
    tables: Dims, result: torch.device, features: Features, trainer: Trainer
) -> _native.Batch:
    place = Place(trainer.device)
    chosen = select(features.tables, tables)
    inputs = features.native(chosen.tables, place, _memory_for(trainer.device, result))
    return trainer._native.prefetch(inputs, place.stream)


@functools.cache
def _memory_for(library: str, result: torch.device) -> torch.device:
    """Where a cache on `library` is to write rows that end up on `result`."""
    return torch.device(library) if result.type == "cuda" else _CPU
