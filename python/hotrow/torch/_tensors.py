"""Copies that a module keeps of its inputs and gradients, and comparisons with them.

They leave torch's threads asleep. After any operation of their own those spin for
milliseconds, on the cores that a step needs.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np
import torch

from hotrow._arrays import tensor_reader
from hotrow._errors import InvalidArgumentError

#: Those in which the library writes results and reads gradients.
ROW_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
#: Those in which it reads keys and offsets.
INDEX_DTYPES = (torch.int64, torch.int32)

_NUMPY_TYPES = (torch.float32, torch.int16, torch.int32, torch.int64)
_MOST_FOR_ONE_THREAD = 4096  # Well below the values from which torch shares out a copy.

#: Whether to look at a tensor's values is to wait for a GPU.
is_on_gpu: Callable[[torch.Tensor], bool] = operator.attrgetter("is_cuda")


def _suits_numpy(tensor: torch.Tensor) -> bool:
    plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
    return plain and tensor.is_cpu and tensor.dtype in _NUMPY_TYPES


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """A contiguous copy, without a gradient."""
    if tensor.numel() > _MOST_FOR_ONE_THREAD and _suits_numpy(tensor):
        return torch.from_numpy(tensor.numpy(force=True).copy())
    plain = tensor.detach() if tensor.requires_grad else tensor
    return plain.clone(memory_format=torch.contiguous_format)


def bits_of(rows: torch.Tensor) -> torch.Tensor:
    """A view as integers, of a tensor that has one of `ROW_DTYPES`."""
    return (
        rows.detach().resolve_neg().view(torch.int32 if rows.element_size() == 4 else torch.int16)
    )


def _rows_of(matrix: torch.Tensor) -> torch.Tensor:
    if matrix.dtype is torch.float32:
        return copy_of(matrix)
    if matrix.dtype in ROW_DTYPES:  # NumPy has no bfloat16.
        return copy_of(bits_of(matrix)).view(matrix.dtype)
    return copy_of(matrix).float()


def copies_of(matrices: list[torch.Tensor]) -> list[torch.Tensor]:
    """A `copy_of` each, in one of `ROW_DTYPES`. On a GPU equally wide ones are copied together."""
    if len(matrices) > 1 and is_on_gpu(matrices[0]) and not torch.is_grad_enabled():
        kinds = {(type(each), each.layout, each.shape[1]) for each in matrices}
        if kinds == {(torch.Tensor, torch.strided, matrices[0].shape[1])}:
            counts = [each.shape[0] for each in matrices]
            joined = torch.cat(matrices)
            joined = joined if joined.dtype in ROW_DTYPES else joined.float()
            return list(joined.unsafe_split_with_sizes(counts))
    return [_rows_of(each) for each in matrices]


def equal(a: torch.Tensor | None, b: torch.Tensor | None) -> bool:
    """Whether both are None, or have the same shape, type and values. int32 counts as int64.

    Floats that are equal only by their bits, or only by their values, may give either answer.
    """
    if a is None or b is None:
        return a is b
    if (same := tensor_reader().same_bits(a, b)) is not None:
        return same
    if a.dtype != b.dtype and {a.dtype, b.dtype} == set(INDEX_DTYPES):
        a, b = a.long(), b.long()
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if _suits_numpy(a) and _suits_numpy(b):
        return np.array_equal(a.numpy(force=True), b.numpy(force=True))
    return torch.equal(a.to(b.device), b)


@functools.cache
def _is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"  # Torch formats this text at every call.


def is_capturing(device: torch.device) -> bool:
    """Whether it is a GPU, and a CUDA graph is capturing the current stream."""
    on_gpu = _is_gpu(device) and torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return on_gpu and torch.cuda.is_current_stream_capturing()


def refuse_capture(
    device: torch.device,
    why: str = "a hotrow module that trains needs the host at every call",
    cure: str = "capture only the dense part of the model",
) -> None:
    """Fails in a CUDA graph's capture, which a wait for an earlier copy would ruin."""
    if is_capturing(device):
        raise InvalidArgumentError(f"{why}, so a CUDA graph cannot capture it: {cure}")


def stream_of(tensor: torch.Tensor) -> tuple[int, int, int] | None:
    """The current stream of its GPU, if it has one, without the cost of a `torch.cuda.Stream`."""
    return torch._C._cuda_getCurrentStream(tensor.get_device()) if tensor.is_cuda else None


class Produced:
    """Tensors of one device that its current stream is to fill, and that another stream may use."""

    __slots__ = ("_filled", "_stream", "_tensors")

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._tensors = tensors
        self._stream = stream_of(tensors[0]) if tensors else None
        self._filled: torch.cuda.Event | None = None

    def mark(self) -> None:
        """Call it at once, so that other streams will not wait for later work on theirs."""
        if self._stream is not None:
            self._filled = torch.cuda.current_stream(self._stream[1]).record_event()

    def use_on_current_stream(self) -> bool:
        """Has that stream wait for them, and torch keep their memory until it is done with them.

        Returns whether it is another stream than theirs.
        """
        if self._stream is None or self._stream == stream_of(self._tensors[0]):
            return False
        number, gpu, kind = self._stream
        current = torch.cuda.current_stream(gpu)
        if self._filled is not None:
            current.wait_event(self._filled)
        else:
            own = torch.cuda.Stream(stream_id=number, device_index=gpu, device_type=kind)  # type: ignore[no-untyped-call]
            current.wait_stream(own)
        for tensor in self._tensors:
            tensor.record_stream(current)
        return True
