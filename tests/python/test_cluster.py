import contextlib
import os
import subprocess

import numpy as np
import pytest

import hotrow
from processes import Server, eventually, free_port


@pytest.fixture
def cluster_store(tmp_path):
    url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    command = [
        "etcd",
        "--data-dir",
        tmp_path / "etcd",
        "--listen-client-urls",
        url,
        "--advertise-client-urls",
        url,
    ]
    command += [
        "--listen-peer-urls",
        peer,
        "--initial-advertise-peer-urls",
        peer,
        "--initial-cluster",
        f"default={peer}",
    ]
    environment = os.environ | {"NO_PROXY": "*", "ETCD_UNSUPPORTED_ARCH": "arm64"}
    with contextlib.ExitStack() as stack:
        etcd = stack.enter_context(
            subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment)
        )
        stack.callback(etcd.kill)
        flags = ["--etcd", url, "--cluster", "test", "--shards", "6"]
        nodes = [stack.enter_context(Server(tmp_path / n, *flags, "--node", n)) for n in "abc"]
        store = stack.enter_context(hotrow.open(nodes[0].target))
        eventually(
            lambda: store.status()["healthy"] and len(store.status()["cluster"]["nodes"]) == 3
        )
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
