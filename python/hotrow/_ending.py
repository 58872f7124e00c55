"""How jobs end: by `close`, with their last handle, or with the process."""

from __future__ import annotations

import atexit
import functools
import itertools
import multiprocessing.util
import os
import signal
import sys
import threading
import weakref
from types import FrameType
from typing import TYPE_CHECKING, NoReturn

from hotrow import _native
from hotrow._errors import DeadlineExceededError, Error, UnavailableError

if TYPE_CHECKING:
    from hotrow._store import Store

# Time-outs for users who have waited enough. A store that answers still gets all the rows.
_AFTER_CTRL_C = 2.0
_AFTER_SIGTERM = 10.0  # Another rank may be unable to come, and a kill follows in 30 s.
_AFTER_A_TIME_OUT = 1.0

_open_stores: weakref.WeakSet[Store] = weakref.WeakSet()
_silent_stores: weakref.WeakSet[Store] = weakref.WeakSet()
# Oldest first, so that all ranks close them in the same order.
_writers: weakref.WeakValueDictionary[int, Writer] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class _Process:
    terminations = 0  # How often SIGTERM has come, or sys.exit has been called with a failure.
    has_lost_steps = False


class Writer:
    """Holds steps that the store lacks, and saves them however it comes to its end."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._number = next(_numbers)
        self._process: int | None = os.getpid()  # Of the one that is to close it, while it is open.
        self._user_was_told = False
        self._terminations_at_steps = (_Process.terminations, _Process.terminations)
        _writers[self._number] = self

    def __del__(self) -> None:
        if getattr(self, "_process", None) == os.getpid():
            self._close_unasked(sys.exc_info()[1])

    def close(self, *, timeout: float | None = None) -> None:
        """Flushes, gives up the write lease and makes later calls fail.

        After an exception or SIGTERM the job counts as suspended, and not as finished.
        """
        try:
            self._close(timeout, sys.exc_info()[1])
        except (Error, KeyboardInterrupt):
            self._user_was_told = True
            raise

    def _end(self, suspends: bool, timeout: float | None) -> None:
        raise NotImplementedError

    def _note_step(self) -> None:
        self._terminations_at_steps = (self._terminations_at_steps[1], _Process.terminations)

    def _stop_watching(self) -> None:
        self._process = None
        _writers.pop(self._number, None)

    def _is_cut_short(self, error: BaseException | None) -> bool:
        is_normal = isinstance(error, SystemExit) and not error.code
        return (error is not None and not is_normal) or self._was_terminated()

    def _was_terminated(self) -> bool:
        # A trainer that catches SIGTERM finishes the step that it is in.
        return _Process.terminations != self._terminations_at_steps[0]

    def _close(self, timeout: float | None, error: BaseException | None) -> None:
        if timeout is None and isinstance(error, KeyboardInterrupt):
            timeout = _AFTER_CTRL_C
        elif timeout is None and self._was_terminated():
            timeout = _AFTER_SIGTERM
        try:
            self._end(self._is_cut_short(error), timeout)
        except (DeadlineExceededError, UnavailableError, KeyboardInterrupt):
            _silent_stores.add(self._store)
            raise
        _silent_stores.discard(self._store)
        self._stop_watching()

    def _close_unasked(
        self, error: BaseException | None, second_try: float = _AFTER_A_TIME_OUT
    ) -> bool:
        """Returns whether that worked. With nobody to raise to, it fails the process instead."""
        try:
            self._close(second_try if self._store in _silent_stores else None, error)
        except (Error, KeyboardInterrupt) as failure:
            if not self._user_was_told:
                _Process.has_lost_steps = True
                why = str(failure) if isinstance(failure, Error) else "interrupted"
                _complain(f"{self._store.target} may lack the last steps of a job: {why}")
            return False
        return True


def close_writers(store: Store, timeout: float | None) -> None:
    """For a store that is about to close."""
    for writer in list(_writers.values()):
        if writer._store is store:
            waited = timeout is None and store in _silent_stores
            writer.close(timeout=_AFTER_A_TIME_OUT if waited else timeout)


class _OnTermination:
    """Notes SIGTERM. Where that would kill the process, it makes it exit, so that jobs can save."""

    def __init__(self) -> None:
        self._earlier = signal.getsignal(signal.SIGTERM)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _Process.terminations += 1
        if callable(self._earlier):
            self._earlier(number, frame)
            return
        signal.signal(number, signal.SIG_DFL)  # A second one kills.
        if not _writers:
            signal.raise_signal(number)
        raise SystemExit(128 + number)

    def uninstall(self) -> None:
        signal.signal(signal.SIGTERM, self._earlier)


def watch_for_termination() -> None:
    """Has SIGTERM and a failing exit suspend the jobs. The application's handler still runs."""
    _watch_for_failing_exits()
    handler = signal.getsignal(signal.SIGTERM)
    is_settled = handler in (None, signal.SIG_IGN) or isinstance(handler, _OnTermination)
    if not is_settled and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _OnTermination())


@functools.cache
def _watch_for_failing_exits() -> None:
    """Frameworks turn Ctrl-C and exceptions into sys.exit(1), of which Python keeps no record."""
    plain_exit = sys.exit

    @functools.wraps(plain_exit)
    def noting_exit(status: str | int | None = None, /) -> NoReturn:
        _Process.terminations += bool(status)
        plain_exit(status)

    sys.exit = noting_exit


def _complain(message: str) -> None:
    print(f"hotrow: {message}", file=sys.stderr)


def _forget_the_parent() -> None:
    _Process.has_lost_steps = False
    _open_stores.clear()
    _writers.clear()
    if isinstance(handler := signal.getsignal(signal.SIGTERM), _OnTermination):
        handler.uninstall()


os.register_at_fork(after_in_child=_forget_the_parent)


def close_at_exit(store: Store) -> None:
    """For a store that has just been opened."""
    if not _open_stores and multiprocessing.parent_process() is not None:
        # A forked child of multiprocessing runs these, and not atexit's functions.
        multiprocessing.util.Finalize(None, _close_in_child, exitpriority=0)
    _open_stores.add(store)


def _close_in_child() -> None:
    if _close_everything(sys.exc_info()[1]):
        raise SystemExit(1)


@atexit.register
def _close_at_exit() -> None:
    _close_everything(None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))


def _close_everything(error: BaseException | None) -> bool:
    """Python need not destroy every object when it ends. Returns whether the process is to fail."""
    stuck: set[Store] = set()
    for writer in list(_writers.values()):
        if not writer._close_unasked(error, 0.01 if writer._store in stuck else _AFTER_A_TIME_OUT):
            stuck.add(writer._store)
        writer._stop_watching()
    fails = _Process.has_lost_steps
    for store in set(_open_stores) - stuck:
        try:
            store.close()
        except Error as failure:
            fails = True
            _complain(f"closing {store.target} at exit: {failure}")
    if stuck or fails:
        _open_stores.clear()
        _native.give_up_at_exit(fails)
    return fails
