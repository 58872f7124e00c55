"""Timing contenders in turns, and the records that hotrow_bench reads."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

Record = dict[str, Any]
ROUNDS = 7


def timed(work: Callable[[], object]) -> Callable[[], float]:
    """`work` as a contender, which plays a round and returns its seconds."""

    def play() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return play


def race(contenders: Sequence[Callable[[], float]], rounds: int = ROUNDS) -> list[float]:
    """Each contender's median round, after one to warm up."""
    seconds = [[play() for play in contenders] for _ in range(1 + rounds)][1:]
    return [statistics.median(column) for column in zip(*seconds, strict=True)]


def comparison(
    work: str, peer: str, keys: int, seconds: Sequence[float], target: float | None
) -> Record:
    """A row of the table, from the `seconds` that hotrow and the peer took for so many keys."""
    record: Record = {"work": work, "peer": peer, "note": ""}
    record |= {"hotrow_keys_per_s": keys / seconds[0], "peer_keys_per_s": keys / seconds[1]}
    return record if target is None else record | {"target_ratio": target}
