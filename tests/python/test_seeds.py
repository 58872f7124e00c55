import numpy as np
import pytest

import hotrow
from processes import run


def test_a_default_seed_follows_from_the_name(either_store):
    users, items = (either_store.create_table(name, dim=4) for name in ("users", "items"))
    assert not np.array_equal(users.lookup(7), items.lookup(7))
    assert users.info["seed"] == hotrow.hash_keys(["users"]).view(np.uint64)[0]


def test_a_seed_that_is_given_holds_under_any_name(either_store):
    a, b = (either_store.create_table(name, dim=4, seed=0) for name in "ab")
    assert a.info["seed"] == 0
    assert np.array_equal(a.lookup(7), b.lookup(7))
    either_store.create_table("c", dim=4)
    with pytest.raises(hotrow.AlreadyExistsError, match=r"seed \d+, not 0"):
        either_store.create_table("c", dim=4, seed=0)


def test_a_table_that_exists_keeps_its_seed(either_store, tmp_path):
    store = either_store
    old = store.create_table("t", dim=1, seed=0, optimizer="sgd")
    assert store.create_table("t", dim=1, optimizer="sgd").info == old.info
    with pytest.raises(hotrow.AlreadyExistsError, match=r"it has dim 1, not 2$"):
        store.create_table("t", dim=2, optimizer="sgd")
    (tmp_path / "rows.csv").write_text("1,0.5\n")
    assert store.import_table("t", tmp_path / "rows.csv")["table"]["seed"] == 0
    assert store.load_table("t", 1, optimizer="sgd", replace=True).commit()["seed"] == 0


def test_imports_and_the_command_take_the_same_default(server, tmp_path):
    store = hotrow.open(server.target)
    (tmp_path / "rows.csv").write_text("1,0.5\n")
    store.import_table("a", tmp_path / "rows.csv", optimizer="sgd")
    store.load_table("b", 1, optimizer="sgd").commit()
    run("hotrow", "--store", server.target, "table", "create", "c", "--dim=1")
    seeds = [table["seed"] for table in store.tables()]
    assert seeds == hotrow.hash_keys(["a", "b", "c"]).view(np.uint64).tolist()


def test_a_restore_under_another_name_keeps_the_initial_rows(either_store):
    store = either_store
    trained = store.create_table("users", dim=4)
    store.checkpoint("c")
    store.restore("c", prefix="v1.")
    assert np.array_equal(store.create_table("v1.users", dim=4).lookup(7), trained.lookup(7))


def test_a_job_on_a_new_table_resumes_from_a_checkpoint_with_another_seed(store):
    old = store.create_table("t", dim=2, seed=0, optimizer="sgd")
    old.assign([1], [[3, 4]])
    rows = old.lookup([1, 2])
    store.checkpoint("c")
    store.drop_table("t")
    with store.trainer([store.create_table("t", dim=2, optimizer="sgd")], restore="c") as trainer:
        assert np.array_equal(trainer.forward(trainer.prefetch({"t": [1, 2]}))["t"], rows)
