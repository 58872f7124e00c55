"""Bringing whole tables in and out."""

from __future__ import annotations

import os
import re
from typing import Any, Literal

from hotrow import _native
from hotrow._arrays import ArrayLike
from hotrow._errors import Error, InvalidArgumentError
from hotrow._paths import path_text
from hotrow._progress import Progress, reporter
from hotrow._settings import spec_texts, table_name
from hotrow._table import Table, assigned

_KEYWORDS_OF_FLAGS = {
    "--dim": "dim=",
    "--encoding": "encoding=",
    "--force": "force=True",
    "--format": "format=",
    "--integer-keys": "integer_keys=True",
    "--key-column": "key_column=",
    "--key-tensor": "key_tensor=",
    "--keys": "keys=",
    "--merge": "merge=True",
    "--name": "source=",
    "--replace": "replace=True",
    "--row-numbers": "row_numbers=True",
    "--skip-lines": "skip_lines=",
    "--text": "text_keys=True",
}


def _name_keywords(error: Error) -> None:
    """Adds Python's words for the command's flags that the library's message names."""
    flags = dict.fromkeys(re.findall(r"--[a-z-]+", str(error)))
    if keywords := [_KEYWORDS_OF_FLAGS[flag] for flag in flags if flag in _KEYWORDS_OF_FLAGS]:
        error.args = (f"{error} (in Python: {', '.join(keywords)})",)


class TableLoader:
    """Fills a table that nobody sees until `commit`. `Store.load_table` makes one.

    As a context manager it commits at the end of its block, and after an exception discards the
    rows. So does the death of the process, and a table of that name then stays as it was.

    Attributes:
        name: That the table will have.
        dim: The values of a row.
        state_dim: The floats of a row's optimizer state.
    """

    def __init__(self, native: _native.TableLoader) -> None:
        self._native = native
        self._ended = False
        self.name: str = native.info["name"]
        self.dim: int = native.info["dim"]
        self.state_dim = native.state_dim

    def __enter__(self) -> TableLoader:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None and not self._ended:
                self.commit()
        finally:
            self.abort()

    def add(self, keys: ArrayLike, rows: ArrayLike, *, state: ArrayLike | None = None) -> None:
        """As `Table.assign`."""
        self._native.add(*assigned(self, keys, rows, state))

    def commit(self) -> dict[str, Any]:
        """Gives the table its name, in one step, and returns its generation and spec."""
        info = self._native.commit()
        self._ended = True
        return info

    def abort(self) -> None:
        """Discards the rows. It does nothing after a commit."""
        self._ended = True
        self._native.abort()


class StoreTransfers:
    """A `Store`'s calls for imports and exports."""

    _native: _native.Store

    def import_table(
        self,
        table: str | Table,
        path: str | os.PathLike[str],
        *,
        format: Literal["hugectr", "dynamicemb", "sok", "npy", "safetensors", "word2vec", "csv"]
        | None = None,
        merge: bool = False,
        replace: bool = False,
        force: bool = False,
        source: str | None = None,
        keys: str | os.PathLike[str] | None = None,
        key_tensor: str | None = None,
        row_numbers: bool = False,
        key_column: str | int | None = None,
        text_keys: bool = False,
        integer_keys: bool = False,
        encoding: str | None = None,
        skip_lines: int | None = None,
        progress: Progress | bool | None = None,
        timeout: float | None = None,
        **settings: object,
    ) -> dict[str, Any]:
        """Reads a table's rows from a file on this machine. A bad file changes nothing.

        Args:
            table: It is created if absent. One that has rows needs `merge` or `replace`.
            path: A file, or the directory of a dump.
            format: None: it is detected.
            merge: Whether to assign the file's rows, and keep the others and all optimizer state.
            replace: Whether to leave only the file's rows, in one step.
            force: As for `restore`.
            source: The tensor of a safetensors file, or the table of a dump, if it has several.
            keys: For npy and safetensors, a file with a key for each row.
            key_tensor: For safetensors, the tensor that has the keys.
            row_numbers: For npy and safetensors, whether the keys are 0, 1, 2 and so on.
            key_column: For csv, the name of the keys' column, or its number from 1. Earlier
                columns are left out.
            text_keys: Whether the keys of a csv, word2vec or key file are text keys.
            integer_keys: Whether the words of a word2vec file are numbers that are the keys.
            encoding: Of text without a byte-order mark. None: UTF-8. With "bytes", text keys are
                hashed as they are.
            skip_lines: How many lines of a csv file come before the rows. None: it is worked out.
            progress: As for `checkpoint`. A merge first reads the whole file, with `checking` set.
            timeout: Seconds for each request.
            **settings: As for `create_table`. Without an `optimizer` a new table cannot be trained,
                and by default gives zeros for unknown keys.

        Returns:
            The `table`'s spec, the `format`, the number of `rows`, and where the `keys` were. Rows
            that gave way to a later one with the same key are `repeats`, and up to ten of their
            keys are in `repeated_keys`.
        """
        if merge and replace:
            raise InvalidArgumentError("give merge or replace, but not both")
        options = {
            "format": format,
            "mode": "merge" if merge else "replace" if replace else "create",
            "force": bool(force),
            "settings": spec_texts(settings),
            "source": source,
            "keys": "" if keys is None else path_text(keys, "keys"),
            "key_tensor": key_tensor,
            "row_numbers": bool(row_numbers),
            "key_column": None if key_column is None else str(key_column),
            "text_keys": bool(text_keys),
            "integer_keys": bool(integer_keys),
            "encoding": encoding,
            "skip_lines": skip_lines,
            "timeout": timeout,
        }
        with reporter(progress, "importing") as report:
            try:
                return self._native.import_table(
                    table_name(table), path_text(path, "path"), {**options, "progress": report}
                )
            except Error as error:
                _name_keywords(error)
                raise

    def export_table(
        self,
        table: str | Table,
        path: str | os.PathLike[str],
        *,
        format: Literal["hugectr", "npy", "safetensors", "csv"] | None = None,
        progress: Progress | bool | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Writes the keys and the rows, as fp32, to what replaces `path` whole or not at all.

        Without a `format` the path's extension decides. The rest is as for `import_table`.
        """
        with reporter(progress, "exporting") as report:
            options = {"format": format, "progress": report, "timeout": timeout}
            return self._native.export_table(table_name(table), path_text(path, "path"), options)

    def load_table(
        self,
        name: str,
        dim: int,
        *,
        replace: bool = False,
        force: bool = False,
        timeout: float | None = None,
        **settings: object,
    ) -> TableLoader:
        """Starts an all-or-nothing import of rows that come from your own code.

        Args:
            name: One that is taken needs `replace`.
            dim: The values of a row.
            replace: See `name`.
            force: As for `restore`.
            timeout: Seconds for each call of the loader.
            **settings: As for `import_table` into a new table.
        """
        spec = spec_texts({"dim": dim, **settings})
        return TableLoader(self._native.load_table(name, spec, bool(replace), bool(force), timeout))
