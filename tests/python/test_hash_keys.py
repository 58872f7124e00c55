import io

import numpy as np
import pytest

import hotrow

CELLS = [["ann", "up"], ["bob", "heat"]]
KEYS = [hotrow.hash_keys(row).tolist() for row in CELLS]


class Frame:
    """Yields the names of its columns, as pandas' does."""

    columns = ("user", "item")

    def __iter__(self):
        return iter(self.columns)


class ArrayFrame(Frame):
    def __array__(self, dtype=None, copy=None):
        return np.array(CELLS, object)


def test_arrays_and_frames_give_their_cells():
    for cells in (ArrayFrame(), np.array(CELLS), np.array(CELLS, bytes, order="F")):
        assert hotrow.hash_keys(cells).tolist() == KEYS


def test_pandas_gives_its_cells():
    frame = pytest.importorskip("pandas").DataFrame(
        CELLS, columns=["user", "item"], index=["x", "y"]
    )
    assert hotrow.hash_keys(frame).tolist() == KEYS
    for row in (frame.loc["x"], frame.loc["x"].astype("category")):
        assert hotrow.hash_keys(row).tolist() == KEYS[0]


def test_arrow_gives_its_cells():
    table = pytest.importorskip("pyarrow").table({"user": ["ann", "bob"], "item": ["up", "heat"]})
    assert hotrow.hash_keys(table).tolist() == KEYS
    assert hotrow.hash_keys(table["user"].dictionary_encode()).tolist() == [KEYS[0][0], KEYS[1][0]]


def test_what_yields_its_texts_in_order_is_taken():
    pairs = dict(zip(*CELLS, strict=True))
    for texts in (pairs.keys(), tuple(CELLS[0]), iter(CELLS[0])):
        assert hotrow.hash_keys(texts).tolist() == KEYS[0]
    assert hotrow.hash_keys(pairs.values()).tolist() == KEYS[1]


@pytest.mark.parametrize(
    ("texts", "cure"),
    [
        ({"user": ["ann"]}, "values"),
        (Frame(), "columns"),
        ({"ann", "bob"}, "sorted"),
        (io.StringIO("ann\nbob\n"), "splitlines"),
        (np.str_("ann"), "in a list"),
        (np.ma.array(["ann", "bob"], mask=[0, 1]), "text key 1"),
    ],
)
def test_what_yields_something_else_is_refused(texts, cure):
    with pytest.raises(hotrow.InvalidArgumentError, match=cure):
        hotrow.hash_keys(texts)
