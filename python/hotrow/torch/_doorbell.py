"""What hotrow's threads can tell of torch's ranks, and say to them, while the program waits."""

from __future__ import annotations

import contextlib
import sys
import threading

import torch
import torch.distributed as dist

# Where a program waits for a collective on the CPU.
_WAITING_IN = (
    "torch.autograd",
    "torch.distributed.distributed_c10d",
    "torch.distributed.fsdp",
    "torch.nn.parallel",
)


class Doorbell:
    """A `binding.Doorbell` in the key-value store through which torch's ranks have met."""

    def __init__(self) -> None:
        self._store = dist.distributed_c10d._get_default_store()

    def put(self, key: str, text: str) -> None:
        with contextlib.suppress(RuntimeError):  # The process that held the store has gone.
            self._store.set(f"hotrow/{key}", text)

    def get(self, key: str) -> str | None:
        with contextlib.suppress(RuntimeError):
            if self._store.check([f"hotrow/{key}"]):
                return self._store.get(f"hotrow/{key}").decode()
        return None

    def aside(self, device: str) -> contextlib.AbstractContextManager[object]:
        if device == "cpu" or not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            return contextlib.nullcontext()
        return torch.cuda.stream(torch.cuda.Stream(device))  # type: ignore[no-untyped-call]

    def collectives(self) -> int:
        with contextlib.suppress(RuntimeError):  # Not every backend counts them.
            return int(dist.distributed_c10d._get_default_group()._get_sequence_number_for_group())  # type: ignore[attr-defined]
        return 0

    def may_be_in_collective(self) -> bool:
        # NCCL's hold up only the GPU. Gloo counts sends too, in which ranks may well differ.
        if dist.get_backend() == "nccl":
            return True
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        return frame is not None and frame.f_globals.get("__name__", "").startswith(_WAITING_IN)
