"""Opening a store, and its catalogue of tables."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, Literal

from hotrow import _native
from hotrow._cache import Cache
from hotrow._checkpoints import StoreCheckpoints
from hotrow._cluster import Cluster
from hotrow._ending import close_at_exit, close_writers
from hotrow._errors import FailedPreconditionError, InvalidArgumentError
from hotrow._models import StoreModels
from hotrow._paths import path_text
from hotrow._settings import listed_tables, spec_texts
from hotrow._table import Table
from hotrow._trainer import Trainer
from hotrow._transfer import StoreTransfers


def open(
    target: str | os.PathLike[str],
    *,
    memory: int | str | None = None,
    durability: Literal["sync", "log", "none"] = "log",
    threads: int = 0,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    timeout: float = 30.0,
    wait_for_server: bool = False,
    token: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    accept_loss: bool = False,
) -> Store:
    """Opens a store.

    Args:
        target: "hotrow://HOST:PORT[,HOST:PORT...]" for a server or any nodes of a cluster, or a
            directory, which is created if absent and which one store at a time can have open.
        memory: A directory's memory budget, in bytes or as a size such as "512MiB". None:
            1 GiB, or half of the container's memory if that is less.
        durability: What a directory's acknowledged writes survive: a loss of power, the death of
            the process, or only what follows a flush.
        threads: That one call on a directory may use. 0: one for each core.
        checkpoint_dir: Where a directory's checkpoints are. None: "checkpoints" within it,
            which leads to DIR.checkpoints if a server has put them there.
        timeout: Seconds, for every call that sets none.
        wait_for_server: Whether to keep trying until the time-out if nothing listens at `target`.
        token: For a server that has tokens. A store that is given one cannot be pickled.
        token_file: Has the token. With neither: HOTROW_TOKEN or HOTROW_TOKEN_FILE.
        ca_file: Turns TLS on, and names the authorities to trust. None: HOTROW_CA_FILE.
        accept_loss: Opens a directory whose log has lost acknowledged writes, and gives them up.
    """
    where = path_text(target, "target")
    if where.startswith("hotrow:/") and not isinstance(target, str):
        raise InvalidArgumentError(f"give a server's address as a string, not as the path {where}")
    saves = "" if checkpoint_dir is None else path_text(checkpoint_dir, "checkpoint_dir")
    if token is not None and (not isinstance(token, str) or not token.isascii() or "\0" in token):
        raise InvalidArgumentError("token must be a string of ASCII")  # It must not be shown.
    files = (_file_text(token_file, "token_file"), _file_text(ca_file, "ca_file"))
    waits, accepts = bool(wait_for_server), bool(accept_loss)
    native = _native.open(
        where, memory, durability, threads, saves, timeout, waits, token, *files, accepts
    )
    return Store(native, where, timeout, None if token else files)


def _file_text(path: object, name: str) -> str | None:
    text = None if path is None else path_text(path, name)
    return text and os.path.abspath(text)


def _reopen(
    target: str, timeout: float, token_file: str | None = None, ca_file: str | None = None
) -> Store:
    return open(target, timeout=timeout, token_file=token_file, ca_file=ca_file)


class Store(StoreCheckpoints, StoreTransfers, StoreModels):
    """A set of embedding tables, in a directory, on a server or on a cluster. It is thread-safe.

    `hotrow.open` makes one. It closes with `close`, with the last of its handles, or at exit. A
    server's store and tables also work after a fork, and can be pickled. Every `timeout` is in
    seconds, and None is the one given to `open`.

    Attributes:
        target: What was opened.
    """

    def __init__(
        self,
        native: _native.Store,
        target: str,
        timeout: float,
        files: tuple[str | None, str | None] | None,
    ) -> None:
        self._files = files
        self._native: _native.Store = native
        self._timeout = timeout
        self.target = target
        close_at_exit(self)

    def __repr__(self) -> str:
        return f"<hotrow.Store {self.target!r}>"

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.target.startswith("hotrow://"):
            raise FailedPreconditionError(
                "a store on a directory belongs to one process, and cannot be pickled or copied: "
                "to share tables between processes, run `hotrow serve`"
            )
        if self._files is None:
            raise FailedPreconditionError(
                "pickling this store would write its token out: open it with token_file=, or with "
                "HOTROW_TOKEN set"
            )
        return _reopen, (self.target, self._timeout, *self._files)

    def create_table(
        self,
        name: str,
        dim: int,
        *,
        dtype: Literal["fp32", "fp16", "bf16", "int8"] = "fp32",
        init: Literal["uniform", "normal", "zeros"] = "uniform",
        init_scale: float = 0.05,
        seed: int | None = None,
        optimizer: Literal["sgd", "adagrad", "rowwise_adagrad", "adam", "ftrl"] | None = None,
        lr: float = 0.01,
        betas: tuple[float, float] | None = None,
        ttl: float | None = None,
        timeout: float | None = None,
        **constants: float | None,
    ) -> Table:
        """Creates a table, or returns the one that has this name and the same spec.

        An `lr` or a `ttl` that has been altered since stays so.

        Args:
            name: 1 to 128 characters from A-Za-z0-9_.-
            dim: The values of a row, from 1 to 16,384.
            dtype: How they are stored. Calls take and give float32 whatever it is.
            init: How the row of an unknown key follows from `seed` and the key.
            init_scale: The bound of "uniform", or the deviation of "normal".
            seed: See `init`. None: a new table's follows from its name, and one that exists keeps
                its own.
            optimizer: What pushes and trainers apply. An int8 table takes none.
            lr: Its learning rate.
            betas: Adam's, by default (0.9, 0.999).
            ttl: Seconds after its last write at which a row expires. None: never.
            timeout: In seconds.
            **constants: The optimizer's `eps`, `weight_decay`, `initial_accumulator`, `beta1`,
                `beta2`, `ftrl_beta`, `l1` and `l2`.
        """
        spec: dict[str, object] = {"dim": dim, "dtype": dtype, "init": init, "seed": seed}
        spec |= {"init_scale": init_scale, "optimizer": optimizer, "lr": lr, "betas": betas}
        texts = spec_texts({**spec, "ttl": ttl, **constants})
        return Table(self, self._native.create_table(name, texts, timeout))

    def table(self, name: str, *, timeout: float | None = None) -> Table:
        """Returns a table that exists."""
        return Table(self, self._native.table(name, timeout))

    def tables(self, *, timeout: float | None = None) -> list[dict[str, Any]]:
        """Returns each table's name, generation and spec, sorted by name."""
        return self._native.tables(timeout)

    def alter_table(
        self,
        name: str,
        *,
        lr: float | None = None,
        ttl: float | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Changes a table's learning rate or its ttl (0: never), and returns its new spec."""
        return self._native.alter_table(name, lr, ttl, timeout)

    def drop_table(self, name: str, *, timeout: float | None = None) -> None:
        """Deletes a table with all its rows. It fails while a job or a model uses it."""
        self._native.drop_table(name, timeout)

    def cache(
        self,
        tables: Iterable[str | Table],
        size: int | str = "256MiB",
        *,
        device: object = "auto",
        max_staleness: float = 1.0,
        outage_staleness: float | None = None,
    ) -> Cache:
        """Makes one cache, with one budget, for all the tables.

        Args:
            tables: Tables of this store, or their names.
            size: In bytes, or such as "4GiB".
            device: "cpu", "cuda", "cuda:N" or a torch.device. "auto" takes a GPU if it can.
            max_staleness: No row is returned that the store replaced more seconds ago than this.
            outage_staleness: A longer bound, for while the store cannot be reached.
        """
        dims = self._dims_of(tables)
        native = _native.create_cache(
            self._native, list(dims), size, str(device), max_staleness, outage_staleness
        )
        return Cache(native, dims)

    def trainer(
        self,
        tables: Iterable[str | Table],
        cache_size: int | str = "256MiB",
        *,
        host_cache_size: int | str | None = None,
        device: object = "auto",
        threads: int = 0,
        publish_interval: float | None = 1.0,
        rank: int | None = None,
        world_size: int | None = None,
        average_gradients: bool = True,
        job: str | None = None,
        lease_duration: float = 30.0,
        restore: str | None = None,
        continue_unfinished: bool = False,
        insecure: bool = False,
        timeout: float | None = None,
    ) -> Trainer:
        """Makes one trainer, with one budget, for all the tables. It returns when all ranks have.

        Args:
            tables: Tables of this store that have an optimizer, or their names.
            cache_size: For this rank's rows with their optimizer state.
            host_cache_size: Pinned host memory, for the rows that a GPU's cache has no room for.
                None: twice `cache_size`, but at most a quarter of the host's for all its ranks.
            device: As for `cache`, but "auto" and "cuda" take GPU LOCAL_RANK if that is set.
            threads: That a step on the CPU uses. 0: the cores, shared by LOCAL_WORLD_SIZE.
            publish_interval: Seconds between writes of changed rows to the store. None: only when
                they are evicted or flushed.
            rank: None: RANK, and without that 0.
            world_size: None: WORLD_SIZE, and without that 1.
            average_gradients: Over the ranks. False: they are summed.
            job: The ranks meet under this name, and a newer attempt with the same name takes the
                write lease at once. None: HOTROW_JOB, and without that a name of its own.
            lease_duration: Seconds for which the write lease outlives a job that has died.
            restore: A checkpoint to start from.
            continue_unfinished: Whether to go on from the rows of a job that did not end cleanly,
                which may be of different steps. Without this or a restore, `forward` fails then.
            insecure: Whether ranks on several hosts may train on a store that has TLS. They send
                each other keys, rows and gradients without it.
            timeout: For meeting the other ranks, and for every call that sets none.
        """
        dims = self._dims_of(tables)
        options = {
            "cache_size": cache_size,
            "host_cache_size": host_cache_size,
            "device": str(device),
            "threads": threads,
            "publish_interval": publish_interval,
            "rank": rank,
            "world_size": world_size,
            "average_gradients": bool(average_gradients),
            "job": job,
            "lease_duration": lease_duration,
            "restore": restore,
            "continue_unfinished": bool(continue_unfinished),
            "insecure": bool(insecure),
            "timeout": timeout,
        }
        return Trainer(self, _native.create_trainer(self._native, list(dims), options), dims)

    def leases(self, *, timeout: float | None = None) -> list[dict[str, Any]]:
        """Returns the write leases of training jobs, sorted by job."""
        return self._native.leases(timeout)

    def break_lease(
        self, *, table: str | None = None, job: str | None = None, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """Ends the leases of a table or of a job, and returns them. A running job then fails."""
        return self._native.break_lease(table, job, timeout)

    def status(self, *, timeout: float | None = None) -> dict[str, Any]:
        """Returns the store's health, sizes, hits and tables, and a cluster's nodes and shards."""
        return self._native.status(timeout)

    def cluster(self, *, timeout: float | None = None) -> Cluster:
        """Returns the operations of the cluster that this store is."""
        return Cluster(self._native.cluster(timeout))

    def flush(self, *, timeout: float | None = None) -> None:
        """Makes every write acknowledged so far survive a loss of power."""
        self._native.flush(timeout)

    def close(self, *, timeout: float | None = None) -> None:
        """Closes its trainers, flushes and releases a directory, and makes later calls fail."""
        close_writers(self, timeout)
        self._native.close(timeout)

    def _dims_of(self, tables: Iterable[str | Table]) -> dict[str, int]:
        dims = {}
        for each in listed_tables(tables):
            table = each if isinstance(each, Table) else self.table(each)
            if table.store.target != self.target:
                raise InvalidArgumentError(
                    f'table "{table.name}" is in {table.store.target}, not in {self.target}'
                )
            dims[table.name] = table.dim
        return dims
