"""Copies that a module keeps of its inputs and gradients, and comparisons with them.

They leave torch's threads asleep. After any operation of their own those spin for
milliseconds, on the cores that a step needs.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch

from hotrow._errors import InvalidArgumentError

_NUMPY_TYPES = (torch.float32, torch.int64)


def _suits_numpy(tensor: torch.Tensor) -> bool:
    plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
    return plain and tensor.is_cpu and tensor.dtype in _NUMPY_TYPES


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """A contiguous copy, without a gradient."""
    if _suits_numpy(tensor):
        return torch.from_numpy(tensor.numpy(force=True).copy())
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def equal(a: torch.Tensor | None, b: torch.Tensor | None) -> bool:
    """Whether both are None, or have the same shape, type and values."""
    if a is None or b is None:
        return a is b
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if _suits_numpy(a) and _suits_numpy(b):
        return np.array_equal(a.numpy(force=True), b.numpy(force=True))
    return torch.equal(a.to(b.device), b)


def refuse_capture(device: torch.device) -> None:
    """Fails in a CUDA graph's capture, which a wait for an earlier copy would ruin."""
    on_gpu = device.type == "cuda" and torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    if on_gpu and torch.cuda.is_current_stream_capturing():
        raise InvalidArgumentError(
            "a hotrow module needs the host at every call, so a CUDA graph cannot capture it: "
            "capture only the dense part of the model"
        )


class Produced:
    """Tensors that the current CUDA stream has been told to fill, and that another may use."""

    def __init__(self, tensors: Iterable[torch.Tensor | None]) -> None:
        self._tensors = [tensor for tensor in tensors if tensor is not None and tensor.is_cuda]
        self._events: dict[torch.device, torch.cuda.Event] = {}
        for tensor in self._tensors:
            if tensor.device not in self._events:
                self._events[tensor.device] = torch.cuda.current_stream(
                    tensor.device
                ).record_event()

    def use_on_current_stream(self) -> None:
        """Has that stream wait for them, and torch keep their memory until it is done with them."""
        for device, event in self._events.items():
            stream = torch.cuda.current_stream(device)
            stream.wait_event(event)
            for tensor in self._tensors:
                if tensor.device == device:
                    tensor.record_stream(stream)
