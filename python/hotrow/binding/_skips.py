"""Finds a rank that has skipped a call for which the others are waiting.

Ranks that run one program pass the same points in the same order. So a rank that has made fewer
calls of one kind than a waiting rank, and more of another, will never come.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import os
import re
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from hotrow._errors import DeadlineExceededError, Error, FailedPreconditionError

if TYPE_CHECKING:
    from hotrow.binding._layer import Layer
    from hotrow.binding._listener import Doorbell

_SECONDS_BETWEEN_LOOKS = 1.0
_KEY, _FRAMEWORK = "waiting", "framework"
# What the ranks hear when one has broken their wait with a call that cannot match.
_BROKEN_WAIT = re.compile(r"rank (\d+)(?: called AllReduce|: a trainer needs at least one table)")
_OTHER_CALL = re.compile(
    r"the ranks disagree: rank \d+ (?:called (?:Forward|Backward|Step)|has table)"
)
_CURE = (
    "in training, every rank calls the modules in the same order and uses their results in its "
    "loss: give a module an empty batch rather than skip it, or for ranks that run out of batches "
    "use one EmbeddingBagCollection and its join()"
)


def is_broken_wait(error: Error) -> bool:
    """Whether it is from a rank that has skipped the call, and is waiting elsewhere."""
    return _BROKEN_WAIT.search(str(error)) is not None


def explained(error: Error, tables: Sequence[str]) -> Error:
    """The error of a collective call, with the cure if a rank may have skipped it."""
    if broken := _BROKEN_WAIT.search(str(error)):
        what = f'rank {broken[1]} has skipped a call that others make for table "{tables[0]}"'
        return FailedPreconditionError(f"{what}; {_CURE}")
    is_late = isinstance(error, DeadlineExceededError) and "rank" in str(error)
    if is_late or _OTHER_CALL.search(str(error)):
        error.args = (f"{error}; {_CURE}",)
    return error


class _Watch:
    """A thread that says where its rank has long been waiting, and hears that of the others."""

    def __init__(self) -> None:
        self.layers: list[weakref.ref[Layer]] = []
        self.starts: Counter[str] = Counter()  # Of jobs, by their tables.
        self.starting: str | None = None
        self._looks = itertools.count()
        self._last_counts: dict[str, int] = {}
        self._last_accusation: str | None = None
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="hotrow-watch", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread is not None:
            self._thread.join(_SECONDS_BETWEEN_LOOKS)

    def _run(self) -> None:
        while not self._stopping.wait(_SECONDS_BETWEEN_LOOKS):
            # The framework may be disconnecting its ranks, and a broken wait is an error here too.
            with contextlib.suppress(Error, RuntimeError, ValueError):
                if doorbell := next((each.doorbell() for each in self._live_layers()), None):
                    self._look(doorbell)

    def _live_layers(self) -> list[Layer]:
        return [layer for reference in self.layers if (layer := reference()) is not None]

    def _counts(self) -> tuple[dict[str, int], str | None]:
        """Of the calls that this rank has begun, by kind, and the kind that it is in."""
        counts, waiting = {}, self.starting
        for layer in self._live_layers():
            counts[_start_of(layer)] = self.starts[_start_of(layer)]
            if (job := layer.job) is not None and job.trainer.world_size > 1:
                counts[job.name] = sys.maxsize if job.is_joining else job.calls
                if job.is_in_call() and not job.is_joining:
                    waiting = job.name
        return counts, waiting

    def _look(self, doorbell: Doorbell) -> None:
        counts, waiting = self._counts()
        counts[_FRAMEWORK] = doorbell.collectives()
        is_held_up, self._last_counts = counts == self._last_counts, counts
        earlier, self._last_accusation = self._last_accusation, None
        if (note := doorbell.get(_KEY)) is not None and is_held_up:
            kind, theirs, _ = json.loads(note)
            ahead = {each for each, count in counts.items() if count > theirs.get(each, count)}
            if not doorbell.may_be_in_collective():
                ahead.discard(_FRAMEWORK)
            if ahead and counts.get(kind, sys.maxsize) < theirs[kind]:
                self._last_accusation = note
                if earlier not in (None, note):  # A note that stays the same is an old one.
                    self._break_wait(kind, doorbell)
                return
        if waiting in counts and is_held_up:
            doorbell.put(_KEY, json.dumps([waiting, counts, next(self._looks)]))

    def _break_wait(self, kind: str, doorbell: Doorbell) -> None:
        # The program will only hear from its framework that another rank has gone.
        print(f"hotrow: this rank has skipped a call that others make; {_CURE}", file=sys.stderr)
        for layer in self._live_layers():
            if (job := layer.job) is not None and job.name == kind:
                with doorbell.aside(job.trainer.device):
                    return job.break_wait()
            if _start_of(layer) == kind:
                self.starts[kind] += 1
                layer.new_trainer([], "1MiB", "cpu")
        return None


_watch = _Watch()


def watch(layer: Layer) -> None:
    """For a new layer whose jobs have all the framework's ranks."""
    _watch.layers = [each for each in (*_watch.layers, weakref.ref(layer)) if each() is not None]
    if os.environ.get("WORLD_SIZE", "1") != "1" or layer.doorbell() is not None:
        _watch.start()


@contextlib.contextmanager
def starting_job(layer: Layer) -> Iterator[None]:
    """While the layer waits for the other ranks to start it too."""
    if layer.doorbell() is not None and any(each() is layer for each in _watch.layers):
        _watch.start()
        _watch.starts[_start_of(layer)] += 1
        _watch.starting = _start_of(layer)
    try:
        yield
    except Error as error:
        raise explained(error, layer.trainable) from None
    finally:
        _watch.starting = None


def _start_of(layer: Layer) -> str:
    return " ".join(["start of", *layer.trainable])


def _forget_the_parent() -> None:
    _Watch.__init__(_watch)


atexit.register(_watch.stop)
os.register_at_fork(after_in_child=_forget_the_parent)
