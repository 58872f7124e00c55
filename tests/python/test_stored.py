"""What earlier releases stored must open, whole. The samples were left by a kill -9."""

import json

import numpy as np
import pytest

import hotrow
from monitoring import await_nodes, etcd_in
from processes import ROOT, Server, run
from stored_sample import contents

SAMPLES = sorted(ROOT.glob("tests/stored/*.tar.gz"))
assert SAMPLES


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def expected(request, tmp_path):
    run("tar", "-xzf", request.param, "-C", tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


def check(store, wanted):
    """Later releases may say more about a table."""
    found = contents(store)
    assert {name: {key: found[name][key] for key in wanted[name]} for name in wanted} == wanted


def test_a_data_directory_opens_and_takes_writes(expected, tmp_path):
    with hotrow.open(tmp_path / "lone") as store:
        check(store, expected["lone"]["live"])
        assert store.model("model")["live"] == 1
        store.table("sgd").assign([99], [1, 2, 3])
    with hotrow.open(tmp_path / "lone") as store:
        check(store, expected["lone"]["live"])
        np.testing.assert_array_equal(store.table("sgd").lookup([99]), [[1, 2, 3]])


@pytest.mark.parametrize(("name", "step"), [("full", "0"), ("incremental", "6")])
def test_a_checkpoint_restores_into_a_new_store(expected, tmp_path, name, step):
    with hotrow.open(tmp_path / "new", checkpoint_dir=tmp_path / "lone/checkpoints") as store:
        assert store.verify_checkpoint(name)["metadata"] == {"step": step}
        store.restore(name)
        check(store, expected["lone"][name])
        assert [model["name"] for model in store.models()] == expected.get("saved_models", [])


def test_a_server_finds_them_in_its_directory_and_keep_spares_them(expected, tmp_path):
    with Server(tmp_path / "lone") as server, hotrow.open(server.target) as store:
        assert store.checkpoint("new", keep=1)["deleted"] == []
        assert [each["name"] for each in store.checkpoints()] == ["full", "incremental", "new"]
        store.restore("new", force=True)
        check(store, expected["lone"]["live"])
        store.restore("incremental", force=True)
        check(store, expected["lone"]["incremental"])


def test_a_nodes_directory_brings_its_cluster_back(expected, tmp_path):
    with etcd_in(tmp_path / "etcd") as (_, url):
        flags = ["--etcd", url, "--cluster=sample", "--node=a", "--durability=sync"]
        with Server(tmp_path / "node", *flags) as server, hotrow.open(server.target) as store:
            assert store.cluster().recover()["rebuilds_map"]
            await_nodes(store, 1)
            check(store, expected["node"]["live"])
