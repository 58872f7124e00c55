"""How a rank that saves alone reaches the others, which may be waiting for it at a barrier."""

from __future__ import annotations

import contextlib
import threading
import weakref
from typing import TYPE_CHECKING, Protocol

from hotrow._errors import Error

if TYPE_CHECKING:
    from hotrow.binding._job import Job

_INTERVAL = 0.1


class Doorbell(Protocol):
    """A set of names that all ranks share, and that any thread can use without the other ranks."""

    def ring(self, name: str) -> None:
        """Adds a name."""

    def has_rung(self, name: str) -> bool:
        """Whether any rank has added it."""


class Listener:
    """A thread that takes part in a snapshot that another rank has asked for."""

    def __init__(self, job: Job, doorbell: Doorbell) -> None:
        self._job = weakref.ref(job)
        self._doorbell = doorbell
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="hotrow-listener", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Returns when the thread has ended."""
        self._stopping.set()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        answered = seen = None
        while not self._stopping.wait(_INTERVAL):
            earlier, seen = seen, getattr(self._job(), "snapshot_name", None)
            # The rank that asks takes no step meanwhile, so a job that moves is not being asked.
            if seen and seen == earlier != answered and self._doorbell.has_rung(seen):
                answered = seen
                self._answer(seen)

    def _answer(self, name: str) -> None:
        if (job := self._job()) is not None:
            with contextlib.suppress(Error):  # The rank that asked gets the same error.
                job.take_part_in(name)
