"""A checkpoint's name as a tensor, which any tool for state dicts can store."""

from __future__ import annotations

import torch

from hotrow._errors import InvalidArgumentError

# The longest name. torch.distributed.checkpoint loads into tensors of a fixed shape.
_NAME_BYTES = 128


class GivenState:
    """A name that `state_dict()` has given out, and that a program may load by overwriting it.

    Attributes:
        tensor: The name's bytes, and then zeros.
    """

    def __init__(self, name: str | None) -> None:
        self._given = (name or "").encode().ljust(_NAME_BYTES, b"\0")
        self._bytes = bytearray(self._given)
        with torch.inference_mode(False):
            self.tensor = torch.frombuffer(self._bytes, dtype=torch.uint8)

    def was_written(self) -> bool:
        """The version shows a write of the same name, and the bytes one through `.data`."""
        return self.tensor._version != 0 or self._bytes != self._given


def name_from_tensor(state: object) -> str | None:
    """That of a `GivenState`, also after a conversion of the whole state dict to floats."""
    if not isinstance(state, torch.Tensor) or state.shape != (_NAME_BYTES,):
        raise InvalidArgumentError(f"this is not the state of a hotrow module: {state!r:.60}")
    return bytes(state.to(torch.uint8).tolist()).rstrip(b"\0").decode(errors="replace") or None
