"""Clicks to learn from: generated, or read from files in the format of Criteo's click logs.

A line of those has a label of 0 or 1, 13 counts and 26 categories, with tabs between them. Any but
the label may be empty. Commas, semicolons and gzip will do too. Under a header that names Label,
I1 to I13 and C1 to C26, the columns may be in any order, and among others.
"""

import contextlib
import csv
import gzip
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import hotrow

COUNTS = 13
CATEGORIES = 26
COLUMNS = [
    "LABEL",
    *(f"I{n + 1}" for n in range(COUNTS)),
    *(f"C{n + 1}" for n in range(CATEGORIES)),
]
HELD_OUT_EVERY = 10


class BadFileError(Exception):
    """A file is not a click log."""


class Batch(NamedTuple):
    """Some impressions."""

    labels: torch.Tensor  # (batch,)
    counts: torch.Tensor  # (batch, COUNTS)
    keys: torch.Tensor  # (batch, CATEGORIES)


def generated(steps: int, size: int, seed: int) -> Iterator[Batch]:
    """Batches whose categories are skewed like real ones, and each have an effect on the label."""
    random = np.random.default_rng(seed)
    for _ in range(steps):
        keys = random.zipf(1.3, (size, CATEGORIES))
        counts = random.exponential(size=(size, COUNTS))
        logits = 0.6 * np.sin(keys % 1009 * np.arange(1, CATEGORIES + 1)).sum(1) + counts[:, 0] - 2
        labels = random.random(size) < 1 / (1 + np.exp(-logits))
        yield Batch(torch.tensor(labels).float(), torch.tensor(counts).float(), torch.tensor(keys))


class _Layout(NamedTuple):
    """How one file is written."""

    delimiter: str
    width: int = len(COLUMNS)
    columns: Sequence[int] = range(len(COLUMNS))


class _Line(NamedTuple):
    place: str
    fields: list[str]
    layout: _Layout


def _layout_of(names: list[str], delimiter: str, place: str) -> _Layout:
    if missing := [name for name in COLUMNS if name not in names]:
        if names[0] == "LABEL" and len(names) == len(COLUMNS):  # Other names, in the usual order.
            return _Layout(delimiter)
        raise BadFileError(f"{place}: the header has no column {missing[0]}")
    return _Layout(delimiter, len(names), [names.index(name) for name in COLUMNS])


def _lines(path: Path) -> Iterator[_Line]:
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            start = list(itertools.islice(file, 20))
            delimiter = max("\t,;", key="".join(start).count)
            layout, header_line = _Layout(delimiter), 0
            reader = csv.reader(start, delimiter=delimiter)
            for fields in reader:
                names = [field.strip().upper() for field in fields]
                if "LABEL" in names and (names[0] == "LABEL" or "I1" in names):
                    header_line = reader.line_num
                    layout = _layout_of(names, delimiter, f"{path}, line {header_line}")
                    break
            reader = csv.reader(itertools.chain(start, file), delimiter=delimiter, strict=True)
            for fields in reader:
                if reader.line_num > header_line and any(field.strip() for field in fields):
                    yield _Line(f"{path}, line {reader.line_num}", fields, layout)
    except (OSError, EOFError, UnicodeError, csv.Error) as error:
        raise BadFileError(f"cannot read {path} as UTF-8 text: {error}") from None


def _label(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (label := float(text)) in (0, 1):
            return label
    raise ValueError(f"the label is {text!r}, not 0 or 1")


def _count(text: str, delimiter: str) -> float:
    if delimiter == ";" and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):
        raise ValueError(f"{text} may have a point between thousands: save counts as plain digits")
    count = float(text or 0)
    if not math.isfinite(count):
        raise ValueError(f"{text} is no count")
    return math.log1p(max(count, 0))


def _parse(lines: Sequence[_Line]) -> Batch:
    labels, counts, categories = [], [], []
    for place, raw, layout in lines:
        try:
            if len(raw) < layout.width or any(raw[layout.width :]):
                raise ValueError(f"it has {len(raw)} fields, not {layout.width}")
            fields = [raw[column].strip() for column in layout.columns]
            labels.append(_label(fields[0]))
            counts.append([_count(text, layout.delimiter) for text in fields[1 : 1 + COUNTS]])
        except ValueError as error:
            raise BadFileError(f"{place}: {error}") from None
        categories += fields[1 + COUNTS :]
    keys = torch.tensor(hotrow.hash_keys(categories)).view(-1, CATEGORIES)
    return Batch(torch.tensor(labels), torch.tensor(counts), keys)


def from_files(
    paths: Sequence[Path], size: int, *, held_out: bool, rank: int = 0, ranks: int = 1
) -> Iterator[Batch]:
    """One rank's share of every tenth line, or of the others. All ranks get as many batches."""
    everything = enumerate(itertools.chain.from_iterable(map(_lines, paths)), start=1)
    lines = (line for n, line in everything if (n % HELD_OUT_EVERY == 0) == held_out)
    batches = 0
    while len(together := list(itertools.islice(lines, size * ranks))) >= ranks:
        batches += 1
        yield _parse(together[rank::ranks])
    if batches == 0:
        raise BadFileError(f"it takes at least {HELD_OUT_EVERY * ranks} lines to train and to test")


def held_out(paths: Sequence[Path]) -> list[Batch]:
    """What to test on: up to 16,384 impressions that training does not see."""
    size, batches = 1024, 16
    if not paths:
        return list(generated(batches, size, seed=0))
    return list(itertools.islice(from_files(paths, size, held_out=True), batches))
