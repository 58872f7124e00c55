import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotrow
from processes import Server, call_in_child, free_port, run


def test_rows_are_assigned_pushed_scanned_and_erased(either_store):
    items = either_store.create_table("items", dim=2, init="zeros", optimizer="sgd", lr=1)
    items.assign([1, 2, 1], [[1, 1], [2, 2], [3, 3]])
    items.push([4, 7, 7, 9, 9, 9], np.ones((6, 2)))
    items.push([2], [[1, 1]], lr=0.5)
    assert items.lookup([1, 2, 4, 7, 9, 10])[:, 0].tolist() == [3, 1.5, -1, -2, -3, 0]
    items.erase([4, 5])
    assert items.contains([[1, 4], [9, 10]]).tolist() == [[True, False], [True, False]]
    assert items.count() == 4
    scanned = {k: row[0] for keys, rows in items.scan() for k, row in zip(keys, rows, strict=True)}
    assert scanned == {1: 3, 2: 1.5, 7: -2, 9: -3}


def test_a_scan_with_state_copies_a_table_exactly(either_store):
    source, copy = (either_store.create_table(n, dim=32, optimizer="adam") for n in "ab")
    keys = np.arange(20_000) - 5
    grads = np.random.default_rng(0).normal(size=(len(keys), 32))
    source.push(keys, grads)
    batches = list(source.scan(state=True))
    assert len(batches) > 1
    for some, rows, state in batches:
        copy.assign(some, rows, state=state)
    for table in (source, copy):
        table.push(keys, grads)
    rows, state = copy.lookup(keys, state=True)
    assert state.shape == (len(keys), copy.state_dim)
    assert set(state[:, -1]) == {2}
    assert_array_equal(rows, source.lookup(keys))


def test_an_empty_call_gives_an_empty_result(counters):
    counters.assign([], [])
    counters.push([], np.empty((0, 2)))
    counters.erase([])
    assert counters.lookup([]).shape == (0, 2)
    assert counters.contains([]).shape == (0,)
    assert list(counters.scan()) == []


def test_the_catalogue(either_store):
    spec = {"dim": 3, "optimizer": "adam", "lr": np.float32(0.5), "betas": (0.5, 0.75), "eps": 1e-3}
    table = either_store.create_table("t", seed=2**64 - 1, **spec)
    assert (table.info["beta2"], table.info["eps"], table.info["seed"]) == (0.75, 1e-3, 2**64 - 1)
    assert either_store.create_table("t", seed=2**64 - 1, **spec).info == table.info
    with pytest.raises(hotrow.AlreadyExistsError, match="seed"):
        either_store.create_table("t", seed=0, **spec)

    table.alter(lr=0.25, ttl=60)
    assert (table.info["lr"], table.info["ttl"]) == (0.25, 60)
    assert either_store.tables() == [table.info]
    assert either_store.status()["tables"][0]["estimated_rows"] == 0

    either_store.drop_table("t")
    with pytest.raises(hotrow.NotFoundError, match='"t"'):
        either_store.table("t")
    assert either_store.create_table("t", dim=1).info["optimizer"] is None
    for call in (table.cache, table.count, lambda: table.alter(lr=1)):
        with pytest.raises(hotrow.Error, match="dropped"):
            call()


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"dim": 0}, "from 1 to 16384"),
        ({"dim": 2.5}, "whole number"),
        ({"dim": None}, "dim is"),
        ({"dim": 1, "dtype": "fp8"}, "fp8"),
        ({"dim": 1, "optimizer": "lion"}, "rowwise_adagrad"),
        ({"dim": 1, "lr": float("nan")}, "lr is nan"),
        ({"dim": 1, "momentum": 0.9}, 'no setting "momentum"'),
        ({"dim": 1, "betas": 0.9}, "pair"),
        ({"dim": 1, "timeout": "soon"}, "timeout is 'soon', but must be a number"),
        ({"dim": 1, "timeout": -1}, "above 0"),
    ],
)
def test_a_wrong_spec_is_a_value_error_that_names_the_cause(store, spec, words):
    with pytest.raises(hotrow.Error, match=words) as raised:
        store.create_table("t", **spec)
    assert isinstance(raised.value, ValueError)
    assert store.tables() == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"memory": "lots"}, "lots"),
        ({"memory": -1}, "memory is -1"),
        ({"durability": "maybe"}, "sync"),
        ({"threads": True}, "threads is True"),
        ({"timeout": None}, "timeout is None"),
    ],
)
def test_wrong_options_open_nothing(tmp_path, options, words):
    with pytest.raises(hotrow.InvalidArgumentError, match=words):
        hotrow.open(tmp_path / "store", **options)
    assert list(tmp_path.iterdir()) == []


def test_wrong_targets(tmp_path):
    for target in (None, 7, f"{tmp_path}/a\0b"):
        with pytest.raises(hotrow.InvalidArgumentError, match="target is"):
            hotrow.open(target)
    with pytest.raises(hotrow.UnavailableError, match="cannot connect"):
        hotrow.open(f"hotrow://127.0.0.1:{free_port()}")


def test_a_directory_keeps_its_rows_and_closes_with_its_last_handle(tmp_path):
    path = tmp_path / "caf\udce9"
    table = hotrow.open(path, durability="none").create_table("t", dim=1)
    table.assign([5], [[2]])
    with pytest.raises(hotrow.Error, match="caf"):
        hotrow.open(path)
    del table
    with hotrow.open(path) as store:
        table = store.table("t")
        assert table.lookup(5).tolist() == [2]
    with pytest.raises(hotrow.FailedPreconditionError, match="closed"):
        table.lookup(5)


def test_an_error_says_whether_the_write_may_have_happened(server):
    table = hotrow.open(server.target).create_table("t", dim=1)
    with pytest.raises(ValueError, match="key 8") as refused:
        table.assign([7, 8], [[1], [1e300]])
    assert not refused.value.may_have_applied
    assert table.count() == 0


def write_in_an_outage(directory):
    with Server(directory) as server:
        table = hotrow.open(server.target).create_table("t", dim=1)
        table.assign([6], [[1]])
        server.stall()
        with pytest.raises(TimeoutError) as unknown:
            table.assign([7], [[1]], timeout=0.2)
        server.resume()
        assert pickle.loads(pickle.dumps(unknown.value)).may_have_applied
        assert table.lookup([6]).tolist() == [[1]]


@pytest.mark.usefixtures("stall_free_clock")
def test_a_write_that_timed_out_may_have_happened(tmp_path):
    call_in_child(write_in_an_outage, tmp_path)


def test_only_a_servers_handles_can_be_pickled(server, counters):
    table = hotrow.open(server.target).create_table("t", dim=1)
    pickle.loads(pickle.dumps(table)).assign([1], [[4]])
    assert table.lookup([1]).tolist() == [[4]]
    with pytest.raises(hotrow.Error, match="hotrow serve"):
        pickle.dumps(counters)


def test_text_keys_are_those_of_the_command(server):
    keys = hotrow.hash_keys(["alice", "zoë", b"alice", ""])
    assert keys.dtype == np.int64
    assert keys[0] == keys[2]
    assert keys.view(np.uint64)[3] == 0x2D06800538D394C2
    assert_array_equal(hotrow.hash_keys(np.array([["alice"], ["zoë"]])), keys[:2, None])
    hotrow.open(server.target).create_table("t", dim=1).assign(keys[1], [3])
    assert run("hotrow", "--store", server.target, "get", "t", "zoë", "--text") == "zoë\t3\n"
    for wrong in ("alice", [1], ["a", None], ["\ud800"]):
        with pytest.raises(hotrow.InvalidArgumentError):
            hotrow.hash_keys(wrong)
