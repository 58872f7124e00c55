import contextlib

import numpy as np
import pytest

import hotrow
from monitoring import await_nodes, etcd_in
from processes import Server


@pytest.fixture
def cluster_store(tmp_path, stall_free_clock):
    with contextlib.ExitStack() as stack:
        _, url = stack.enter_context(etcd_in(tmp_path / "etcd"))
        flags = ["--etcd", url, "--cluster", "test", "--shards", "6", "--replicas", "2"]
        nodes = [stack.enter_context(Server(tmp_path / n, *flags, "--node", n)) for n in "abc"]
        store = stack.enter_context(hotrow.open(nodes[0].target))
        await_nodes(store, 3)
        yield store


def test_a_cluster_is_rebalanced_drained_and_verified(cluster_store):
    table = cluster_store.create_table("t", dim=4)
    table.assign(range(100), np.ones((100, 4)))
    cluster = cluster_store.cluster()

    def replicas():
        return {n["name"]: n["replicas"] for n in cluster_store.status()["cluster"]["nodes"]}

    cluster.rebalance(rate="1GiB")
    assert replicas() == {"a": 4, "b": 4, "c": 4}
    assert cluster.drain("c", dry_run=True)["replicas_copied"] == 4
    reports = []
    cluster.drain("c", progress=reports.append)
    assert reports[-1]["unfinished"] == []
    assert replicas() == {"a": 6, "b": 6, "c": 0}
    cluster.undrain("c")

    result = cluster.verify()
    assert (result["rows"], result["mismatches"]) == (100, [])
    with pytest.raises(ZeroDivisionError):
        cluster.verify(progress=lambda _: 1 / 0)
    assert cluster.recover(dry_run=True)["shards"] == []
    with pytest.raises(hotrow.NotFoundError, match="nobody"):
        cluster.remove("nobody")


def test_a_directory_is_no_cluster(store):
    assert store.status()["cluster"] is None
    with pytest.raises(hotrow.FailedPreconditionError, match="not a cluster"):
        store.cluster()
