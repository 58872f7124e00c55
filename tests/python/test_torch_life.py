"""A module's way from training to serving, and its errors."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import hotrow
import hotrow.torch
from processes import eventually

KEYS, OFFSETS = torch.tensor([1, 2, 2]), torch.tensor([0, 1])


def add_one(bag, *arguments):
    (-bag(*(arguments or (KEYS, OFFSETS))).sum()).backward()
    bag.step()


def test_evaluation_sees_every_step_and_changes_nothing(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters, "sum", publish_interval=None)
    with torch.no_grad():
        assert not bag(KEYS, OFFSETS).requires_grad
    assert store.leases() == []
    add_one(bag)
    with torch.inference_mode():
        assert bag(KEYS, OFFSETS)[:, 0].tolist() == [1, 4]
    rows = bag.eval()(torch.tensor([[2, 9]]))
    assert (rows[0, 0], counters.count()) == (2, 0)
    bag.step()
    bag.close()
    assert (counters.count(), store.leases()) == (2, [])

    counters.assign([1], [[5, 5]])
    assert bag(KEYS, OFFSETS)[:, 0].tolist() == [5, 4]
    add_one(bag.train())
    bag.release()
    counters.erase([2])
    assert bag(KEYS, OFFSETS)[:, 0].tolist() == [6, 0]


def test_a_module_that_never_trained_follows_one_that_does(server):
    table = hotrow.open(server.target).create_table("t", dim=2, init="zeros", optimizer="sgd", lr=1)
    training = hotrow.torch.EmbeddingBag(table, "sum", publish_interval=0.05)
    serving = hotrow.torch.EmbeddingBag(hotrow.open(server.target).table("t"), "sum").eval()
    assert not serving(KEYS, OFFSETS).any()
    add_one(training)
    eventually(lambda: serving(KEYS, OFFSETS)[:, 0].tolist() == [1, 4])
    training.close()


def test_letting_go_of_a_module_saves_its_rows_even_if_its_loss_is_kept(store, counters):
    gc.disable()
    try:
        bag = hotrow.torch.EmbeddingBag(counters, "sum", publish_interval=None)
        optimizer = hotrow.torch.Optimizer(bag)
        bag.prefetch(KEYS)
        loss = -bag(KEYS, OFFSETS).sum()
        loss.backward(retain_graph=True)
        optimizer.step()
        with pytest.raises(hotrow.Error, match="have had their step"):
            loss.backward(retain_graph=True)
        del bag, optimizer
        assert (counters.lookup([1, 2])[:, 0].tolist(), store.leases()) == ([1, 2], [])
    finally:
        gc.enable()


def test_kept_losses_and_unused_prefetches_pin_no_rows(store):
    table = store.create_table("t", dim=64, optimizer="sgd")
    bag = hotrow.torch.EmbeddingBag(table, cache_size="4MiB")
    losses = []
    for step in range(100):
        keys = torch.arange(500).view(1, -1) + 1000 * step
        bag.prefetch(keys + 500)
        losses.append(bag(keys).sum())
        losses[-1].backward()
        bag.step()
    assert bag.stats()["memory_bytes"] <= 4 << 20


def test_empty_input(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    nothing = torch.tensor([], dtype=torch.long)
    for arguments, bags in (
        ((nothing, nothing), 0),
        ((nothing, [0, 0]), 2),
        ((nothing.view(3, 0),), 3),
    ):
        assert bag(*arguments).tolist() == [[0, 0]] * bags
        add_one(bag, *arguments)
    bag.close()
    assert hotrow.torch.Embedding(counters)(nothing).shape == (0, 2)
    assert counters.count() == 0


@pytest.mark.parametrize("options", [{}, {"mode": "max"}, {"padding_idx": 7}, {"freeze": True}])
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((KEYS.float(), OFFSETS), "floats cannot hold"),
        ((KEYS,), "1-D, without offsets"),
        ((KEYS.view(1, 3), OFFSETS), "2-D, with offsets"),
        ((KEYS, [1, 2]), "start at 0"),
        ((KEYS, [0, 2, 1]), "fall"),
        ((KEYS, [0, 4]), "3 keys"),
        ((KEYS, []), "offsets"),
        ((KEYS, OFFSETS, torch.ones(2)), "weights"),
    ],
)
def test_bad_input_is_refused_and_training_goes_on(counters, options, arguments, words):
    bag = hotrow.torch.EmbeddingBag(counters, **{"mode": "sum", **options})
    with pytest.raises(hotrow.InvalidArgumentError, match=words):
        bag(*arguments)
    assert bag(KEYS, OFFSETS).tolist() == [[0, 0], [0, 0]]


def test_a_step_that_fails_discards_its_gradients(counters):
    bag = hotrow.torch.EmbeddingBag(counters, "sum")
    (bag(KEYS, OFFSETS).sum() * float("nan")).backward()
    with pytest.raises(ValueError, match="NaN"):
        bag.step()
    bag(KEYS, OFFSETS).sum().backward()
    with pytest.raises(ValueError, match="lr is -1"):
        bag.step(lr=-1)
    add_one(bag)
    bag.flush()
    assert counters.lookup([1, 2])[:, 0].tolist() == [1, 2]


def test_wrong_modules_are_refused(store, counters):
    other = store.create_table("other", dim=2, optimizer="sgd")
    for make, words in (
        (lambda: hotrow.torch.Embedding(1000), "takes a hotrow.Table"),
        (lambda: hotrow.torch.EmbeddingBag(counters, "median"), "sum, mean, max"),
        (lambda: hotrow.torch.Embedding(counters, dense=True), "no option 'dense'"),
        (lambda: hotrow.torch.Embedding(counters, max_norm=-1), "max_norm must not be"),
        (lambda: hotrow.torch.Embedding(counters, cache_size="big"), "big"),
        (lambda: hotrow.torch.Embedding(counters, device="tpu")(KEYS), "not a device"),
        (lambda: hotrow.torch.Optimizer(torch.nn.Linear(1, 1)), "no hotrow module"),
        (lambda: hotrow.torch.Optimizer(torch.nn.Linear(1, 1).parameters()), "not parameters"),
    ):
        with pytest.raises(hotrow.InvalidArgumentError, match=words):
            make()

    single = hotrow.torch.Embedding(counters)
    single(KEYS)
    with pytest.raises(hotrow.Error, match="another module"):
        hotrow.torch.EmbeddingBagCollection([counters, other])({"counters": KEYS, "other": KEYS})
    for module in (single, hotrow.torch.EmbeddingBagCollection([other], freeze=True)):
        with pytest.raises(hotrow.Error, match=r"state_dict.*save_hyperparameters\(ignore"):
            pickle.dumps(torch.nn.Sequential(module))


def test_results_follow_the_models_dtype_and_not_the_default_one(counters):
    torch.set_default_dtype(torch.float64)
    try:
        bag = hotrow.torch.EmbeddingBag(counters, "sum")
        add_one(bag)
        assert bag(KEYS, OFFSETS).dtype == torch.float32
    finally:
        torch.set_default_dtype(torch.float32)
    add_one(torch.nn.Sequential(bag).to(torch.bfloat16)[0])
    rows = bag(KEYS, OFFSETS)
    assert (rows.dtype, rows[:, 0].tolist()) == (torch.bfloat16, [2, 8])


def test_a_module_joins_a_rank_that_has_only_a_trainer(store, counters):
    def without_batches():
        with store.trainer([counters], rank=1, world_size=2, device="cpu") as trainer:
            trainer.join()

    with ThreadPoolExecutor() as pool:
        other = pool.submit(without_batches)
        bag = hotrow.torch.EmbeddingBag(counters, "sum", rank=0, world_size=2, device="cpu")
        add_one(bag)
        bag.join()
        bag.close()
        other.result()
    assert counters.lookup([1, 2])[:, 0].tolist() == [0.5, 1]
