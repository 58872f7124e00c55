"""Keeps GPU arrays alive while kernels that use them are queued.

JAX and CuPy reuse an array's memory once its DLPack export is released, whatever another library's
stream has yet to do with it.
"""

from __future__ import annotations

import contextlib
import threading
import time

from hotrow import _native
from hotrow._errors import Error

_POLL_SECONDS = 0.001

_lock = threading.Lock()
_kept: list[tuple[_native.StreamPoint, object]] = []


def keep_alive(arrays: object, device: str, stream: int | None) -> None:
    """Holds `arrays` until `stream`, of the GPU "cuda:N", has done the work that it has now."""
    with contextlib.suppress(Error):  # A stream that takes no event has taken no work either.
        point = _native.mark_stream(int(device.removeprefix("cuda:")), stream)
        with _lock:
            _kept.append((point, arrays))
            if len(_kept) == 1:
                threading.Thread(target=_release_all, name="hotrow arrays", daemon=True).start()


def _release_all() -> None:
    """Runs for as long as anything is kept."""
    while True:
        time.sleep(_POLL_SECONDS)
        with _lock:
            _kept[:] = [(point, arrays) for point, arrays in _kept if point.pending()]
            if not _kept:
                return
