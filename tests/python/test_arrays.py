import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_array_equal

import hotrow


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1)


@pytest.fixture
def table(counters):
    counters.assign([1, 2, 3], [[1, 10], [2, 20], [3, 30]])
    return counters


@pytest.mark.parametrize(
    "keys",
    [
        [3, 1],
        (3, 1),
        range(3, 0, -2),
        [np.int32(3), np.uint64(1)],
        np.array([3, 1], np.int32),
        np.array([3, 1], np.uint8),
        np.array([3, 1], ">i8"),
        np.array([3, 1], object),
        np.array([1, 2, 3])[::-2],
        read_only(np.array([3, 1])),
        misaligned(np.array([3, 1])),
        torch.tensor([3, 1]),
        torch.tensor([3, 1], dtype=torch.int16),
        torch.tensor([3, 1], dtype=torch.uint64),
        torch.tensor([0, 3, 0, 1])[1::2],
        torch.tensor([0, 3, 1])[1:],
        pa.array([3, 1]),
        pa.chunked_array([[3], [1]]),
        OnlyDLPack(np.array([3, 1], np.int32)),
    ],
)
def test_keys_may_be_any_integers(table, keys):
    for source in (table, table.cache("1MiB")):
        rows = source.lookup(keys)
        assert type(rows) is np.ndarray
        assert rows.dtype == np.float32
        assert rows.tolist() == [[3, 30], [1, 10]]


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2], [3, 4]],
        [1, 2, 3, 4],
        np.array([[1.0, 3], [2, 4]]).T,
        np.array([[1, 2], [3, 4]], np.float16),
        np.array([[1, 2], [3, 4]], ">f4"),
        torch.tensor([[1.0, 3], [2, 4]], requires_grad=True).T,
        torch.tensor([[1, 2], [3, 4]], dtype=torch.bfloat16),
        torch.tensor([[1, 2], [3, 4]], dtype=torch.float64),
    ],
)
def test_rows_may_be_any_numbers(table, rows):
    table.assign([8, 9], rows)
    assert table.lookup([8, 9]).tolist() == [[1, 2], [3, 4]]


def test_signed_and_unsigned_spellings_are_one_key(counters):
    counters.push([0, -1, -2, 2**63, 2**64 - 1], np.full((5, 2), -1))
    assert counters.count() == 4
    assert counters.lookup(np.array([-1, -2, -(2**63)]))[:, 0].tolist() == [2, 1, 1]
    assert counters.lookup(np.array([-1], np.int8))[0, 0] == 2
    assert counters.lookup(np.array([2**32 - 1], np.uint32))[0, 0] == 0


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ([1.0], "floats cannot hold"),
        ([1, 2.0], "floats cannot hold"),
        (np.array([1.0], np.float32), "float32"),
        (torch.tensor([1.0]), "float32"),
        (pa.array([1, None]), "integers"),
        (np.array([True]), "bool"),
        (torch.tensor([True]), "bool"),
        (["alice"], "hash_keys"),
        (None, "NoneType"),
        ([2**64], "64 bits"),
        ([-(2**63) - 1], "64 bits"),
        ([[1], [2, 3]], "must be an array"),
    ],
)
def test_other_keys_are_refused(table, keys, words):
    for call in (table.lookup, table.erase, table.cache("1MiB").lookup):
        with pytest.raises(hotrow.InvalidArgumentError, match=words):
            call(keys)
    assert table.count() == 3


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (np.ones((2, 3)), 'table "counters" has dim 2, but .* has rows of 3 values'),
        (np.ones((2, 2)), r"shape \(2, 2\), but must have \(3, 2\)"),
        (np.ones(5), "shape"),
        (np.ones((3, 2), complex), "real"),
        (torch.ones(3, 2, dtype=torch.complex64), "real"),
        ([["a", "b"]] * 3, "real"),
        (None, "real"),
    ],
)
def test_wrong_rows_change_nothing(table, rows, words):
    for call in (table.assign, table.push):
        with pytest.raises(hotrow.InvalidArgumentError, match=words):
            call([1, 2, 3], rows)
    assert table.lookup([1]).tolist() == [[1, 10]]


def test_results_have_the_shape_of_the_keys(table):
    assert table.lookup(2).tolist() == [2, 20]
    assert table.lookup(torch.tensor(2)).tolist() == [2, 20]
    assert table.lookup([[[1], [2]]]).shape == (1, 2, 1, 2)
    assert table.lookup(torch.empty(3, 0)).shape == (3, 0, 2)
    assert_array_equal(table.lookup(np.array([[1, 2], [3, 3]]).T)[..., 0], [[1, 3], [2, 3]])


@pytest.mark.parametrize("make", [lambda: np.zeros((3, 2), np.float32), lambda: torch.zeros(3, 2)])
def test_out_is_filled_in_place(table, make):
    for source in (table, table.cache("1MiB")):
        whole = make()
        out = whole[1:]
        assert source.lookup([2, 3], out=out) is out
        assert whole.tolist() == [[0, 0], [2, 20], [3, 30]]


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (np.zeros((2, 2)), "float32"),
        (np.zeros((3, 2), np.float32), "shape"),
        (np.zeros((2, 4), np.float32)[:, ::2], "contiguous"),
        (torch.zeros(2, 2).T, "contiguous"),
        (read_only(np.zeros((2, 2), np.float32)), "writable"),
        (misaligned(np.zeros(4, np.float32)), "aligned"),
        (torch.zeros(2, 2, requires_grad=True), "gradient"),
        ([[0, 0], [0, 0]], "array"),
    ],
)
def test_an_out_that_would_need_a_copy_is_refused(table, out, words):
    with pytest.raises(hotrow.InvalidArgumentError, match=words):
        table.lookup([1, 2], out=out)


def test_arrays_of_the_right_type_are_not_copied(table):
    keys = np.arange(100_000)
    rows = np.ones((len(keys), 2), np.float32)

    def numpy_bytes(given):
        tracemalloc.start()
        table.assign(given, rows)
        table.lookup(given, out=rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert numpy_bytes(keys) < keys.nbytes / 10
    assert numpy_bytes(OnlyDLPack(keys)) < keys.nbytes / 10
    assert numpy_bytes(keys.astype(np.int32)) >= keys.nbytes

    tensors = torch.from_numpy(keys), torch.from_numpy(rows)
    with torch.profiler.profile(profile_memory=True) as profile:
        table.assign(*tensors)
        table.lookup(tensors[0], out=tensors[1])
        tensors[0].clone()
    assert [e.name for e in profile.events() if e.cpu_memory_usage > 0 and not e.cpu_parent] == [
        "aten::clone"
    ]
