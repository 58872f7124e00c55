"""The tables of one layer of a model, with the job that trains them or the cache that serves."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Protocol

from hotrow import _native
from hotrow._cache import Cache
from hotrow._errors import FailedPreconditionError, InvalidArgumentError
from hotrow._store import Store
from hotrow._table import Table
from hotrow._trainer import Trainer
from hotrow.binding._blends import Blend
from hotrow.binding._forward import Gradient
from hotrow.binding._job import Job
from hotrow.binding._listener import Doorbell
from hotrow.binding._marks import Marks, marks_of
from hotrow.binding._skips import starting_job, watch

_LEAST_CACHE_BYTES = 64 << 10
_FOR_CACHE = ("max_staleness", "outage_staleness")

# Oldest first.
_layers: weakref.WeakKeyDictionary[Store, list[weakref.ref[Layer]]] = weakref.WeakKeyDictionary()


class Framework(Protocol):
    """What a layer asks of its framework when it starts a job."""

    def trainer_defaults(self) -> dict[str, Any]:
        """Arguments for `Store.trainer`, such as this process's `rank` and `world_size`."""

    def doorbell(self) -> Doorbell | None:
        """One that the framework's ranks share, if they are connected."""


class Layer:
    """The tables of one layer. Its job and its serving cache are made when first needed.

    A table has one writer, so layers of the same table share a job.

    Args:
        tables: All in one store.
        framework: See `Framework`.
        cache_size: For all the tables.
        options: Other arguments of `Store.trainer` and `Store.cache`, but not `device`.

    Attributes:
        store: That the tables are in.
        tables: By name.
        trainable: The names of those that have an optimizer, sorted.
        has_trained: Whether the layer has ever been part of a job.
        marks: What this process knows of the store's tables.
        gradients: By forward's number, those that backward has brought and nothing has cleared.
        set_aside: Cleared ones that only the program's own step would still apply.
        has_dropped_gradients: Whether some were let go of, as nothing seemed to want them.
        loaded_checked_at: The `changes` when the tables were last seen to hold the `loaded` rows.
        shares_tables: Whether another layer has ever had any of its trainable tables.
        scaled_without: Such layers whose gradients were scaled, while its own have yet to be.
        blend: What the layer gives in place of the trainable tables' rows, as a copy does.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        framework: Framework,
        cache_size: int | str,
        options: Mapping[str, Any],
    ) -> None:
        for table in tables:
            if not isinstance(table, Table):
                raise InvalidArgumentError(
                    f"a module takes a hotrow.Table, from store.create_table(), not {table!r:.60}"
                )
            if table.store.target != tables[0].store.target:
                raise InvalidArgumentError(
                    f"a module's tables must be in one store, "
                    f"not in {tables[0].store.target} and {table.store.target}"
                )
        self.store = tables[0].store
        self.tables = {table.name: table for table in tables}
        self.trainable = sorted(name for name, t in self.tables.items() if t.info["optimizer"])
        self.marks = marks_of(self.store)
        self.has_trained = False
        self.gradients: dict[int, Gradient] = {}
        self.set_aside: dict[int, Gradient] = {}
        self.has_dropped_gradients = False
        self.loaded_checked_at: tuple[int, int] | None = None
        self.shares_tables = False
        self.scaled_without: weakref.WeakSet[Layer] = weakref.WeakSet()
        self.blend: Blend | None = None
        self._originals: list[weakref.ref[Layer]] = []
        self._loaded: str | None = None
        self._framework = framework
        self._bytes = _native.bytes_of(cache_size, "cache_size")
        self._options = dict(options)
        if (host_size := options.get("host_cache_size")) is not None:
            self._options["host_cache_size"] = _native.bytes_of(host_size, "host_cache_size")
        self._job: Job | None = None
        self._cache: Cache | None = None
        self._cache_lock = threading.Lock()
        self._peers = _layers.setdefault(self.store, [])
        self.store._on_write = functools.partial(_note_write, self.marks, self._peers)
        for peer in self.peers():
            if not set(self.trainable).isdisjoint(peer.trainable):
                self.shares_tables = peer.shares_tables = True
        self._peers[:] = [weakref.ref(layer) for layer in (*self.peers(), self)]
        if self.trainable and options.get("world_size") is None:
            watch(self)

    def __reduce__(self) -> NoReturn:
        raise FailedPreconditionError(
            "a hotrow module cannot be pickled, as its rows are in the store: save the model's "
            "state_dict(), and make the module again from its tables. If it is an argument of a "
            "LightningModule, name it in save_hyperparameters(ignore=...)"
        )

    def __deepcopy__(self, memo: dict[int, object]) -> Layer:
        """Another layer of the same tables."""
        twin = Layer(list(self.tables.values()), self._framework, self._bytes, self._options)
        twin.loaded = self.loaded
        twin._originals = [each for each in (*self._originals, weakref.ref(self)) if each()]
        return twin

    @property
    def job(self) -> Job | None:
        """The one that the layer is part of, if any."""
        return None if self._job is None or self._job.closed else self._job

    @property
    def cache_device(self) -> str | None:
        """That of the serving cache, if there is one."""
        return None if self._cache is None else self._cache.device

    @property
    def loaded(self) -> str | None:
        """The checkpoint that a loaded state names, until the layer has trained from its rows."""
        return self._loaded

    @loaded.setter
    def loaded(self, name: str | None) -> None:
        self._loaded, self.loaded_checked_at = name, None
        # The job may outlive the layer, and is to leave the tables as the layer would see them.
        if (job := self.job) is not None and self.trains_in(job):
            job.loaded.pop(tuple(self.trainable), None)
            if name is not None:
                job.loaded[tuple(self.trainable)] = name

    def has_original(self) -> bool:
        """Whether it is a copy of a layer that is still there, whose rows it must not change."""
        return any(original() is not None for original in self._originals)

    def rows_now(self) -> Blend:
        """Those that it gives, as a value that later steps leave alone."""
        for job in self.jobs_with(self.trainable):
            job.settle_for_blends()
        return self.blend or Blend(self.marks, self.trainable, self.loaded)

    def trains_in(self, job: Job) -> bool:
        """Whether the job's rows are the layer's own, which a state that it loads may replace."""
        return self in job.readers and not self.has_original()

    def changes(self) -> tuple[int, int]:
        """Counts of this process's changes of the tables, and of those that the cache has heard."""
        own = sum(self.marks.changes[name] for name in self.trainable)
        return own, 0 if self._cache is None else self._cache._native.changes

    def peers(self) -> list[Layer]:
        """All layers of the store in this process, the oldest first."""
        return [layer for reference in self._peers if (layer := reference()) is not None]

    def jobs_with(self, tables: Sequence[str]) -> list[Job]:
        """The jobs that train any of the tables, whichever layers started them."""
        jobs = {job: None for layer in self.peers() if (job := layer.job) is not None}
        return [job for job in jobs if not set(job.tables).isdisjoint(tables)]

    def shared_job(self) -> Job | None:
        """The layer's job, or else another layer's that has all its trainable tables."""
        jobs = [self.job] if self.job else self.jobs_with(self.trainable)
        return jobs[0] if jobs and set(jobs[0].tables).issuperset(self.trainable) else None

    def start_job(self, device: str) -> Job:
        """Returns the layer's job, which it first joins or starts if need be. It is collective."""
        if (job := self.job) is not None:
            return job
        job = self.shared_job()
        if job is None and (others := self.jobs_with(self.trainable)):
            raise FailedPreconditionError(
                f'table "{min(set(others[0].tables).intersection(self.trainable))}" is being '
                "trained by another module, which lacks some of this one's tables: close() that "
                "one, or put the features of both in one EmbeddingBagCollection"
            )
        self._cache = None
        if job is None:
            size = self._share_of_budget(len(self.trainable))
            with starting_job(self):
                job = Job(self.new_trainer(self.trainable, size, device), self.doorbell())
        self._job = job
        self.has_trained = True
        return job

    def doorbell(self) -> Doorbell | None:
        """The framework's."""
        return self._framework.doorbell()

    def new_trainer(self, tables: list[str], size: int | str, device: str) -> Trainer:
        """A trainer with the layer's options and ranks. It is collective."""
        options = self._framework.trainer_defaults()
        if "world_size" in self._options:
            options.pop("rank", None)
        options |= {name: value for name, value in self._options.items() if name not in _FOR_CACHE}
        own = [self.tables.get(name, name) for name in tables]
        return self.store.trainer(own, size, device=device, **options)

    def serving_cache(self, device: str) -> Cache:
        """For the tables that the layer's job does not have."""
        elsewhere = self.trainable if self.job is not None else []
        with self._cache_lock:
            if self._cache is None or len(self._cache._dims) != len(self.tables) - len(elsewhere):
                self._cache = None
                tables = [table for name, table in self.tables.items() if name not in elsewhere]
                options = {
                    name: self._options[name] for name in _FOR_CACHE if name in self._options
                }
                size = self._share_of_budget(len(tables))
                self._cache = self.store.cache(tables, size, device=device, **options)
            return self._cache

    def drop_cache(self) -> None:
        """The next lookup outside a job makes a new serving cache."""
        self._cache = None

    def stats(self) -> dict[str, Any]:
        """The job's, or else the cache's, or else nothing."""
        if self.job is not None:
            return self.job.stats()
        return {} if self._cache is None else self._cache.stats()

    def layers_of_job(self) -> list[Layer]:
        """This layer, and those that share its job."""
        job = self.job
        if job is None or len(self._peers) == 1:
            return [self]
        return [each for each in self.peers() if each._job is job]

    def close(self) -> None:
        """Ends the job, for the layers that share it too, and frees the memory."""
        for layer in self.layers_of_job():
            layer.gradients, layer.set_aside = {}, {}
        if self.job is not None:
            self.job.close()
        self._job = self._cache = None

    def _share_of_budget(self, tables: int) -> int:
        share = self._bytes * tables // len(self.tables)
        return max(share, min(self._bytes, _LEAST_CACHE_BYTES))


def _note_write(marks: Marks, layers: list[weakref.ref[Layer]], table: str) -> None:
    """Blends cannot follow a write to the table itself, as the earlier rows were not read."""
    if not (blends := marks.blends_of([table])):
        return
    for layer in filter(None, [reference() for reference in layers]):
        # A copy that has outlived its original, and is the same as the table, has taken its place.
        blend = layer.blend
        if blend in blends and not (blend.base or blend.differs() or layer.has_original()):
            layer.blend = None
    marks.lose_blends([table])
