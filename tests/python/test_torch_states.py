"""What `state_dict()` saves, and what loading one does to the module and to the store."""

import shutil
import signal

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_state_dict,
    set_optimizer_state_dict,
    set_state_dict,
)

import hotrow
import hotrow.torch
from processes import eventually, run_script, start_script
from twins import Clicks, clicks

KEYS = torch.tensor([[1]])
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def add_one(bag):
    (-bag(KEYS).sum()).backward()
    bag.step()


def names(store):
    return [info["name"] for info in store.checkpoints()]


def state_before_the_last_step(table):
    """Of a job that has ended cleanly. It has a row of 1, and the store one of 2."""
    bag = hotrow.torch.EmbeddingBag(table)
    add_one(bag)
    state = bag.state_dict()
    add_one(bag)
    bag.close()
    return state


def test_a_state_takes_a_checkpoint_only_if_the_rows_have_changed(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    for count in (1, 2):
        bag.state_dict()
        bag.state_dict()
        assert len(names(store)) == count
        add_one(bag)
    bag.checkpoint("by-name", keep=1)
    bag.state_dict()
    bag.close()
    bag.state_dict()
    assert len(names(store)) == 3
    counters.assign([1], [[9, 9]])
    bag.state_dict()
    store.checkpoint("cron", keep=1)
    assert sum(name.startswith("state-") for name in names(store)) == 3


def test_a_state_names_no_checkpoint_that_has_been_deleted(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    add_one(bag)
    bag.state_dict()
    store.delete_checkpoint(*names(store))
    state = bag.state_dict()
    add_one(bag)
    bag.load_state_dict(state)
    assert bag(KEYS)[0, 0] == 1


def test_a_job_that_loads_its_own_state_has_those_rows_and_loses_no_others(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    add_one(bag)
    state = bag.state_dict()
    add_one(bag)
    bag.load_state_dict(state)
    assert bag.eval()(KEYS)[0, 0] == 1
    bag.restore(names(store)[-1])
    assert bag(KEYS)[0, 0] == 2


@pytest.mark.parametrize("how", ["train", "eval", "frozen", "with an optimizer"])
def test_no_forward_replaces_the_rows_of_a_job_that_ended_cleanly(either_store, how):
    table = either_store.create_table("t", dim=2, init="zeros", optimizer="sgd", lr=1)
    bag = hotrow.torch.EmbeddingBag(table, freeze=how == "frozen").train(how == "train")
    optimizers = [torch.optim.SGD(bag.parameters())] if how == "with an optimizer" else []
    bag.load_state_dict(state_before_the_last_step(table))
    for _ in range(2):
        with pytest.raises(hotrow.FailedPreconditionError, match=r"restore\(model\).*live_rows"):
            bag(KEYS)
    bag.close()
    assert table.lookup(1)[0] == 2
    hotrow.torch.restore(bag)
    assert bag(KEYS)[0, 0] == table.lookup(1)[0] == 1
    del optimizers


@pytest.mark.parametrize("trains", [False, True])
def test_the_last_state_of_a_job_loads_without_a_write(store, counters, trains):
    first, second = hotrow.torch.EmbeddingBag(counters), hotrow.torch.EmbeddingBag(counters)
    add_one(first)
    second.load_state_dict(first.state_dict())
    first.close()
    generation = store.table("counters").info["generation"]
    assert second.train(trains)(KEYS)[0, 0] == 1
    assert store.table("counters").info["generation"] == generation


@pytest.mark.parametrize("trains", [False, True])
def test_loading_into_one_module_leaves_another_that_trains_alone(counters, trains):
    first, second = hotrow.torch.EmbeddingBag(counters), hotrow.torch.EmbeddingBag(counters)
    second.load_state_dict(first.state_dict())
    add_one(first)
    with pytest.raises(hotrow.FailedPreconditionError, match="other rows now"):
        second.train(trains)(KEYS)
    second.close()
    assert first(KEYS)[0, 0] == 1


@pytest.mark.parametrize("changed_by", ["a module", "the store", "another client"])
def test_a_loaded_module_does_not_go_on_to_later_rows(server, changed_by):
    with hotrow.open(server.target) as store, hotrow.open(server.target) as other:
        table = store.create_table("t", dim=2, init="zeros", optimizer="sgd", lr=1)
        first, loaded = hotrow.torch.EmbeddingBag(table), hotrow.torch.EmbeddingBag(table).eval()
        loaded.load_state_dict(first.state_dict())
        assert loaded(KEYS)[0, 0] == 0
        if changed_by == "a module":
            add_one(first)
        else:
            (store if changed_by == "the store" else other).table("t").assign([7], [[1, 1]])
        with pytest.raises(hotrow.FailedPreconditionError, match="other rows now"):
            eventually(lambda: loaded(KEYS) is None)


def test_a_resumed_weight_average_follows_its_model(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    average = torch.optim.swa_utils.AveragedModel(bag).eval()
    average.load_state_dict(average.state_dict())
    assert average(KEYS)[0, 0] == 0
    add_one(bag)
    average.update_parameters(bag)
    assert average(KEYS)[0, 0] == 1


def test_a_job_that_is_let_go_of_leaves_the_rows_that_it_has_loaded(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    add_one(bag)
    best = bag.state_dict()
    add_one(bag)
    bag.load_state_dict(best)
    del bag
    assert (counters.lookup(1)[0], len(names(store))) == (1, 2)


def test_another_process_finds_the_checkpoint_of_unchanged_rows(server):
    states = []
    for _ in range(2):
        with hotrow.open(server.target) as store:
            table = store.create_table("t", dim=2, optimizer="sgd")
            states.append(hotrow.torch.EmbeddingBag(table, freeze=True).state_dict())
            assert len(names(store)) == 1
    assert torch.equal(states[0]["_extra_state"], states[1]["_extra_state"])


def test_a_forked_child_saves_its_steps(server):
    script = """
        import multiprocessing, sys, hotrow, hotrow.torch

        def train():
            global bag
            store = hotrow.open(sys.argv[1])
            table = store.create_table("t", dim=2, init="zeros", optimizer="sgd", lr=1)
            bag = hotrow.torch.EmbeddingBag(table, publish_interval=None)
            (-bag([[1]]).sum()).backward()
            bag.step()

        child = multiprocessing.get_context("fork").Process(target=train)
        child.start()
        child.join()
        print(child.exitcode, hotrow.open(sys.argv[1]).table("t").lookup(1)[0])
    """
    assert run_script(script, server.target) == "0 1.0\n"


def test_a_state_on_another_store_gives_its_rows_or_an_error(tmp_path, counters):
    state = state_before_the_last_step(counters)

    def loaded(store):
        table = store.create_table("counters", dim=2, init="zeros", optimizer="sgd", lr=1)
        bag = hotrow.torch.EmbeddingBag(table)
        bag.load_state_dict(state)
        return bag

    with hotrow.open(tmp_path / "apart") as store:
        bag = loaded(store)
        for trains in (False, True):
            with pytest.raises(hotrow.NotFoundError, match="state-"):
                bag.train(trains)(KEYS)
    folder = next(tmp_path.rglob("state-*.checkpoint")).parent
    with hotrow.open(tmp_path / "beside", checkpoint_dir=folder) as store:
        assert loaded(store)(KEYS)[0, 0] == 1


def test_live_rows_take_no_checkpoint_and_stay_as_they_are(store, counters):
    state = state_before_the_last_step(counters)
    bag = hotrow.torch.EmbeddingBag(counters, live_rows=True)
    bag.load_state_dict(state)
    add_one(bag)
    bag.load_state_dict(bag.state_dict())
    assert (bag(KEYS)[0, 0], len(names(store))) == (3, 1)


@pytest.mark.parametrize("strict", [False, True])
def test_torchs_weight_is_not_passed_over(counters, strict):
    model = torch.nn.Sequential(hotrow.torch.Embedding(counters))
    with pytest.raises(RuntimeError, match="from_pretrained"):
        model.load_state_dict({"0.weight": torch.ones(3, 2)}, strict=strict)


def test_keep_spares_the_checkpoint_that_the_saved_state_names(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    bag.checkpoint("step-0", keep=1)
    state = bag.state_dict()
    for _ in range(3):  # Each attempt dies between its two saves.
        add_one(bag)
        bag.checkpoint("step-1", unique=True, keep=1)
        bag.load_state_dict(state)
    for step in (1, 2):
        add_one(bag)
        bag.checkpoint(f"later-{step}", keep=1)
        bag.state_dict()
    assert (bag(KEYS)[0, 0], names(store)) == (2, ["later-1", "later-2"])


def test_a_distributed_checkpoint_loads_in_place(counters, tmp_path):
    bag = hotrow.torch.EmbeddingBag(counters)
    add_one(bag)
    dcp.save(bag.state_dict(), checkpoint_id=tmp_path / "saved")
    add_one(bag)
    dcp.load(bag.state_dict(), checkpoint_id=tmp_path / "saved")
    assert bag(KEYS)[0, 0] == 1


def test_a_state_that_is_copied_in_through_data_is_loaded(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    add_one(bag)
    saved = bag.state_dict()
    add_one(bag)
    for key, value in bag.state_dict().items():
        value.data.copy_(saved[key])
    assert bag(KEYS)[0, 0] == 1


def test_a_distributed_state_dict_loads_into_a_wrapped_model(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    model = torch.compile(torch.nn.Sequential(bag, torch.nn.Linear(2, 1)), backend="eager")
    optimizer = torch.optim.Adam(model.parameters())
    add_one(bag)
    states = get_state_dict(model, optimizer)
    add_one(bag)
    set_state_dict(model, optimizer, model_state_dict=states[0], optim_state_dict=states[1])
    assert bag(KEYS)[0, 0] == 1


def test_a_distributed_state_dict_can_ignore_frozen_rows(counters):
    model = Clicks(hotrow.torch.EmbeddingBag(counters, freeze=True))
    state = get_state_dict(model, [], options=StateDictOptions(ignore_frozen_params=True))[0]
    assert list(state) == list(model.state_dict())


def test_a_distributed_state_of_only_the_dense_weights_loads_without_strict(store):
    model = Clicks(hotrow.torch.EmbeddingBag(store.create_table("t", dim=8, optimizer="sgd")))
    before, after = (torch.optim.Adam(each.parameters()) for each in (model.head, model))
    model(*clicks(0)).backward()
    before.step()
    model.zero_grad()
    saved = get_state_dict(model, before)[1]
    set_optimizer_state_dict(model, after, saved, options=StateDictOptions(strict=False))
    torch.testing.assert_close(after.state[model.head.bias], before.state[model.head.bias])


@pytest.mark.parametrize("option", [None, "flatten_optimizer_state_dict", "full_state_dict"])
def test_a_distributed_state_dict_has_the_mixed_rates_of_a_collection(store, tmp_path, option):
    options = StateDictOptions(**{option: True} if option else {})
    rates = {"a": 1, "b": 2, "c": 4}
    tables = [
        store.create_table(name, dim=1, init="zeros", optimizer="sgd", lr=rate)
        for name, rate in rates.items()
    ]
    bags = hotrow.torch.EmbeddingBagCollection(tables)
    model = torch.nn.ModuleList([bags, torch.nn.Linear(1, 1)])

    def optimizers_and_states():
        optimizers = [torch.optim.Adam(model.parameters()), hotrow.torch.Optimizer(model)]
        for group in optimizers[1].param_groups if not (tmp_path / "saved").exists() else ():
            group["lr"] += 10
        names = ("model_state_dict", "optim_state_dict")
        states = get_state_dict(model, optimizers, options=options)
        return optimizers, dict(zip(names, states, strict=True))

    dcp.save(optimizers_and_states()[1], checkpoint_id=tmp_path / "saved")
    optimizers, states = optimizers_and_states()
    dcp.load(states, checkpoint_id=tmp_path / "saved")
    set_state_dict(model, optimizers, **states, options=options)
    keys = dict.fromkeys(rates, KEYS)
    (-bags(keys).values().sum()).backward()
    optimizers[1].step()
    assert bags(keys).values().tolist() == [[11, 12, 14]]


@pytest.mark.parametrize("own_optimizer", [False, True])
def test_distributed_state_dicts_resume_with_the_bits_of_an_unbroken_run(
    store, tmp_path, own_optimizer
):
    table = store.create_table("t", dim=8, optimizer="adam")
    model = Clicks(hotrow.torch.EmbeddingBag(table))

    def new_optimizers():
        dense = torch.optim.Adam(model.parameters(), lr=0.05)
        return [dense, hotrow.torch.Optimizer(model)] if own_optimizer else [dense]

    def train(optimizers):
        for seed in range(3):
            model(*clicks(seed)).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        return model(*clicks(9)).item()

    def states(optimizers):
        names = ("model_state_dict", "optim_state_dict")
        return dict(zip(names, get_state_dict(model, optimizers), strict=True))

    first = new_optimizers()
    train(first)
    dcp.save(states(first), checkpoint_id=tmp_path / "saved")
    unbroken = train(first)
    second = new_optimizers()
    loaded = states(second)
    dcp.load(loaded, checkpoint_id=tmp_path / "saved")
    set_state_dict(model, second, **loaded)
    assert train(second) == unbroken


ENDINGS = {
    "raise RuntimeError": 1,
    "raise KeyboardInterrupt": -signal.SIGINT,
    "os.kill(os.getpid(), signal.SIGTERM)": 128 + signal.SIGTERM,
    "with table.store: sys.exit(3)": 3,
    "sys.exit(4)": 4,
    "sys.exit(0)": 0,
    "pass": 0,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_job_that_is_cut_short_saves_its_steps_and_can_be_resumed(tmp_path, ending):
    script = f"""
        import os, signal, sys, torch, hotrow, hotrow.torch
        store = hotrow.open(sys.argv[1])
        table = store.create_table("t", dim=2, init="zeros", optimizer="sgd", lr=1)
        bag = hotrow.torch.EmbeddingBag(table, publish_interval=None)
        torch.save(bag.state_dict(), sys.argv[2])
        (-bag([[1]]).sum()).backward()
        torch.optim.SGD(bag.parameters()).step()
        {ending}
    """
    with start_script(script, tmp_path / "store", tmp_path / "state.pt") as job:
        errors = job.communicate()[1]
    assert job.returncode == ENDINGS[ending], errors
    shutil.copytree(tmp_path / "store", tmp_path / "copy")
    with hotrow.open(tmp_path / "copy") as store:
        assert hotrow.torch.EmbeddingBag(store.table("t"))(KEYS)[0, 0] == 1
    with hotrow.open(tmp_path / "store") as store:
        bag = hotrow.torch.EmbeddingBag(store.table("t"))
        bag.load_state_dict(torch.load(tmp_path / "state.pt"))
        if ENDINGS[ending] == 0:
            with pytest.raises(hotrow.FailedPreconditionError, match="ended cleanly"):
                bag(KEYS)
        else:
            assert bag(KEYS)[0, 0] == 0
