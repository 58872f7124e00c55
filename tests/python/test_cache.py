import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotrow
from processes import eventually


def test_a_cache_counts_hits_and_follows_another_client(server):
    writer = hotrow.open(server.target).create_table("items", dim=2)
    writer.assign([1], [[1, 1]])
    cache = (
        hotrow.open(server.target).table("items").cache(size="1MiB", device="cpu", max_staleness=60)
    )
    eventually(lambda: cache.lookup([1]).tolist() == [[1, 1]] and cache.stats()["hits"])
    assert cache.stats()["device"] == cache.device == "cpu"
    assert cache.stats()["misses"] >= 1
    writer.assign([1], [[2, 2]])
    eventually(lambda: cache.lookup([1]).tolist() == [[2, 2]], seconds=30)


def test_many_tables_and_bags_in_one_lookup(store):
    users, items = store.create_table("users", dim=1), store.create_table("items", dim=2)
    items.assign([1, 2], [[1, 10], [3, 30]])
    shared = store.cache(["users", items], size="1MiB")
    rows, found = shared.lookup(
        {"users": [[5]], "items": hotrow.Bags([1, 2, 2], [0, 2, 2], "mean")}, found=True, timeout=30
    )
    assert_array_equal(rows["users"], users.lookup([[5]]))
    assert rows["items"].tolist() == [[2, 20], [0, 0], [3, 30]]
    assert found["users"].tolist() == [[False]]
    assert found["items"].tolist() == [True] * 3

    weighted = hotrow.Bags([1, 2], [0], weights=[2, 1])
    plain, pooled = shared.lookup_many([("items", [9]), ("items", weighted)], unknown="zeros")
    assert (plain.tolist(), pooled.tolist()) == ([[0, 0]], [[5, 50]])

    out = {"items": np.zeros((1, 2), np.float32)}
    shared.lookup({"items": [2]}, out=out)
    assert out["items"].tolist() == [[3, 30]]


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        ([1], {}, "has 2 tables"),
        ({"c": [1]}, {}, "'c' is not one of"),
        ({"a": hotrow.Bags([1, 2], [0, 3])}, {}, "only 2 keys"),
        ({"a": hotrow.Bags([1, 2], [0], "max")}, {}, "mode is 'max'"),
        ({"a": hotrow.Bags([1, 2], [0], weights=[])}, {}, "2 keys, but 0 weights"),
        ({"a": hotrow.Bags([1, 2], lengths=[1, 0])}, {}, "add up to its 2 keys"),
        ({"a": hotrow.Bags([1, 2], lengths=[[1, 1]])}, {}, "lengths must be 1-D"),
        ({"a": hotrow.Bags([1, 2], [0], lengths=[2])}, {}, "either offsets or lengths"),
        ({"a": hotrow.Bags([1, 2])}, {}, "either offsets or lengths"),
        ({"a": hotrow.Bags([1, 2], [0.0])}, {}, "offsets must be integers"),
        ({"a": [1]}, {"misses": "never"}, "fetch_or_mask"),
        ({"a": [1]}, {"out": {"b": np.zeros(1, np.float32)}}, "an array for each"),
        ({"a": [1]}, {"stream": "main"}, "stream is"),
    ],
)
def test_a_wrong_lookup_names_the_cause(store, keys, options, words):
    cache = store.cache([store.create_table(name, dim=1) for name in "ab"], "1MiB")
    with pytest.raises(hotrow.InvalidArgumentError, match=words):
        cache.lookup(keys, **options)


def test_misses_can_be_masked_in_an_outage(server):
    table = hotrow.open(server.target).create_table("items", dim=1)
    table.assign([1], [[4]])
    cache = table.cache("1MiB")
    server.stall()
    rows, found = cache.lookup([1], found=True, misses="fetch_or_mask", timeout=0.1)
    assert (rows.tolist(), found.tolist()) == ([[0]], [False])
    with pytest.raises(hotrow.DeadlineExceededError):
        cache.lookup([1], timeout=0.1)
    server.resume()
    eventually(lambda: cache.lookup([1], misses="async").tolist() == [[4]])


def test_hot_keys_warm_another_cache(counters, tmp_path):
    counters.assign([1, 2], np.ones((2, 2)))
    first, second = counters.cache("1MiB"), counters.cache("1MiB")
    eventually(lambda: first.lookup([1, 2]).any() and first.stats()["rows"] == 2)
    assert first.save_hot_keys(tmp_path / "hot") == 2
    assert second.preload(tmp_path / "hot") == 2
    assert second.stats()["rows"] == 2
