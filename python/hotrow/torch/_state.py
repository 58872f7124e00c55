"""A checkpoint's name as a tensor, which any tool for state dicts can store."""

from __future__ import annotations

import torch

from hotrow._errors import InvalidArgumentError

# The longest name. torch.distributed.checkpoint loads into tensors of a fixed shape.
_NAME_BYTES = 128


def name_to_tensor(name: str | None) -> torch.Tensor:
    """The name's bytes, and then zeros. Writes to it show in its `_version`."""
    padded = (name or "").encode().ljust(_NAME_BYTES, b"\0")
    with torch.inference_mode(False):
        return torch.tensor(list(padded), dtype=torch.uint8, device="cpu")


def name_from_tensor(state: object) -> str | None:
    """The reverse, also after a conversion of the whole state dict to floats."""
    if not isinstance(state, torch.Tensor) or state.shape != (_NAME_BYTES,):
        raise InvalidArgumentError(f"this is not the state of a hotrow module: {state!r:.60}")
    return bytes(state.to(torch.uint8).tolist()).rstrip(b"\0").decode(errors="replace") or None
