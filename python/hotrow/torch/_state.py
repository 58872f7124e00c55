"""A checkpoint's name as a tensor, which any tool for state dicts can store."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from hotrow._errors import InvalidArgumentError

# The longest name. torch.distributed.checkpoint loads into tensors of a fixed shape.
_NAME_BYTES = 128


class _WithOffsets(torch.Tensor):
    """A plain tensor, but for the error when it meets the shorter one of another state."""

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            args = _pytree.tree_map_only(cls, lambda own: own.as_subclass(torch.Tensor), args)
            try:
                return func(*args, **kwargs or {})
            except RuntimeError as error:
                raise InvalidArgumentError(
                    "the state of a copy of a hotrow module cannot be averaged or overwritten: "
                    "average the parameters, or make the module with live_rows=True"
                ) from error


class GivenState:
    """A name that `state_dict()` has given out, and that a program may load by overwriting it.

    Attributes:
        tensor: The name's bytes, padded with zeros, and then the `offsets` of an average or a copy.
    """

    def __init__(self, name: str | None, offsets: bytes) -> None:
        self._given = (name or "").encode().ljust(_NAME_BYTES, b"\0") + offsets
        self._bytes = bytearray(self._given)
        with torch.inference_mode(False):
            self.tensor = torch.frombuffer(self._bytes, dtype=torch.uint8)
        if offsets:
            self.tensor.__class__ = _WithOffsets

    def was_written(self) -> bool:
        """The version shows a write of the same name, and the bytes one through `.data`."""
        return self.tensor._version != 0 or self._bytes != self._given


def read_state(state: object) -> tuple[str | None, bytes]:
    """What a `GivenState` was made of, also after a conversion of the state dict to floats."""
    if not isinstance(state, torch.Tensor) or state.dim() != 1 or len(state) < _NAME_BYTES:
        raise InvalidArgumentError(f"this is not the state of a hotrow module: {state!r:.60}")
    given = state.to(torch.uint8).numpy(force=True).tobytes()
    return given[:_NAME_BYTES].rstrip(b"\0").decode(errors="replace") or None, given[_NAME_BYTES:]
