"""What this process knows of a store's tables."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable

from hotrow._store import Store


class Marks:
    """How tables stand to checkpoints. Others may write to a table without a lease, unseen.

    Attributes:
        changes: By table, a count that rises whenever this process changes its rows.
        replacements: Rises whenever it replaces rows otherwise than by training them.
        in_states: By table, the checkpoint that the last state to be saved or loaded names.
    """

    def __init__(self) -> None:
        self.changes: Counter[str] = Counter()
        self.replacements = 0
        self.in_states: dict[str, str] = {}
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

    def note_replaced(self, tables: Iterable[str]) -> None:
        """After a restore or an assignment."""
        self.changes.update(iter(tables))
        self.replacements += 1


_marks: weakref.WeakKeyDictionary[Store, Marks] = weakref.WeakKeyDictionary()


def marks_of(store: Store) -> Marks:
    """The same object for as long as the store lives."""
    return _marks.setdefault(store, Marks())
