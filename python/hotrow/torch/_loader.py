"""Looking ahead in a DataLoader."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from hotrow._errors import InvalidArgumentError

_Batch = TypeVar("_Batch")


class Prefetcher(Generic[_Batch]):
    """Yields a loader's batches, each after `prefetch` has been called for the next `depth`.

    It has the loader's length and its other attributes, such as `sampler`.

    Args:
        loader: A DataLoader, or any iterable.
        prefetch: Gets a batch, and passes its keys to the modules' `prefetch`.
        depth: How many batches to look ahead, up to 32. Their rows all stay in the cache.
    """

    def __init__(
        self, loader: Iterable[_Batch], prefetch: Callable[[_Batch], object], depth: int = 1
    ) -> None:
        if not isinstance(depth, int) or not 0 <= depth <= 32:
            raise InvalidArgumentError(f"depth is {depth!r}, but must be from 0 to 32")
        self._loader = loader
        self._prefetch = prefetch
        self._depth = depth

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __iter__(self) -> Iterator[_Batch]:
        ahead: deque[_Batch] = deque()
        try:
            for batch in self._loader:
                self._prefetch(batch)
                ahead.append(batch)
                if len(ahead) > self._depth:
                    yield ahead.popleft()
        except Exception:
            yield from ahead  # The batches before a bad one are still good.
            raise
        while ahead:
            yield ahead.popleft()
