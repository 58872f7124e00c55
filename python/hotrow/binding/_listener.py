"""How a rank that saves or validates alone reaches the others, which may be at a barrier."""

from __future__ import annotations

import contextlib
import threading
import weakref
from typing import TYPE_CHECKING, Protocol

from hotrow._errors import Error

if TYPE_CHECKING:
    from hotrow.binding._job import Job

# Seconds between looks. One call is often followed by more, as in a validation.
_SELDOM, _OFTEN = 0.1, 0.001
_LOOKS_AFTER_A_CALL = 500


class Doorbell(Protocol):
    """Texts that all ranks share, and that any thread can use without the other ranks."""

    def put(self, key: str, text: str) -> None:
        """Sets one."""

    def get(self, key: str) -> str | None:
        """The last that any rank has set."""

    def aside(self, device: str) -> contextlib.AbstractContextManager[object]:
        """Gives this thread a stream on the device that the program's barriers do not hold up."""

    def collectives(self) -> int:
        """How many collectives of the framework's own this rank has begun."""

    def may_be_in_collective(self) -> bool:
        """Whether the last of those may be holding this rank up."""


class Listener:
    """A thread that rings when its rank waits in a lone call, and serves those of other ranks."""

    def __init__(self, job: Job, doorbell: Doorbell, name: str) -> None:
        self._job = weakref.ref(job)
        self._doorbell = doorbell
        self._call_key, self._step_key = f"{name}/call", f"{name}/step"
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="hotrow-listener", daemon=True)
        self._thread.start()

    def ask_for_step(self, version: str) -> None:
        """Has the other ranks take the step that is due, and that makes the rows of `version`."""
        self._doorbell.put(self._step_key, version)

    def stop(self) -> None:
        """Returns when the thread has ended."""
        self._stopping.set()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        quick_looks = 0
        while not self._stopping.wait(_OFTEN if quick_looks else _SELDOM):
            quick_looks = _LOOKS_AFTER_A_CALL if self._look() else max(quick_looks - 1, 0)

    def _look(self) -> bool:
        """Returns whether there was a call."""
        if (job := self._job()) is None:
            return False
        native = job.trainer._native
        if awaited := native.awaited_call():
            self._doorbell.put(self._call_key, str(awaited))
            return True
        with contextlib.suppress(Error):  # The rank that asked gets the same error.
            if job.has_step_due() and (version := self._doorbell.get(self._step_key)):
                with self._doorbell.aside(job.trainer.device):
                    job.settle_if_at(version)
            if call := self._doorbell.get(self._call_key):
                return native.serve(int(call))
        return False
