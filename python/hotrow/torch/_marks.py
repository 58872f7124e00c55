"""Which checkpoint each table stands for. Modules that share a table share its mark."""

from __future__ import annotations

import weakref
from collections.abc import Iterable

from hotrow._errors import InvalidArgumentError
from hotrow._store import Store


class Marks:
    """What the modules of this process know of one store's tables.

    Attributes:
        wanted: By table, the checkpoint that a loaded state named, until it is restored.
        unsaved: The tables whose loaded state named none, until the user has been told.
    """

    def __init__(self) -> None:
        self.wanted: dict[str, str] = {}
        self.unsaved: set[str] = set()
        self._equal: dict[str, str] = {}

    def name_of(self, tables: Iterable[str]) -> str | None:
        """The checkpoint that all the tables equal or are to be restored from, if there is one."""
        names = {self.wanted.get(table, self._equal.get(table)) for table in tables}
        return names.pop() if len(names) == 1 else None

    def wanted_of(self, tables: Iterable[str]) -> dict[str, list[str]]:
        """Those of the tables that are yet to be restored, by checkpoint."""
        by_checkpoint: dict[str, list[str]] = {}
        for table in sorted(self.wanted.keys() & tables):
            by_checkpoint.setdefault(self.wanted[table], []).append(table)
        return by_checkpoint

    def want(self, tables: Iterable[str], name: str | None) -> None:
        """Asks for a restore, or with None takes the request back."""
        if name is not None and not isinstance(name, str):
            raise InvalidArgumentError(f"the checkpoint's name is {name!r}, but must be a string")
        for table in tables:
            self.unsaved.discard(table)
            if name is None:
                self.wanted.pop(table, None)
            else:
                self.wanted[table] = name

    def note_equal(self, tables: Iterable[str], name: str) -> None:
        """After a checkpoint or a restore."""
        for table in tables:
            self.wanted.pop(table, None)
            self.unsaved.discard(table)
            self._equal[table] = name

    def note_change(self, tables: Iterable[str]) -> None:
        """After a step or an assignment."""
        for table in self._equal.keys() & tables if self._equal else ():
            del self._equal[table]


_marks: weakref.WeakKeyDictionary[Store, Marks] = weakref.WeakKeyDictionary()


def marks_of(store: Store) -> Marks:
    """The same object for as long as the store lives."""
    return _marks.setdefault(store, Marks())
