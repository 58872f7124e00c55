"""Keys for texts."""

from collections.abc import Iterable

import numpy as np

from hotrow import _native
from hotrow._arrays import Keys
from hotrow._errors import InvalidArgumentError


def hash_keys(texts: Iterable[str | bytes]) -> Keys:
    """Returns the key of each text: the XXH3-64 hash of its UTF-8 bytes, as int64.

    An array of texts gives an array of the same shape.
    """
    if isinstance(texts, np.ndarray):
        return _native.hash_keys(texts.ravel().tolist()).reshape(texts.shape)
    if isinstance(texts, (str, bytes)) or not isinstance(texts, Iterable):
        raise InvalidArgumentError(
            f"hash_keys takes a list of texts, not one {type(texts).__name__}"
        )
    # Arrow's arrays yield scalars of their own.
    return _native.hash_keys(texts.to_pylist() if hasattr(texts, "to_pylist") else list(texts))
