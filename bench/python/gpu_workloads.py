"""Times a GPU workload through hotrow.torch, beside torch's own module and a plain gather.

A line "figure NAME VALUE" is printed only once the rows behind it have been checked.
"""

import argparse
import cProfile
import math
import os
import pstats
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

import hotrow
import hotrow.torch
from hotrow.torch import KeyedJagged

LR = 0.125
PREFETCHED = 2
PROFILED_STEPS = 10
PROFILED_FUNCTIONS = 38
ROW_OVERHEAD_BYTES = 32
HOST_ROW_INDEX_BYTES = 32  # Of the GPU's cache, for each row that the host tier can hold.


@dataclass(frozen=True)
class Workload:
    """Batches of hashed keys, and what is done with them."""

    tables: int
    possible_keys: int  # Of each table.
    bags: int  # For each table in a batch.
    keys_per_bag: int | None  # None: a row for each key.
    optimizer: str | None  # None: serving.
    batches: int = 100
    dim: int = 128
    room: float = 1.25  # In the cache, as a share of the rows in use.
    uniform: bool = False

    @property
    def keys(self) -> int:
        """Of each table in a batch."""
        return self.bags * (self.keys_per_bag or 1)


_SGD = Workload(10, 1_600_000, 104_857, None, "sgd")
_SGD_CACHED = replace(_SGD, possible_keys=25_600_000, room=0.8)
WORKLOADS = {
    "sgd": _SGD,
    "adam": replace(_SGD, optimizer="adam"),
    "sgd_cached": _SGD_CACHED,
    "adam_cached": replace(_SGD_CACHED, optimizer="adam"),
    "pooled": Workload(26, 1_000_000, 8192, 10, "rowwise_adagrad", batches=30),
    "request": Workload(26, 100_000, 2048, 1, None, batches=16, room=8),
    "lookup": Workload(1, 4 << 20, 1 << 20, None, None, batches=16, dim=64, room=8, uniform=True),
}

# torch has no row-wise Adagrad.
TORCH_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.SparseAdam,
    "rowwise_adagrad": torch.optim.Adagrad,
}


def draw_keys(load: Workload, batches: int, device: torch.device) -> torch.Tensor:
    """Of shape (batches, tables, keys). No two tables have a key in common."""
    uniform = torch.rand(batches, load.tables, load.keys, dtype=torch.float64, device=device)
    if load.uniform:
        ranks = uniform * load.possible_keys
    else:
        exponent = 1 - 1.05
        ranks = (1 + uniform * ((load.possible_keys + 1) ** exponent - 1)) ** (1 / exponent)
    numbers = ranks.long() + (torch.arange(load.tables, device=device) << 32)[:, None]
    return numbers * 0x5851F42D4C957F2D  # Odd, so no two numbers give one key.


def seconds_each(work: Callable[[], object], count: int, device: torch.device) -> float:
    """The mean time of the `count` steps that `work` takes, until the device is idle."""
    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    work()
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - start) / count


class Benchmark:
    """One workload's batches and gradients, and its contenders."""

    def __init__(self, name: str, load: Workload, device: torch.device) -> None:
        self.name, self.load, self.device = name, load, device
        self.keys = draw_keys(load, load.batches, device)
        self.rows_in_use = len(torch.unique(self.keys))
        # Sums of these are exact, in any order.
        self.gradient = torch.randint(-8, 9, (load.tables, load.bags, load.dim), device=device) / 16
        self.names = [f"t{number}" for number in range(load.tables)]
        self.lengths = torch.full((load.tables * load.bags,), load.keys_per_bag or 1, device=device)
        self.host_seconds: dict[str, float] = {}  # By phase, of the last pass of steps.

    def report(self, variant: str, seconds: float, note: str = "") -> None:
        """Prints a figure in the workload's unit."""
        unit, value = {
            "request": ("us", seconds * 1e6),
            "lookup": ("gkeys_s", self.load.keys / seconds / 1e9),
        }.get(self.name, ("ms", seconds * 1e3))
        name = "_".join(filter(None, [self.name, variant, unit]))
        print(f"figure {name} {value:.4g} {note}", flush=True)

    def time_peers(self) -> None:
        """The peers have the rows in use in one matrix on the device, and get positions in it."""
        load = self.load
        batches = torch.unique(self.keys, return_inverse=True)[1].flatten(1)
        bag = torch.nn.EmbeddingBag(
            self.rows_in_use, load.dim, mode="sum", sparse=True, device=self.device
        )
        offsets = self.lengths.cumsum(0) - self.lengths
        weights = bag.weight.detach()
        optimizer = load.optimizer and TORCH_OPTIMIZERS[load.optimizer](bag.parameters(), lr=LR)

        def train(batch: torch.Tensor) -> None:
            assert optimizer
            bag(batch, offsets).backward(self.gradient.flatten(0, 1))
            optimizer.step()
            optimizer.zero_grad()

        if optimizer:
            self.report("embeddingbag", self._time_calls(train, batches[:20]))
            self.report("gather", self._time_calls(lambda b: weights.index_select(0, b), batches))
        else:
            with torch.no_grad():
                self.report("embeddingbag", self._time_calls(lambda b: bag(b, offsets), batches))

    def time_serving(self, store: hotrow.Store, profile: bool) -> None:
        """The module's lookups, once all keys hit."""
        tables = [store.create_table(name, dim=self.load.dim) for name in self.names]
        for number, table in enumerate(tables):
            for keys in torch.unique(self.keys[:, number]).cpu().split(1 << 16):
                table.assign(keys, torch.rand(len(keys), self.load.dim))
        module = self._module(tables, 0, freeze=True)
        batches = [self._input(keys) for keys in self.keys]
        for _ in range(3):
            self._time_calls(module, batches)
        misses = module.stats()["misses"]
        seconds = self._time_calls(module, batches * 10)
        stored = torch.from_numpy(tables[0].lookup(self.keys[0, 0].cpu()))
        if not torch.equal(module(batches[0])[self.names[0]].cpu(), stored):
            raise RuntimeError("the cache gave wrong rows")
        self.report("module", seconds, f"{module.stats()['misses'] - misses} keys missed")
        if profile:
            self._profile(lambda: [module(batch) for batch in batches[:PROFILED_STEPS]])
            self._profile_python(lambda: [module(batch) for batch in batches], len(batches))

    def time_training(self, store: hotrow.Store, profile: bool, publish: float | None) -> None:
        """The module's steps, after one pass that fills the cache."""
        spec: dict[str, Any] = {"dim": self.load.dim, "optimizer": self.load.optimizer, "lr": LR}
        tables = [store.create_table(name, seed=1, **spec) for name in self.names]
        some = max(PREFETCHED + 1, self.load.batches // 4)
        fresh = draw_keys(self.load, some, self.device) if self.load.room < 1 else None
        module = self._module(tables, self._host_rows(fresh), publish_interval=publish)
        sample = Sample(self, store.create_table("sample", seed=1, **spec))

        def measure(variant: str | None, batches: torch.Tensor, prefetched: int) -> None:
            before = Counter(_counts(module))
            steps = len(batches)
            seconds = seconds_each(
                lambda: self._train(module, batches, prefetched, variant),
                steps,
                self.device,
            )
            counts = Counter(_counts(module)) - before
            spent = ", ".join(f"{k} {1e3 * s / steps:.3f}" for k, s in self.host_seconds.items())
            note = (
                f"host ms: {spent}; waiting for rows {1e3 * counts['waiting'] / steps:.2f}; "
                f"in the background {1e3 * counts['fetching'] / steps:.2f}; "
                f"{counts['misses'] // steps} rows missed a step, "
                f"and {counts['host_hits'] // steps} came from the host tier"
            )
            sample.check(module, batches)
            if variant is None:
                print(
                    f"filled {self.rows_in_use} rows in {seconds * steps:.1f} s; {note}", flush=True
                )
            else:
                self.report(variant, seconds, note)

        measure(None, self.keys, PREFETCHED)
        measure("", self.keys, PREFETCHED)
        measure("no_prefetch", self.keys[:some], 0)
        if self.load.keys_per_bag is not None:
            measure("values", self.keys, PREFETCHED)
            measure("norm", self.keys, PREFETCHED)
        if profile:
            profiled = self.keys[some:][:PROFILED_STEPS]
            self._profile(lambda: self._train(module, profiled, PREFETCHED))
            sample.check(module, profiled)
            self._profile_python(lambda: self._train(module, self.keys, PREFETCHED), len(self.keys))
            sample.check(module, self.keys)
        if fresh is not None:
            measure("fresh", fresh, PREFETCHED)
        self._kept = module  # Letting go of it would write every cached row to the store.

    def _host_rows(self, fresh: torch.Tensor | None) -> int:
        """Room for all that the GPU lacks, as the peers keep the whole table in host memory."""
        if fresh is None:
            return 0
        rows = len(torch.unique(torch.cat([self.keys, fresh])))
        # A full cache keeps some slots free, for the steps and the batches that are under way.
        return rows - int(self.load.room * self.rows_in_use) + self.rows_in_use // 4

    def _module(
        self, tables: list[hotrow.Table], host_rows: int, **options: Any
    ) -> hotrow.torch.EmbeddingBagCollection:
        row_bytes = -(-(self.load.dim + tables[0].state_dim) // 4) * 16 + ROW_OVERHEAD_BYTES
        size = max(int(self.load.room * self.rows_in_use * row_bytes), 64 << 10)
        if self.device.type == "cuda":
            size += host_rows * HOST_ROW_INDEX_BYTES
        options["host_cache_size"] = host_rows * row_bytes
        mode = "none" if self.load.keys_per_bag is None else "sum"
        module = hotrow.torch.EmbeddingBagCollection(tables, mode, cache_size=size, **options)
        return module.to(self.device)

    def _input(self, keys: torch.Tensor) -> KeyedJagged | dict[str, torch.Tensor]:
        if self.load.keys_per_bag is None:
            return dict(zip(self.names, keys, strict=True))
        # It knows its features' sizes on the host, as TorchRec's batches do.
        counts = [self.load.keys] * self.load.tables
        return KeyedJagged(self.names, keys.flatten(), self.lengths, length_per_key=counts)

    def _train(
        self,
        module: hotrow.torch.EmbeddingBagCollection,
        batches: torch.Tensor,
        prefetched: int,
        variant: str | None = None,
    ) -> None:
        clock, one_tensor = time.perf_counter, variant == "values"
        prefetching = forward = backward = step = 0.0

        def prefetch(features: KeyedJagged | dict[str, torch.Tensor]) -> None:
            nonlocal prefetching
            if prefetched:
                start = clock()
                module.prefetch(features)
                prefetching += clock() - start

        gradients = [self.gradient.transpose(0, 1).flatten(1)] if one_tensor else [*self.gradient]
        for features in hotrow.torch.Prefetcher(map(self._input, batches), prefetch, prefetched):
            start = clock()
            results = module(features)
            rows = [results.values()] if one_tensor else [*results.to_dict().values()]
            looked_up = clock()
            torch.autograd.backward(rows, gradients)
            differentiated = clock()
            if variant == "norm":
                torch.nn.utils.clip_grad_norm_(module.parameters(), math.inf)
            module.step()
            step += clock() - differentiated
            backward += differentiated - looked_up
            forward += looked_up - start
        spent = {"prefetch": prefetching, "forward": forward, "backward": backward, "step": step}
        self.host_seconds = {phase: seconds for phase, seconds in spent.items() if seconds}

    def _time_calls(
        self, call: Callable[[Any], object], batches: Sequence[Any] | torch.Tensor
    ) -> float:
        """A serving call is timed until its results are ready, and steps one after the other."""

        def play() -> None:
            for batch in batches:
                call(batch)
                if self.load.optimizer is None:
                    torch.get_device_module(self.device).synchronize()

        for batch in batches[:3]:
            call(batch)
        return seconds_each(play, len(batches), self.device)

    def _profile(self, work: Callable[[], object]) -> None:
        """Prints the kernels and copies by their time on the GPU, and then the host's calls."""
        with torch.profiler.profile() as profiler:
            seconds_each(work, 1, self.device)
        print(f"profile of up to {PROFILED_STEPS} steps:")
        for order in ("self_device_time_total", "self_cpu_time_total"):
            print(profiler.key_averages().table(sort_by=order, row_limit=20), flush=True)

    def _profile_python(self, work: Callable[[], object], steps: int) -> None:
        """Prints the host's time by function, which includes that of its calls into hotrow's C++.

        Before Python 3.12, cProfile does not see the thread on which a GPU's backward runs.
        """
        profiler = cProfile.Profile()
        seconds_each(lambda: profiler.runcall(work), 1, self.device)
        functions = pstats.Stats(profiler).stats  # type: ignore[attr-defined]
        total = sum(entry[2] for entry in functions.values())
        print(f"Python's profile, which slows a step to {1e6 * total / steps:.0f} us:")
        print(" own us  with callees   calls  function")
        slowest = sorted(functions.items(), key=lambda item: -item[1][2])[:PROFILED_FUNCTIONS]
        for (file, line, name), (_, calls, own, whole, _) in slowest:
            where = f"{os.path.basename(file)}:{line} " if line else ""
            times = f"{1e6 * own / steps:7.1f} {1e6 * whole / steps:13.1f}"
            print(f"{times} {calls / steps:7.1f}  {where}{name}", flush=True)


class Sample:
    """Some keys of the first table, from hot to rare, which the store's own optimizer steps too."""

    def __init__(self, benchmark: Benchmark, table: hotrow.Table) -> None:
        self._benchmark, self._table = benchmark, table
        self._keys = torch.unique(benchmark.keys[0, 0, :256])

    def check(self, module: hotrow.torch.EmbeddingBagCollection, played: torch.Tensor) -> None:
        """Fails unless the module's rows have the bits that the batches just `played` give."""
        benchmark, load = self._benchmark, self._benchmark.load
        gradients = benchmark.gradient[0].repeat_interleave(load.keys_per_bag or 1, dim=0)
        for keys in played[:, 0]:
            sampled = torch.isin(keys, self._keys)
            self._table.push(keys[sampled].cpu(), gradients[sampled].cpu())
        features = dict.fromkeys(benchmark.names, self._keys[:0]) | {benchmark.names[0]: self._keys}
        with torch.no_grad():
            rows = module(features)[benchmark.names[0]]
        if not torch.equal(rows.cpu(), torch.from_numpy(self._table.lookup(self._keys.cpu()))):
            raise RuntimeError("training gave wrong rows")


def _counts(module: hotrow.torch.EmbeddingBagCollection) -> dict[str, Any]:
    stats = module.stats()
    return {name: stats.get(name, 0) for name in ("waiting", "fetching", "misses", "host_hits")}


def main() -> None:
    """Runs one workload."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--shrink", type=int, default=1, help="divides the keys, for a rehearsal")
    parser.add_argument("--batches", type=int, help="in a pass")
    parser.add_argument("--publish", type=float, help="seconds; the peers publish nothing")
    parser.add_argument("--profile", action="store_true", help="say where the time goes")
    arguments = parser.parse_args()
    load = WORKLOADS[arguments.workload]
    load = replace(
        load,
        possible_keys=load.possible_keys // arguments.shrink,
        bags=max(1, load.bags // arguments.shrink),
        batches=arguments.batches or load.batches,
    )
    torch.manual_seed(0)
    benchmark = Benchmark(arguments.workload, load, arguments.device)
    benchmark.time_peers()
    torch.cuda.empty_cache()

    # As for the peers whose figures are published, what the GPU cannot hold is in host memory.
    wanted = (64 << 20) + 2 * benchmark.rows_in_use * 4 * load.dim * (
        3 if load.optimizer == "adam" else 1
    )
    memory = min(wanted, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 2)
    directory = tempfile.mkdtemp()
    try:
        store = hotrow.open(directory, memory=memory, durability="none", timeout=120)
        if load.optimizer is None:
            benchmark.time_serving(store, arguments.profile)
        else:
            benchmark.time_training(store, arguments.profile, arguments.publish)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    else:
        status = 0
    shutil.rmtree(directory, ignore_errors=True)
    os._exit(status)  # An orderly exit would write many gigabytes to the disk first.


if __name__ == "__main__":
    main()
