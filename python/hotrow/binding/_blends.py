"""Copies and averages of tables' rows, kept as their differences from the rows as they are now."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hotrow._arrays import Floats, Keys
from hotrow._errors import InvalidArgumentError

if TYPE_CHECKING:
    from hotrow.binding._marks import Marks

_LEAST_SCALE = 2.0**-20
_SLACK_OF_A_SUM = 1e-4  # Of an average's factors, which may each have been rounded.


class _SparseRows:
    """Rows by key. Those that were never added to are zeros."""

    def __init__(self, dim: int) -> None:
        self._slots: dict[int, int] = {}
        self._rows = np.zeros((1, dim), np.float32)  # The last is no key's.

    def add(self, keys: Keys, rows: Floats) -> None:
        """The keys are distinct."""
        slots = [self._slots.setdefault(key, len(self._slots)) for key in keys.tolist()]
        if len(self._slots) >= len(self._rows):
            self._rows = np.pad(self._rows, ((0, len(self._slots)), (0, 0)))
        self._rows[slots] += rows

    def of(self, keys: Keys) -> Floats:
        return self._rows[[self._slots.get(key, -1) for key in keys.tolist()]]

    def items(self) -> tuple[Keys, Floats]:
        return np.fromiter(self._slots, np.int64), self._rows[: len(self._slots)]


class Blend:
    """A weighted sum of the rows that some tables have had at different times.

    It is `share` times their present rows, plus an offset for each key that has been stepped since.
    Every step of a lone rank corrects the offsets, so its values stay as they are. Any other change
    that this process makes to the rows loses them. Scaling it and adding the present rows to it
    take no time, so a moving average costs as much as the keys of its steps.

    Attributes:
        tables: Their names, sorted.
        share: 1 for a copy or an average.
        base: A checkpoint whose rows take the place of the present ones, until the tables are known
            to have them.
        is_lost: Whether its values are no longer known.
    """

    def __init__(self, marks: Marks, tables: Sequence[str], base: str | None = None) -> None:
        """Of the rows as they are now, or as the `base` has them."""
        self.tables, self.share, self.base, self.is_lost = tables, 1.0, base, False
        self._marks = marks
        self._offsets: dict[str, _SparseRows] = {}  # Others may have the same, until a step.
        self._scale = 1.0
        marks.blends[id(self)] = self

    @staticmethod
    def sum_of(terms: Sequence[tuple[float, Blend]]) -> Blend | None:
        """Of blends, each times a factor. None if that is not known."""
        first = terms[0][1]
        if any(each.base != first.base for _, each in terms):
            first._marks.anchor_blends(first.tables)
        for factor, each in terms:
            is_alike = each._marks is first._marks and each.tables == first.tables
            if each.is_lost or not is_alike or each.base != first.base or not math.isfinite(factor):
                return None
        total = Blend(first._marks, first.tables, first.base)
        total.share = sum(factor * each.share for factor, each in terms)
        parts = [(f * each._scale, each._offsets) for f, each in terms if f and each._offsets]
        if parts and all(offsets is parts[0][1] for _, offsets in parts):
            total._scale, total._offsets = sum(scale for scale, _ in parts), parts[0][1]
        else:
            total._take(parts)
        return total

    def is_average(self) -> bool:
        """Whether its factors add up to 1, as a copy's do."""
        return abs(self.share - 1) < _SLACK_OF_A_SUM

    def differs(self) -> bool:
        """Whether it has offsets, or is lost."""
        return self.is_lost or bool(self._offsets)

    def offsets_of(self, table: str, keys: Keys) -> Floats | None:
        """None if the table has none."""
        rows = self._offsets.get(table)
        return None if rows is None else rows.of(keys) * np.float32(self._scale)

    def offsets(self) -> Iterator[tuple[str, Keys, Floats]]:
        """All of them, by table."""
        for table, rows in self._offsets.items():
            keys, values = rows.items()
            yield table, keys, values * np.float32(self._scale)

    def to_bytes(self) -> bytes:
        """The offsets. Empty if there are none."""
        file = io.BytesIO()
        for table, keys, values in self.offsets():
            for array in (np.array(table), keys, values):
                np.save(file, array)
        return file.getvalue()

    def load(self, saved: bytes) -> None:
        """Adds what `to_bytes` gave."""
        file = io.BytesIO(saved)
        while file.tell() < len(saved):
            try:
                table, keys, values = (np.load(file) for _ in range(3))
            except (ValueError, EOFError) as error:
                raise InvalidArgumentError(f"the state's average is damaged: {error}") from None
            if str(table) not in self.tables:
                raise InvalidArgumentError(f'the state has an average of another table, "{table}"')
            self._add(str(table), keys, values)

    def lose(self) -> None:
        """Frees its memory, and spares the steps their work."""
        self.is_lost, self._offsets = True, {}
        self._marks.blends.pop(id(self), None)

    @staticmethod
    def follow(blends: Sequence[Blend], table: str, keys: Keys, change: Floats) -> None:
        """Keeps all the `blends` of a table as they were, after the rows of distinct keys moved."""
        seen: set[int] = set()
        for blend in blends:  # None may write to offsets before the others have copied them.
            is_shared = id(blend._offsets) in seen
            seen.add(id(blend._offsets))
            if is_shared or not _LEAST_SCALE < abs(blend._scale) < 1 / _LEAST_SCALE:
                blend._take([(blend._scale, blend._offsets)])
        for blend in blends:
            if blend.base is None and blend.share:
                blend._add(table, keys, change * np.float32(-blend.share / blend._scale))

    def _take(self, parts: Sequence[tuple[float, dict[str, _SparseRows]]]) -> None:
        self._scale, self._offsets = 1.0, {}
        for scale, offsets in parts:
            for table, rows in offsets.items():
                keys, values = rows.items()
                self._add(table, keys, values * np.float32(scale))

    def _add(self, table: str, keys: Keys, values: Floats) -> None:
        if table not in self._offsets:
            self._offsets[table] = _SparseRows(values.shape[1])
        self._offsets[table].add(keys, values)
