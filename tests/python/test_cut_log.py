"""A lone store whose log has lost acknowledged writes."""

import os
import subprocess

import pytest

import hotrow
from processes import Server


@pytest.fixture
def cut_store(tmp_path):
    """A directory in which row 1 is stored, and the write of row 2 has been cut off."""
    with Server(tmp_path, "--durability", "sync") as server:
        store = hotrow.open(server.target)
        table = store.create_table("t", dim=1)
        table.assign([1], [[1.0]])
        table.assign([2], [[2.0]])
        store.close()
    log = max((tmp_path / "log").glob("*.log"))
    os.truncate(log, log.stat().st_size - 5)
    return tmp_path


def stored_keys(directory):
    with hotrow.open(directory) as store:
        return store.table("t").contains([1, 2]).tolist()


def test_a_cut_log_opens_only_with_consent(cut_store):
    with pytest.raises(hotrow.DataLossError, match=r"writes of 1 record \(2 to 2\) are lost"):
        hotrow.open(cut_store)
    hotrow.open(cut_store, accept_loss=True).close()
    assert stored_keys(cut_store) == [True, False]


def test_the_command_gives_consent(cut_store):
    def command(*words):
        return subprocess.run(["hotrow", *words], capture_output=True, text=True, check=False)

    for words in (
        ["serve", "--listen", "127.0.0.1:0", "--data-dir", cut_store],
        ["recover", "--store", cut_store],
        ["recover", "--accept-loss", "--dry-run", "--store", cut_store],
    ):
        refused = command(*words)
        assert refused.returncode == 1
        assert "hotrow recover --accept-loss" in refused.stderr
    accepted = command("recover", "--accept-loss", "--store", cut_store)
    assert accepted.returncode == 0
    assert "1 record (2 to 2)" in accepted.stderr
    assert stored_keys(cut_store) == [True, False]
