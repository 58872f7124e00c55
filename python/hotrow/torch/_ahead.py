"""The batches that a module has prefetched, and their recognition when they come."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from hotrow._native import Batch
from hotrow.torch import _tensors
from hotrow.torch._features import Features
from hotrow.torch._stamp import Stamp
from hotrow.torch._tensors import Produced
from hotrow.torch._trust import Trust

# Batches that never come must not pin their rows for ever.
_MOST_BATCHES = 64
_MOST_TIMES_PASSED_OVER = 4


@dataclass(eq=False, slots=True)
class _Coming:
    features: Features  # As the library gets them.
    given: Features  # As they were read.
    is_copy: bool
    keys_only: bool
    produced: list[Produced]  # Users often prefetch on a stream of their own.
    batch: Batch | None = None
    passed_over: int = 0

    def use_on_current_stream(self) -> None:
        for each in self.produced:
            each.use_on_current_stream()


class Lookahead:
    """Prefetched batches, oldest first.

    They are known by their values, as users may reuse their tensors. To compare values on a GPU is
    to wait for it, so there they are known by their `Stamp`, once that has earned `Trust`.

    A batch of which only the keys were prefetched has its rows cached, but must be started again
    with its offsets. Batches are fetched in the order of their starts, so it would then wait for
    all that were prefetched after it. Those are held back until it has been started again.
    """

    def __init__(self) -> None:
        self._coming: list[_Coming] = []
        self._trust = Trust()
        self._has_missed_one = False  # That was not copied, and may have come in other tensors.

    def __bool__(self) -> bool:
        return bool(self._coming)

    def add(
        self,
        features: Features,
        keys_only: bool,
        start: Callable[[Features], Batch],
        given: Features | None = None,
    ) -> None:
        """Notes a coming batch, and has `start` begin to fetch it unless it is held back.

        `given` is what the `features` were made of, if they were changed for the library.
        """
        copies = features.stamp is None or not self._trust.is_earned or self._has_missed_one
        kept, given = features.copy() if copies else features, given or features
        tensors = given.tensors() + (kept.tensors() if copies else [])
        produced = [Produced([tensor]) for tensor in tensors if tensor.is_cuda]
        coming = _Coming(kept, given, copies, keys_only, produced)
        for earlier in self._coming:
            if earlier.keys_only and earlier.passed_over == 0:
                break
        else:
            coming.batch = start(features)
        self._coming.append(coming)
        del self._coming[:-_MOST_BATCHES]

    def features_with(self, stamp: Stamp | None) -> Features | None:
        """What was read of the same arguments when they were prefetched, if they surely were."""
        if not self._trust.is_earned or (coming := self._stamped(stamp)) is None:
            return None
        coming.use_on_current_stream()
        return coming.given

    def take(self, features: Features, start: Callable[[Features], Batch]) -> Batch:
        """The batch for `features`: the prefetched one, or one that is started now."""
        match, is_whole = self._find(features)  # It pins its rows until the new batch does.
        for index, coming in enumerate(self._coming):
            if coming is match:
                del self._coming[index]
                break
            coming.passed_over += 1
        batch = match.batch if match is not None and is_whole else None
        if batch is None:
            batch = start(features)
        kept = []
        for coming in self._coming:
            if coming.passed_over > _MOST_TIMES_PASSED_OVER:
                self._has_missed_one |= not coming.is_copy
                continue
            kept.append(coming)
            if coming.batch is None:
                coming.use_on_current_stream()
                coming.batch = start(coming.features)
        self._coming = kept
        return batch

    def _stamped(self, stamp: Stamp | None) -> _Coming | None:
        if stamp is not None:
            for coming in self._coming:
                if (own := coming.features.stamp) is not None and own.is_as(stamp):
                    return coming
        return None

    def _find(self, features: Features) -> tuple[_Coming | None, bool]:
        """The one that has the keys of `features`, and whether it has all else of them too."""
        if (stamped := self._stamped(features.stamp)) is not None and not self._trust.is_lost:
            is_alike = stamped.features.is_laid_out_as(features)
            if self._trust.is_earned or not is_alike:
                return stamped, is_alike
            stamped.use_on_current_stream()
            if stamped.features.has_keys_of(features) and stamped.features.is_pooled_as(features):
                self._trust.note_unchanged()
                return stamped, True
            self._trust.lose()
        for coming in self._coming:
            if coming.keys_only and _tensors.is_on_gpu(features.keys):
                # It is started again anyway, so a wrong guess only frees its rows early.
                if coming.features.keys.shape == features.keys.shape:
                    return coming, False
            elif coming.is_copy:
                coming.use_on_current_stream()
                if coming.features.has_keys_of(features):
                    return coming, coming.features.is_pooled_as(features)
        return None, False
