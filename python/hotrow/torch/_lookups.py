"""Where a module's rows come from: its job once it has trained, and otherwise a serving cache."""

from __future__ import annotations

import contextlib
import copy
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from hotrow import _native, binding
from hotrow._arrays import Place
from hotrow._table import Table
from hotrow._trainer import Trainer
from hotrow.torch import _operator
from hotrow.torch._ahead import Lookahead
from hotrow.torch._autograd import track
from hotrow.torch._features import Features, renormed
from hotrow.torch._options import Options, for_layer
from hotrow.torch._tensors import refuse_capture

_CPU = torch.device("cpu")


class _Doorbell:
    """In the key-value store through which torch's ranks have met."""

    def __init__(self) -> None:
        self._store = dist.distributed_c10d._get_default_store()

    def put(self, key: str, text: str) -> None:
        with contextlib.suppress(RuntimeError):  # The process that held the store has gone.
            self._store.set(f"hotrow/{key}", text)

    def get(self, key: str) -> str | None:
        with contextlib.suppress(RuntimeError):
            if self._store.check([f"hotrow/{key}"]):
                return self._store.get(f"hotrow/{key}").decode()
        return None


class _Torch:
    def trainer_defaults(self) -> dict[str, Any]:
        ranks = (
            {"rank": dist.get_rank(), "world_size": dist.get_world_size()} if _has_ranks() else {}
        )
        return {"threads": torch.get_num_threads(), **ranks}

    def doorbell(self) -> binding.Doorbell | None:
        return _Doorbell() if _has_ranks() else None


class Lookups:
    """A module's `Layer`, read into tensors.

    Attributes:
        layer: The module's.
        device: The option.
        result_device: That of the last lookup.
        renorm: The module's `max_norm` and `norm_type`, if it has the first.
    """

    def __init__(self, tables: Sequence[Table], options: Options) -> None:
        size = options.get("cache_size", "256MiB")
        self.layer = binding.Layer(tables, _Torch(), size, for_layer(options))
        self.device = str(options.get("device", "auto"))
        self.result_device = _CPU
        self.renorm: tuple[float, float] | None = None
        self._timeout = options.get("timeout")
        self._trainable = frozenset(self.layer.trainable)
        self._start_afresh()

    def __deepcopy__(self, memo: dict[int, Any]) -> Lookups:
        twin = copy.copy(self)
        twin.layer = copy.deepcopy(self.layer, memo)
        twin._start_afresh()
        return twin

    def _start_afresh(self) -> None:
        self._handle = _operator.register(self)
        self._ahead: weakref.WeakKeyDictionary[binding.Job, Lookahead] = weakref.WeakKeyDictionary()
        self._batch: _native.Batch | None = None  # Of the lookup for training that is under way.

    def start_job(self) -> binding.Job:
        """Returns the module's job, which it first joins or starts if need be."""
        return self.layer.start_job(self._device_for(self.result_device))

    def prefetch(self, features: Features, keys_only: bool, train: bool) -> None:
        """Starts to fetch rows for a coming `lookup`, if that will be through a job."""
        refuse_capture(self.result_device)
        if (job := self._job(train)) is not None:
            plain = features.for_library(self._renorms_results(job, train))
            self._ahead_in(job).add(plain, keys_only, self._starter(job.trainer))

    def lookup(
        self, features: Features, parameter: torch.Tensor | None, train: bool
    ) -> dict[int, torch.Tensor]:
        """The rows of each feature that has a table, by its index, on `result_device`.

        With the module's `parameter` they get gradients, and to `train` it takes the lease at once.
        """
        refuse_capture(self.result_device)
        job = self._job(train)
        renorms_results = self._renorms_results(job, train)
        plain = features.for_library(renorms_results)
        chosen = [index for index, table in enumerate(plain.tables) if table is not None]
        if _operator.is_watched(plain.keys):
            dims = [self.layer.tables[plain.tables[index] or ""].dim for index in chosen]
            found = _operator.lookup(self._handle, plain, dims, train, self.result_device)
        else:
            found = self._read(job, plain, chosen, train, self.result_device)
        if renorms_results and self.renorm is not None:
            found = [renormed(tensor, *self.renorm) for tensor in found]
        rows = dict(zip(chosen, found, strict=True))
        if parameter is not None and (learning := _among(self._trainable, plain)):
            shapes = [tuple(rows[index].shape) for index in learning]
            if job is not None and train:
                forward = binding.Forward(shapes, self._batch, job.lease)
                self._batch = None
            else:
                later = functools.partial(_start, self._trainable, self.result_device, plain.copy())
                forward = binding.Forward(shapes, later, renorm=self.renorm)
            tracked = track(parameter, [rows[index] for index in learning], self.layer, forward)
            rows.update(zip(learning, tracked, strict=True))
        return rows if plain is features else features.pool(rows)

    def read(self, features: Features, train: bool, result: torch.device) -> list[torch.Tensor]:
        """The operator's work."""
        chosen = [index for index, table in enumerate(features.tables) if table is not None]
        return self._read(self._job(train), features, chosen, train, result)

    def _read(
        self,
        job: binding.Job | None,
        features: Features,
        chosen: list[int],
        train: bool,
        result: torch.device,
    ) -> list[torch.Tensor]:
        rows = {} if job is None else self._from_job(job, features, train, result)
        if len(rows) != len(chosen):
            rows |= self._from_cache(features, [i for i in chosen if i not in rows], result)
        return [rows[i] if rows[i].device == result else rows[i].to(result) for i in chosen]

    def _job(self, train: bool) -> binding.Job | None:
        if (job := self.layer.job) is not None or not self._trainable:
            return job
        # Another module's job is ahead of the store.
        return self.start_job() if train else self.layer.shared_job()

    def _renorms_results(self, job: binding.Job | None, train: bool) -> bool:
        """Rather than the stored rows, which only the module's job may change."""
        if self.renorm is None:
            return False
        if job is None or job is not self.layer.job:
            return True
        # A rank may be evaluating alone, and the others' steps must not depend on that.
        return not train and (job.lease is None or job.trainer.world_size > 1)

    def _from_job(
        self, job: binding.Job, features: Features, train: bool, result: torch.device
    ) -> dict[int, torch.Tensor]:
        batch = self._ahead_in(job).take(features, self._starter(job.trainer))
        chosen = _among(self._trainable, features)
        rows = self._new_rows(features, chosen, _memory_for(job.trainer.device, result))
        job.read(batch, rows, train, None if self._renorms_results(job, train) else self.renorm)
        if train:
            self._batch = batch
            job.readers.add(self.layer)
        return dict(zip(chosen, rows, strict=True))

    def _from_cache(
        self, features: Features, chosen: list[int], result: torch.device
    ) -> dict[int, torch.Tensor]:
        cache = self.layer.serving_cache(self._device_for(result))
        place = Place(cache.device)
        where = _memory_for(cache.device, result)
        rows = self._new_rows(features, chosen, where)
        targets = [place.output(tensor) for tensor in rows]
        inputs = features.native(chosen, place, where)
        cache._native.lookup(inputs, targets, [], "initial", "fetch", self._timeout, place.stream)
        return dict(zip(chosen, rows, strict=True))

    def _new_rows(
        self, features: Features, chosen: list[int], where: torch.device
    ) -> list[torch.Tensor]:
        tables = self.layer.tables
        shapes = ((features.row_count(i), tables[features.tables[i] or ""].dim) for i in chosen)
        return [torch.empty(shape, dtype=torch.float32, device=where) for shape in shapes]

    def _ahead_in(self, job: binding.Job) -> Lookahead:
        if (ahead := self._ahead.get(job)) is None:
            ahead = self._ahead[job] = Lookahead()
        return ahead

    def _starter(self, trainer: Trainer) -> Callable[[Features], _native.Batch]:
        return lambda features: _start(self._trainable, self.result_device, features, trainer)

    def _device_for(self, result: torch.device) -> str:
        if self.device in ("auto", "cuda") and result.type == "cuda":
            return str(result)
        return "cpu" if self.device == "auto" else self.device


def _has_ranks() -> bool:
    return dist.is_available() and dist.is_initialized()


def _among(tables: frozenset[str], features: Features) -> list[int]:
    return [index for index, table in enumerate(features.tables) if table in tables]


def _start(
    tables: frozenset[str], result: torch.device, features: Features, trainer: Trainer
) -> _native.Batch:
    place = Place(trainer.device)
    inputs = features.native(_among(tables, features), place, _memory_for(trainer.device, result))
    return trainer._native.prefetch(inputs, place.stream)


def _memory_for(library: str, result: torch.device) -> torch.device:
    """Where a cache on `library` is to write rows that end up on `result`."""
    return torch.device(library) if result.type == "cuda" else _CPU
