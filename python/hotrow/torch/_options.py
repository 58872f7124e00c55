"""The settings that all modules share."""

from typing import Any, TypedDict, get_args

import torch

from hotrow._cache import Misses
from hotrow._errors import InvalidArgumentError


class Options(TypedDict, total=False):
    """The keyword arguments of every module.

    Attributes:
        cache_size: For all the module's tables, on each rank. By default "256MiB".
        host_cache_size: For the rows that a GPU has no room for in training; see `Store.trainer`.
        device: Where the cache is: "cpu", "cuda", "cuda:N", or "auto" for where the results are.
        dtype: Of the results. The rows keep their table's. float32, bfloat16 and float16 are
            written directly, and any other is converted from float32.
        freeze: Whether to begin with `requires_grad_(False)`. A table without an optimizer is
            always frozen.
        live_rows: Whether the module goes with the store's rows as they are. Its `state_dict()`
            then takes no checkpoint, and loading one leaves the rows alone.
        sparse: Makes no difference: only rows that have a gradient ever step.
        max_staleness: For a module that is not training; see `Store.cache`.
        outage_staleness: Likewise.
        misses: For rows that are read outside a job; see `Cache.lookup`. By default "fetch".
        threads: That a step on the CPU uses. By default `torch.get_num_threads()`.
        rank: By default that of torch.distributed if it is initialized, and else RANK.
        world_size: Likewise, with WORLD_SIZE.
        publish_interval: See `Store.trainer`.
        average_gradients: Likewise.
        job: Likewise.
        lease_duration: Likewise.
        continue_unfinished: Likewise.
        insecure: Likewise.
        timeout: Seconds for each lookup and step, and for waiting for the other ranks, which by
            default is ten minutes.
    """

    cache_size: int | str
    host_cache_size: int | str | None
    device: str | torch.device
    dtype: torch.dtype | None
    freeze: bool
    live_rows: bool
    sparse: bool
    max_staleness: float
    outage_staleness: float | None
    misses: Misses
    threads: int
    rank: int | None
    world_size: int | None
    publish_interval: float | None
    average_gradients: bool
    job: str | None
    lease_duration: float
    continue_unfinished: bool
    insecure: bool
    timeout: float | None


_FOR_MODULE = ("cache_size", "device", "dtype", "freeze", "live_rows", "misses", "sparse")


def for_layer(options: Options) -> dict[str, Any]:
    """Those that go to the trainer and the cache. It refuses an option that does not exist."""
    for name in options:
        if name not in Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise InvalidArgumentError(f"there is no option {name!r}: the choices are {known}")
    if (misses := options.get("misses", "fetch")) not in get_args(Misses):
        choices = ", ".join(get_args(Misses))
        raise InvalidArgumentError(f"misses is {misses!r}, but must be one of {choices}")
    return {name: value for name, value in options.items() if name not in _FOR_MODULE}
