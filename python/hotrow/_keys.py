"""Keys for texts."""

import io
from collections.abc import Iterable, KeysView, Set
from typing import Any

import numpy as np

from hotrow import _native
from hotrow._arrays import Keys
from hotrow._errors import InvalidArgumentError


def _cure_for(texts: object) -> str | None:
    """What to pass instead of something that does not yield its texts, in their order."""
    if isinstance(texts, (str, bytes)) or not isinstance(texts, Iterable):
        return "put it in a list"
    if hasattr(texts, "keys") or hasattr(texts, "columns"):
        return "pass its keys(), its values() or one of its columns"
    if isinstance(texts, Set) and not isinstance(texts, KeysView):
        return "it has no order to match the keys with, so pass it sorted()"
    if isinstance(texts, io.IOBase):
        return "its lines have their ends, so pass read().splitlines()"
    return None


def hash_keys(texts: Iterable[str | bytes]) -> Keys:
    """Returns the key of each text: the XXH3-64 hash of its UTF-8 bytes, as int64.

    An array or a data frame of texts gives an array of the same shape. Dicts, sets and files are
    refused.
    """
    given: Any = texts
    if hasattr(given, "to_pylist") and not hasattr(given, "columns"):
        return _native.hash_keys(given.to_pylist())  # Arrow's arrays yield scalars of their own.
    if hasattr(given, "__array__") and not isinstance(given, (str, bytes)):
        try:
            cells = np.asanyarray(given)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(
                f"hash_keys cannot make an array of texts: {error}"
            ) from None
        return _native.hash_keys(cells.ravel().tolist()).reshape(cells.shape)
    if cure := _cure_for(given):
        raise InvalidArgumentError(
            f"hash_keys takes a list of texts, not one {type(given).__name__}: {cure}"
        )
    return _native.hash_keys(list(given))
