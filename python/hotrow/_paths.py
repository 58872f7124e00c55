"""Paths, as the library takes them."""

import os

from hotrow._errors import InvalidArgumentError


def path_text(path: object, name: str) -> str:
    """`path` as a string. `name` is the argument's."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise InvalidArgumentError(f"{name} is {path!r}, but must be a string or a path")
    return os.fsdecode(path)
