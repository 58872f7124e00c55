"""What this process knows of a store's tables."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable, Sequence

from hotrow._store import Store
from hotrow.binding._blends import Blend


class Marks:
    """How tables stand to checkpoints. Others may write to a table without a lease, unseen.

    Attributes:
        changes: By table, a count that rises whenever this process changes its rows.
        replacements: Rises whenever it replaces rows otherwise than by training them.
        in_states: By table, the checkpoint that the last state to be saved or loaded names.
        blends: All that are not lost, by their `id`.
    """

    def __init__(self) -> None:
        self.changes: Counter[str] = Counter()
        self.replacements = 0
        self.in_states: dict[str, str] = {}
        self.blends: weakref.WeakValueDictionary[int, Blend] = weakref.WeakValueDictionary()
        self._equal: dict[str, tuple[str, int]] = {}

    def name_of(self, tables: Iterable[str]) -> str | None:
        """The checkpoint that all the tables were last known to equal, if there is one."""
        names = set()
        for table in tables:
            name, changes = self._equal.get(table, ("", -1))
            names.add(name if changes == self.changes[table] else None)
        return names.pop() if len(names) == 1 else None

    def note_equal(self, tables: Iterable[str], name: str) -> None:
        """After a checkpoint or a restore."""
        self._equal |= {table: (name, self.changes[table]) for table in tables}

    def note_replaced(self, tables: Sequence[str]) -> None:
        """After a restore or an assignment."""
        self.changes.update(tables)
        self.replacements += 1
        self.lose_blends(tables)

    def blends_of(self, tables: Sequence[str]) -> list[Blend]:
        """Those that have any of the tables. Another thread may be making one."""
        if not self.blends:
            return []
        blends = (reference() for reference in self.blends.valuerefs())
        return [each for each in blends if each and not set(tables).isdisjoint(each.tables)]

    def anchor_blends(self, tables: Sequence[str]) -> None:
        """Those whose `base` the tables are known to equal follow the rows from now on."""
        for blend in self.blends_of(tables):
            if blend.base is not None and blend.base == self.name_of(blend.tables):
                blend.base = None

    def lose_blends(self, tables: Sequence[str]) -> None:
        """For a change of the tables that they cannot follow."""
        for blend in self.blends_of(tables):
            if blend.base is None:
                blend.lose()


_marks: weakref.WeakKeyDictionary[Store, Marks] = weakref.WeakKeyDictionary()


def marks_of(store: Store) -> Marks:
    """The same object for as long as the store lives."""
    return _marks.setdefault(store, Marks())
