"""How long calls tell of their progress."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

#: Gets the state so far. An exception that it raises ends the call.
Progress: TypeAlias = Callable[[dict[str, Any]], object]

_BAR_WIDTH = 30


@contextlib.contextmanager
def reporter(progress: Progress | bool | None, doing: str) -> Iterator[Progress | None]:
    """The user's function, or for True one that draws a bar on standard error."""
    if progress is not True:
        yield None if progress is False else progress
        return
    shown = None

    def draw(now: dict[str, Any]) -> None:
        nonlocal shown
        label = "checking" if now.get("checking") else doing
        if shown != (label, percent := int(100 * now["fraction"])):
            shown = label, percent
            bar = "#" * (percent * _BAR_WIDTH // 100)
            rows = "1 row" if now["rows"] == 1 else f"{now['rows']:,} rows"
            line = f"{label} [{bar:{_BAR_WIDTH}}] {percent:3}% {rows}"
            print(f"\r{line:70}", end="", file=sys.stderr, flush=True)

    try:
        yield draw
    finally:
        if shown is not None:
            print(file=sys.stderr)
