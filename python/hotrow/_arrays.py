"""Turns what users pass into arrays that the library takes, copying only what has to change.

torch is never imported here: whoever passes a tensor has done so.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from hotrow._errors import InvalidArgumentError
from hotrow._keep_alive import keep_alive
from hotrow._native import Addresses, Array, TensorReader
from hotrow._wording import counted

if TYPE_CHECKING:
    import torch

#: A NumPy array, a tensor, anything else that has `__dlpack__` or `__array__`, or a list.
ArrayLike: TypeAlias = Any
Floats: TypeAlias = npt.NDArray[np.float32]
Keys: TypeAlias = npt.NDArray[np.int64]
Shape: TypeAlias = tuple[int, ...]
Spans: TypeAlias = list[Array] | Addresses

_DLPACK_GPUS = (2, 13)  # kDLCUDA and kDLCUDAManaged.
_DLPACK_DEFAULT_STREAM = 1
_FLOAT32 = np.dtype(np.float32)
_FLOAT16 = np.dtype(np.float16)
_INT32 = np.dtype(np.int32)
_WORDS = (np.dtype(np.int64), np.dtype(np.uint64))


def is_tensor(value: object) -> bool:
    """Whether `value` is a torch tensor."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@functools.cache
def tensor_reader() -> TensorReader:
    """Only once torch has been imported."""
    torch = sys.modules["torch"]
    return TensorReader(torch.Tensor, torch.utils.dlpack.to_dlpack)


@functools.cache
def _gpu_number(device: str) -> int:
    return -1 if device == "cpu" else int(device.removeprefix("cuda:"))


def _is_on_gpu(value: ArrayLike) -> bool:
    try:
        return value.__dlpack_device__()[0] in _DLPACK_GPUS
    except (AttributeError, TypeError, BufferError):
        return False


def _as_numpy(value: ArrayLike, name: str) -> npt.NDArray[Any]:
    if type(value) is np.ndarray:
        return value
    # The conversion would bring out what is under the mask.
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise InvalidArgumentError(f"{name} has masked entries: leave them out, or pass filled()")
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (ValueError, TypeError, BufferError) as error:
        raise InvalidArgumentError(f"{name} must be an array: {error}") from None


def _not_integers(name: str, kind: object, is_text: bool = False) -> InvalidArgumentError:
    cure = "hotrow.hash_keys makes keys of texts" if is_text else "floats cannot hold every key"
    hint = f": {cure}" if name == "keys" and (is_text or "float" in str(kind)) else ""
    return InvalidArgumentError(f"{name} must be integers, but these are {kind}{hint}")


def _exact_word(value: Any, name: str) -> int:
    if isinstance(value, (bool, np.bool_)) or not hasattr(value, "__index__"):
        raise _not_integers(name, type(value).__name__, isinstance(value, (str, bytes)))
    number = operator.index(value)
    if not -(1 << 63) <= number < 1 << 64:
        raise InvalidArgumentError(f"{name} must fit in 64 bits, but {number} does not")
    return number % (1 << 64)


def host_integers(value: ArrayLike, name: str) -> npt.NDArray[Any]:
    """A contiguous array of int64 or uint64, from anything but a tensor."""
    array = _as_numpy(value, name)
    kind = array.dtype.kind
    is_list = isinstance(value, (list, tuple, int))
    if kind == "O" or (is_list and kind == "f"):
        # NumPy makes floats of a list that has both -1 and 2**63, or nothing.
        objects = np.asarray(value, dtype=object)
        words = [_exact_word(item, name) for item in objects.flat]
        return np.array(words, dtype=np.uint64).reshape(objects.shape)
    if kind not in "iu" and array.size != 0:
        raise _not_integers(name, "texts" if kind in "SUT" else array.dtype, kind in "SUT")
    return np.require(array, np.uint64 if kind == "u" else np.int64, ("C", "A"))


def check_integer_tensor(tensor: torch.Tensor, name: str) -> None:
    """Refuses a tensor of floats or booleans."""
    dtype = tensor.dtype
    wrong = dtype.is_floating_point or dtype.is_complex or dtype == sys.modules["torch"].bool
    if wrong and tensor.numel() != 0:
        raise _not_integers(name, dtype)


def check_has_values(tensor: torch.Tensor, name: str) -> None:
    """Refuses one that only stands for values, as a module's weight does."""
    if (refusal := getattr(tensor, "refusal_as_data", None)) is not None:
        raise refusal(name)


def _refuse_meta(tensor: torch.Tensor, name: str) -> None:
    if tensor.is_meta:
        raise InvalidArgumentError(
            f'{name} must be in host or CUDA memory, but the device "meta" holds no values'
        )


def _is_ready(array: npt.NDArray[Any]) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned


class Place:
    """Where one call works: on the host, or on a GPU and one of its streams.

    Make the call inside `with`, which keeps other libraries' GPU arrays alive until the stream is
    done with them. torch needs no such care: it reuses memory in the order of its current stream.
    """

    __slots__ = ("_foreign", "_gpu", "_stream_is_torchs", "device", "stream")

    def __init__(self, device: str = "cpu", stream: int | None = None) -> None:
        self.device = device
        self.stream = stream
        self._stream_is_torchs = False
        self._foreign: list[Array] = []
        self._gpu = _gpu_number(device)
        if self._gpu >= 0 and (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            current = torch._C._cuda_getCurrentRawStream(self._gpu)
            self._stream_is_torchs = stream in (None, current)
            self.stream = current if stream is None else stream

    def __enter__(self) -> Place:
        return self

    def __exit__(self, *_: object) -> None:
        if self._foreign:  # A call that failed may have queued work too.
            keep_alive(self._foreign, self.device, self.stream)

    def outlives_call(self, other: Place) -> bool:
        """Whether its arrays must be kept even after a call at `other` has queued their reading."""
        return bool(self._foreign) or (self._gpu >= 0 and self.stream != other.stream)

    def integers(self, value: ArrayLike, name: str = "keys") -> Array:
        """`value` as 64-bit integers."""
        if type(value) is np.ndarray and value.dtype in _WORDS and _is_ready(value):
            return Array(value, name, False)
        if (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor):
            if value.dtype is torch.int64:
                return self._tensor(value, name)
            check_integer_tensor(value, name)
            is_word = value.element_size() == 8 and value.numel() != 0
            return self._tensor(value if is_word else value.long(), name)
        if _is_on_gpu(value):
            return self._gpu_array(value, name, writable=False)
        return Array(host_integers(value, name), name, False)

    def indices(self, value: ArrayLike, name: str = "keys") -> Array:
        """`value` as a cache or a trainer takes keys and offsets: in int32, or as `integers`."""
        if type(value) is np.ndarray and value.dtype == _INT32 and _is_ready(value):
            return Array(value, name, False)
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor) and value.dtype in (torch.int64, torch.int32):
            return self._tensor(value, name)
        return self.integers(value, name)

    def rows(self, value: ArrayLike, name: str, dim: int | None = None) -> Array:
        """`value` as a trainer takes gradients: in 16 bits, or as `floats`.

        A tensor whose rows have `dim` values may keep gaps between them.
        """
        if type(value) is np.ndarray and value.dtype == _FLOAT16 and _is_ready(value):
            return Array(value, name, False)
        if is_tensor(value) and value.dtype.is_floating_point and value.element_size() in (2, 4):
            plain = value.detach()
            keeps_gaps = plain.shape[1:] == (dim,) and tensor_reader().are_rows([plain])[0]
            return self._tensor(plain, name, keeps_gaps)
        return self.floats(value, name)

    def floats(self, value: ArrayLike, name: str) -> Array:
        """`value` as float32."""
        if is_tensor(value):
            if value.dtype.is_complex:
                raise InvalidArgumentError(f"{name} must be real, but these are {value.dtype}")
            return self._tensor(value.detach().float(), name)
        if _is_on_gpu(value):
            return self._gpu_array(value, name, writable=False)
        array = _as_numpy(value, name)
        if array.dtype.kind not in "fiub":
            raise InvalidArgumentError(f"{name} must be real numbers, but these are {array.dtype}")
        # What overflows becomes an infinity, for which the library names the key.
        with np.errstate(over="ignore"):
            return Array(np.require(array, _FLOAT32, ("C", "A")), name, False)

    def output(self, value: ArrayLike, name: str = "out") -> Array:
        """`value` itself, to be written to."""
        if type(value) is np.ndarray:
            return Array(value, name, True)
        if is_tensor(value):
            if value.requires_grad:
                raise InvalidArgumentError(f"{name} must not require a gradient")
            _refuse_meta(value, name)
            return self._export(value, name, writable=True)
        if _is_on_gpu(value):
            return self._gpu_array(value, name, writable=True)
        return Array(value, name, True)

    def inputs(self, arrays: Sequence[ArrayLike], name: str) -> Spans:
        """Each of `arrays` as `rows` gives it, or its address. The caller keeps both alive."""
        return self._addresses(arrays, True) or self._each(self.rows, arrays, name)

    def outputs(self, arrays: Sequence[ArrayLike]) -> Spans:
        """Each of `arrays` as `output` gives it, or its address."""
        return self._addresses(arrays, False) or self._each(self.output, arrays, "out")

    @staticmethod
    def _each(take: Callable[[Any, str], Array], arrays: Sequence[ArrayLike], name: str) -> Spans:
        return [take(array, name) for array in arrays]

    def _addresses(self, arrays: Sequence[ArrayLike], for_reading: bool) -> Addresses | None:
        """If all are tensors that need no conversion. An `Array` each is far slower."""
        if sys.modules.get("torch") is None:
            return None
        gpu = self._gpu if self._stream_is_torchs else -1
        return tensor_reader().addresses(arrays, gpu, for_reading)

    def empty(self, shape: Shape, dtype: str, keys: ArrayLike) -> ArrayLike:
        """Room for what is looked up for `keys`. Pass it to `deliver` afterwards."""
        if self.device != "cpu" and is_tensor(keys) and keys.is_cuda:
            torch = sys.modules["torch"]
            return torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)
        return np.empty(shape, dtype)

    def _tensor(self, tensor: torch.Tensor, name: str, keeps_gaps: bool = False) -> Array:
        if not (tensor.get_device() == self._gpu if tensor.is_cuda else tensor.is_cpu):
            _refuse_meta(tensor, name)
            tensor = tensor.to(self.device)
        # DLPack cannot say that it is negated.
        if not (keeps_gaps or tensor.is_contiguous()) or tensor.is_neg():
            tensor = tensor.contiguous().resolve_neg()
        return self._export(tensor, name, writable=False)

    def _export(self, tensor: torch.Tensor, name: str, writable: bool) -> Array:
        if tensor.is_cuda and self.device != "cpu" and not self._stream_is_torchs:
            raise InvalidArgumentError(
                "CUDA tensors are used on torch's current stream: choose it with "
                "torch.cuda.stream(), and not with stream="
            )
        torch = sys.modules["torch"]
        if type(tensor) is not torch.Tensor:
            check_has_values(tensor, name)
        return Array(torch.utils.dlpack.to_dlpack(tensor), name, writable)

    def _gpu_array(self, value: ArrayLike, name: str, writable: bool) -> Array:
        # Its library makes our stream wait for the work that fills it.
        capsule = value.__dlpack__(stream=self.stream or _DLPACK_DEFAULT_STREAM)
        array = Array(capsule, name, writable)
        if self.device != "cpu":  # Otherwise it will be refused.
            self._foreign.append(array)
        return array


HOST = Place()


def deliver(result: ArrayLike, keys: ArrayLike) -> ArrayLike:
    """`result` on the GPU of `keys` if they are a CUDA tensor, and otherwise as it is."""
    if is_tensor(keys) and keys.is_cuda:
        return sys.modules["torch"].as_tensor(result, device=keys.device)
    return result


def check_shape(array: Array, name: str, leading: Shape, width: int, owner: str) -> None:
    """Refuses an array that is not a row of `width` for each of `leading`, even if its size fits.

    `owner` says where the width comes from, as in 'table "items" has dim'.
    """
    shape = array.shape
    if shape == (*leading, width):
        return
    count = 1
    for size in leading:
        count *= size
    lacks_last_axis = width == 1 and shape == leading and not array.has_gaps
    is_flat = len(shape) <= 1 or count == 0 or lacks_last_axis
    if array.size == count * width and (is_flat or shape == (count, width)):
        return
    if len(shape) > 1 and shape[-1] != width:
        raise InvalidArgumentError(
            f"{owner} {width}, but {name} has rows of {counted(shape[-1], 'value')}"
        )
    raise InvalidArgumentError(f"{name} has shape {shape}, but must have {(*leading, width)}")
