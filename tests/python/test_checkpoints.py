import threading
import time

import numpy as np
import pytest

import hotrow
from interrupts import handling_ctrl_c, once_blocked, press_ctrl_c
from processes import start_script


def test_a_restore_brings_back_rows_state_and_metadata(either_store):
    store = either_store
    items = store.create_table("items", dim=2, optimizer="adam", lr=0.1)
    other = store.create_table("other", dim=1)
    keys = [0, -1, 2**63]
    items.push(keys, np.ones((3, 2)))
    rows, state = items.lookup(keys, state=True)
    cache = items.cache("1MiB", device="cpu")

    seen = []
    metadata = {"step": 7, "loss": 0.25, "note": "zwölf\0<b>"}
    saved = store.checkpoint("one", tables=items, metadata=metadata, progress=seen.append)
    assert saved["metadata"] == {"step": "7", "loss": "0.25", "note": "zwölf\0<b>"}
    assert [(t["name"], t["rows"], t["optimizer"]) for t in saved["tables"]] == [
        ("items", 3, "adam")
    ]
    assert abs(saved["created"] - time.time()) < 600
    assert seen[-1] == {"fraction": 1, "rows": 3}
    assert store.checkpoints() == [saved] == [store.checkpoint_info("one")]
    assert store.verify_checkpoint("one") == saved

    items.assign([0, 5], np.zeros((2, 2)))
    other.assign([1], [[1]])
    assert not cache.lookup([0]).any()
    store.restore("one")
    assert np.array_equal(cache.lookup(keys), rows)
    assert np.array_equal(items.lookup(keys, state=True)[1], state)
    assert (items.count(), other.count()) == (3, 1)

    assert store.restore("one", prefix="v1.")["tables"][0]["name"] == "v1.items"
    assert np.array_equal(store.table("v1.items").lookup(keys), rows)


def test_only_the_last_few_are_kept_where_the_store_was_told(tmp_path):
    with hotrow.open(tmp_path / "a", checkpoint_dir=tmp_path / "saves") as store:
        table = store.create_table("t", dim=1)
        store.checkpoint("by-hand")
        for step in range(4):
            table.assign([1], [[step]])
            saved = store.checkpoint(f"step-{step}", keep=2, keep_prefix="step-")
        assert saved["deleted"] == ["step-1"]
        store.delete_checkpoint("step-2")
    with hotrow.open(tmp_path / "b", checkpoint_dir=tmp_path / "saves") as store:
        assert [each["name"] for each in store.checkpoints()] == ["by-hand", "step-3"]
        store.restore("step-3")
        assert store.table("t").lookup(1) == 3
        assert store.checkpoint("step-4", keep=1)["deleted"] == []


def test_under_a_running_job_a_checkpoint_is_exact_only_if_that_is_paused(store, counters):
    with store.trainer([counters], device="cpu", job="nightly") as trainer:
        trainer.forward(trainer.prefetch({"counters": [1]}))
        assert not store.checkpoint("running")["exact"]
        assert store.checkpoint("paused", paused_jobs="nightly")["exact"]
        assert trainer.checkpoint("own", keep=1)["deleted"] == ["running", "paused"]


def test_mistakes_and_damage_are_named_and_change_nothing(store, counters, tmp_path):
    counters.assign([1], [[1, 1]])
    store.checkpoint("one")
    counters.assign([1], [[2, 2]])
    for call, error, words in (
        (lambda: store.checkpoint("one"), hotrow.AlreadyExistsError, "one"),
        (lambda: store.checkpoint("../two"), ValueError, r"\.\./two"),
        (lambda: store.checkpoint(2), ValueError, "must be a string"),
        (lambda: store.checkpoint("two", tables=[]), ValueError, "tables is empty"),
        (lambda: store.checkpoint("two", tables=["none"]), hotrow.NotFoundError, "none"),
        (lambda: store.checkpoint("two", metadata={"a": [1]}), ValueError, r'metadata\["a"\]'),
        (lambda: store.checkpoint("two", metadata=[1]), ValueError, "must be a dict"),
        (lambda: store.checkpoint("two", keep=-1), ValueError, "keep is -1"),
        (lambda: store.checkpoint("two", progress=lambda _: 1 / 0), ZeroDivisionError, "zero"),
        (lambda: store.restore("one", progress=lambda _: 1 / 0), ZeroDivisionError, "zero"),
        (lambda: store.restore("two"), hotrow.NotFoundError, "two"),
    ):
        with pytest.raises(error, match=words):
            call()
    folder = tmp_path / "store/checkpoints/one.checkpoint"
    (rows,) = (file for file in folder.iterdir() if "manifest" not in file.name.lower())
    rows.write_bytes(rows.read_bytes()[:-1])
    for call in (store.verify_checkpoint, store.restore):
        with pytest.raises(hotrow.DataLossError, match=rows.name):
            call("one")
    assert counters.lookup(1)[0] == 2
    assert [each["name"] for each in store.checkpoints()] == ["one"]


def test_ctrl_c_ends_a_checkpoint_whose_server_has_stalled(server):
    store = hotrow.open(server.target, timeout=3600)
    store.create_table("t", dim=256).assign(range(100_000), np.ones((100_000, 256), np.float32))
    stalled = threading.Event()

    def stall_once(_):
        if not stalled.is_set():
            server.stall()
            stalled.set()
            once_blocked(press_ctrl_c)

    with handling_ctrl_c(), pytest.raises(KeyboardInterrupt):
        store.checkpoint("one", progress=stall_once)
    server.resume()
    assert store.checkpoints() == []
    assert store.checkpoint("one")["tables"][0]["rows"] == 100_000


CRASHES = """
import os, sys, hotrow
store = hotrow.open(sys.argv[1])
trainer = store.trainer(["t"], device="cpu", job="nightly")
for step in range(3):
    batch = trainer.prefetch({"t": [1]})
    trainer.backward(batch, {"t": trainer.forward(batch)["t"] * 0 - 1})
    trainer.step()
    if step == 1:
        trainer.checkpoint("two-steps", metadata={"step": step})
trainer.flush()
os._exit(9)
"""


@pytest.mark.parametrize(
    ("choice", "row"), [({"restore": "two-steps"}, 2), ({"continue_unfinished": True}, 3)]
)
def test_after_a_crash_the_next_job_must_choose(server, choice, row):
    store = hotrow.open(server.target)
    store.create_table("t", dim=1, init="zeros", optimizer="sgd", lr=1)
    crashed = start_script(CRASHES, server.target)
    assert (crashed.communicate()[1], crashed.returncode) == ("", 9)
    cron = store.checkpoint("cron", keep=1)
    assert (cron["exact"], cron["tables"][0]["unfinished_job"]) == (False, "nightly")
    assert cron["deleted"] == []
    store.restore("cron", force=True)

    with (
        store.trainer(["t"], device="cpu", job="nightly") as trainer,
        pytest.raises(hotrow.FailedPreconditionError, match=r"restore a .*continue_unfinished"),
    ):
        trainer.forward(trainer.prefetch({"t": [1]}))
    with store.trainer(["t"], device="cpu", job="nightly", **choice) as trainer:
        assert trainer.forward(trainer.prefetch({"t": [1]}))["t"] == row
        assert trainer.restore("two-steps")["metadata"] == {"step": "1"}
        assert trainer.forward(trainer.prefetch({"t": [1]}))["t"] == 2
