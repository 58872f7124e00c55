import contextlib
import functools
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

import hotrow
import hotrow.torch
from processes import call_in_child, torchrun
from resuming import Model, train

KEYS = torch.tensor([[1]])
NAMELESS = {"_extra_state": torch.zeros(128, dtype=torch.uint8)}


def add_one(bag):
    (-bag(KEYS).sum()).backward()
    bag.step()


def test_a_loaded_state_resumes_with_the_bits_of_an_unbroken_run(store, tmp_path):
    def fail(model, step):
        if step == 7:
            with contextlib.closing(model.users), contextlib.closing(model.items):
                raise ZeroDivisionError

    unbroken = train(store, "unbroken.", tmp_path / "unbroken.pt")[0].everything()
    with pytest.raises(ZeroDivisionError):
        train(store, "", tmp_path / "state.pt", fail)
    assert (tmp_path / "state.pt").stat().st_size < 20_000
    resumed, first = train(store, "", tmp_path / "state.pt")
    assert first == 5
    assert resumed.everything() == unbroken


def test_two_ranks_resume_after_one_has_died(server, tmp_path):
    command = [Path(__file__).with_name("resuming.py"), server.target, tmp_path]
    with pytest.raises(AssertionError, match=r"exitcode +: 9"):
        torchrun(*command, "crash")
    model = Model(hotrow.open(server.target), "broken.")
    save = functools.partial(hotrow.torch.checkpoint, model, "of-no-step")
    for call in (save, lambda: model(0), save):
        with pytest.raises(hotrow.FailedPreconditionError, match="did not end cleanly"):
            call()
    model.users.close()
    assert torchrun(*command).count("from step 5: True\n") == 2


def test_the_state_names_a_checkpoint_only_while_the_rows_are_its_own(store, counters):
    bag, twin = hotrow.torch.EmbeddingBag(counters), hotrow.torch.Embedding(counters)
    bag.checkpoint("untrained")
    assert (bag.checkpoint_name, store.leases()) == ("untrained", [])
    add_one(bag)
    assert bag.checkpoint_name is None
    assert bag.checkpoint("x" * 128, metadata={"step": 1})["metadata"] == {"step": "1"}
    bag.step(skip=True)
    named = bag.state_dict()
    assert bytes(named["_extra_state"].tolist()) == b"x" * 128
    add_one(twin)
    assert bag.checkpoint_name is None

    bag.load_state_dict(NAMELESS)
    with pytest.warns(UserWarning, match="names no checkpoint"):
        assert bag(KEYS)[0, 0] == 2
    for module in (bag, twin):
        module.load_state_dict({name: tensor.half() for name, tensor in named.items()})
    add_one(twin)
    assert bag(KEYS)[0, 0] == 2  # Restored once, for both.
    bag.restore("untrained")
    assert (bag(KEYS)[0, 0], twin.checkpoint_name) == (0, "untrained")


@pytest.mark.filterwarnings("error")
def test_a_state_saved_without_a_checkpoint_warns_once_and_only_those_who_train(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    add_one(bag)
    bag.close()
    bag.load_state_dict(NAMELESS)
    with pytest.warns(UserWarning, match='table "counters" keeps its rows'):
        bag.eval()(KEYS)

    resumed = hotrow.torch.EmbeddingBag(counters)
    resumed.load_state_dict(NAMELESS)
    resumed.eval()(KEYS)
    with pytest.warns(UserWarning, match="names no checkpoint"):
        add_one(resumed.train())
    add_one(resumed)
    resumed.load_state_dict(NAMELESS)
    resumed.checkpoint_name = None
    add_one(resumed)


@pytest.mark.parametrize("end", ["flush", "release", "close"])
def test_a_job_that_loads_its_best_state_leaves_those_rows_in_the_store(counters, end):
    bag = hotrow.torch.EmbeddingBag(counters)
    add_one(bag)
    bag.checkpoint("best")
    best = bag.state_dict()
    add_one(bag)
    bag.load_state_dict(best)
    getattr(bag, end)()
    assert counters.lookup(1)[0] == 1


def test_a_job_that_died_before_saving_its_state_gets_past_that_step(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    for expected in ("step-2", "step-2.2", "step-2.3", "step-2.4"):
        add_one(bag)
        assert hotrow.torch.checkpoint(bag, "step-2", unique=True, keep=2)["name"] == expected
        assert bag.checkpoint_name == expected
    assert bag.checkpoint("step-", unique=True)["name"] == "step-"
    with pytest.raises(hotrow.AlreadyExistsError):
        bag.checkpoint("step-2.4")


def test_ranks_that_loaded_different_states_do_not_train(server):
    def rank(number):
        with hotrow.open(server.target) as store:
            table = store.create_table("t", dim=2, optimizer="sgd")
            bag = hotrow.torch.EmbeddingBag(table, rank=number, world_size=2, job="job")
            names = [bag.checkpoint("step", unique=True)["name"] for _ in range(2)]
            assert names == ["step", "step.2"]
            for loaded in (names, ["step", None]):
                bag.checkpoint_name = loaded[number]
                with pytest.raises(ValueError, match="the ranks disagree"):
                    bag(KEYS)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(rank, range(2)))


@pytest.mark.usefixtures("stall_free_clock")
def test_a_rank_waits_longer_for_another_than_for_the_store(server):
    call_in_child(train_with_a_slow_rank, server.target)


def train_with_a_slow_rank(target):
    def rank(number):
        with hotrow.open(target, timeout=1) as store:
            table = store.create_table("t", dim=2, init="zeros", optimizer="sgd", lr=1)
            bag = hotrow.torch.EmbeddingBag(table, rank=number, world_size=2, job="job")
            for _ in range(2):  # To meet, and then to come to a call.
                time.sleep(2 * number)
                add_one(bag)
            return bag(KEYS)[0, 0]

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(rank, range(2))) == [2, 2]


def test_an_optimizer_takes_a_state_of_format_1(store):
    optimizer = hotrow.torch.Optimizer(model := Model(store, ""))
    groups = [
        {"lr": 0.5, "tables": ["users"], "params": [0]},
        {"lr": 0.0, "tables": ["items"], "params": []},
    ]
    optimizer.load_state_dict({"state": {}, "param_groups": groups})
    before = model.everything()
    model(0).backward()
    optimizer.step()
    model.users.flush()
    model.items.flush()
    assert (model.everything()[0] != before[0], model.everything()[2] == before[2]) == (True, True)


def test_an_optimizer_refuses_the_rates_of_other_tables(store):
    state = hotrow.torch.Optimizer(Model(store, "old.")).state_dict()
    with pytest.raises(ValueError, match=r"tables \['new\.items"):
        hotrow.torch.Optimizer(Model(store, "new.")).load_state_dict(state)


def test_a_module_that_has_not_trained_saves_and_restores_the_steps_of_its_twin(counters):
    bag = hotrow.torch.EmbeddingBag(counters, publish_interval=None)
    twin = hotrow.torch.Embedding(counters)
    add_one(bag)
    twin.checkpoint("one")
    add_one(bag)
    twin.restore("one")
    assert bag(KEYS)[0, 0] == 1


def test_batches_that_were_prefetched_outlast_a_checkpoint_and_a_restore(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    for _ in range(3):
        bag.prefetch(KEYS)
    bag.checkpoint("step-0")
    add_one(bag)
    assert bag(KEYS)[0, 0] == 1
    bag.checkpoint_name = "step-0"
    assert bag(KEYS)[0, 0] == 0


def test_pretrained_rows_are_not_those_of_an_earlier_checkpoint(counters):
    hotrow.torch.Embedding(counters).checkpoint("empty")
    assert hotrow.torch.Embedding.from_pretrained([[1, 2]], counters).checkpoint_name is None


def test_a_module_that_only_reads_never_replaces_the_rows_unasked(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters).eval()
    bag.checkpoint("zeros")
    state = bag.state_dict()
    counters.assign([1], [[5, 5]])
    frozen = hotrow.torch.EmbeddingBag(counters, freeze=True, live_rows=True)
    frozen.load_state_dict(state)
    assert frozen(KEYS)[0, 0] == 5
    bag.load_state_dict(state)
    with pytest.raises(hotrow.FailedPreconditionError, match='checkpoint "zeros"'):
        bag(KEYS)
    assert counters.lookup(1)[0] == 5
    bag.restore()
    assert (bag(KEYS)[0, 0], counters.count()) == (0, 0)
    with pytest.raises(ValueError, match="trains no table"):
        hotrow.torch.Embedding(store.create_table("fixed", dim=2)).restore("zeros")


def test_training_waits_for_a_restore_that_failed_unless_it_is_called_off(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    with pytest.raises(hotrow.FailedPreconditionError, match="give a checkpoint's name"):
        bag.restore()
    with pytest.raises(ValueError, match="not the state"):
        bag.load_state_dict({"_extra_state": torch.ones(3)})
    bag.checkpoint_name = "lost"
    for call in (lambda: bag(KEYS), lambda: bag(KEYS), lambda: bag.checkpoint("next")):
        with pytest.raises(hotrow.NotFoundError, match="lost"):
            call()
    bag.checkpoint_name = None
    add_one(bag)
    assert bag(KEYS)[0, 0] == 1


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_the_name_travels_in_a_distributed_checkpoint(store, tmp_path):
    model = Model(store, "")
    model(0).backward()
    hotrow.torch.Optimizer(model).step()
    hotrow.torch.checkpoint(model, "one")
    saved = model.everything()
    dcp.save(model.state_dict(), checkpoint_id=tmp_path / "dense")
    model(1).backward()
    hotrow.torch.Optimizer(model).step()
    model(2).backward()

    state = model.state_dict()
    dcp.load(state, checkpoint_id=tmp_path / "dense")
    model.load_state_dict(state)
    assert len(hotrow.torch.restore(model)["tables"]) == 2
    hotrow.torch.Optimizer(model).step()
    model.users.flush()
    model.items.flush()
    assert model.everything() == saved
