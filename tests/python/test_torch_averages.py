"""Copies and weight averages have torch's rows, or fail with the cure."""

import copy
import io

import pytest
import torch
from torch.optim import swa_utils
from torch.testing import assert_close

import hotrow
import hotrow.torch
from twins import DIM, ROWS, Clicks, assert_same_rows, clicks, twin_of

EVERY_KEY = torch.arange(ROWS).view(-1, 1)


@pytest.fixture
def table(store):
    return store.create_table("items", dim=DIM, optimizer="sgd", lr=5)


@pytest.fixture
def models(table):
    return Clicks(hotrow.torch.EmbeddingBag(table, "sum")), Clicks(twin_of(table, mode="sum"))


def train(model, after_step=lambda: None, steps=4):
    groups = [{"params": model.bag.parameters(), "lr": 5}, {"params": model.head.parameters()}]
    optimizer = torch.optim.SGD(groups, lr=0.1)
    for seed in range(steps):
        model(*clicks(seed, bags=32)).backward()
        optimizer.step()
        optimizer.zero_grad()
        after_step()


@torch.no_grad()
def weights_of(model):
    return model.bag(EVERY_KEY), model.head.weight.clone()


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def in_two_calls(averages, weights, _):
    for average, weight in zip(averages, weights, strict=True):
        average.data.mul_(0.9).add_(weight.data, alpha=0.1)


AVERAGES = {
    "equal": {},
    "equal, all at once": {"multi_avg_fn": swa_utils.get_swa_multi_avg_fn()},
    "moving": {"avg_fn": swa_utils.get_ema_avg_fn(0.8)},
    "moving fast, all at once": {"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.01)},
    "in two calls": {"multi_avg_fn": in_two_calls},
}


@pytest.mark.parametrize("kind", AVERAGES)
def test_a_weight_average_is_torchs(models, kind):
    seen = []
    for model in models:
        average = swa_utils.AveragedModel(model, **AVERAGES[kind])
        train(model, lambda a=average, m=model: a.update_parameters(m), steps=8)
        seen.append([weights_of(average.module), weights_of(model)])
        train(model)
        getattr(model.bag, "close", bool)()
        seen[-1].append(weights_of(average.module))
    assert_close(*seen)


def test_a_collection_is_averaged_beside_a_table_without_an_optimizer(store, counters):
    fixed = store.create_table("fixed", dim=1, init="zeros")
    bags = hotrow.torch.EmbeddingBagCollection({"a": counters, "b": fixed, "c": counters}, "mean")
    average, batch = swa_utils.AveragedModel(bags).bfloat16(), {"c": [[2, 3]], "b": [1], "a": [1]}
    for _ in range(3):
        (-bags(batch).values().sum()).backward()
        bags.step()
        average.update_parameters(bags)
    for _ in range(2):
        assert average(batch).values().tolist() == [[2, 2, 0, 1, 1]]


def test_copies_keep_their_rows_and_can_be_averaged(models):
    seen = []
    for model in models:
        kept = [copy.deepcopy(model)]
        train(model, lambda k=kept, m=model: k.append(copy.deepcopy(m)), steps=2)
        train(model)
        soup = copy.deepcopy(kept[1])
        for weight, *others in zip(*(each.parameters() for each in (soup, *kept)), strict=True):
            weight.data = torch.add(others[0], others[1]) / 4 + others[2] * 0.5
        seen.append([weights_of(each) for each in (*kept, soup)])
    assert_close(*seen)


class Shadows:
    """A weight average as torch_ema and diffusers keep it."""

    def __init__(self, model):
        self.weights = list(model.parameters())
        self.shadows = [weight.clone().detach() for weight in self.weights]

    def update(self):
        for shadow, weight in zip(self.shadows, self.weights, strict=True):
            shadow.sub_(0.1 * (shadow - weight.data))

    def swap(self):
        for index, weight in enumerate(self.weights):
            shadow, self.shadows[index] = self.shadows[index], weight.data.clone()
            weight.data.copy_(shadow)


def test_shadow_weights_are_swapped_in_and_train_once_the_table_has_them(table, models):
    seen = []
    for model in models:
        average = Shadows(model)
        for _ in range(2):
            train(model, average.update)
            average.swap()
            seen.append(weights_of(model))
            average.swap()
        average.swap()
    assert_close(seen[:2], seen[2:])
    with pytest.raises(hotrow.FailedPreconditionError, match=r"restore\(model\)"):
        train(models[0])
    hotrow.torch.restore(models[0])
    assert_same_rows(table, models[1].bag)
    train(models[0])


def test_an_average_is_saved_served_and_resumed(table, models):
    seen = []
    for model in models:
        pair = torch.nn.ModuleList([model, swa_utils.AveragedModel(model)])

        def go_on(pair=pair):
            train(pair[0], lambda: pair[1].update_parameters(pair[0]))

        go_on()
        saved, averaged = through_a_file((pair.state_dict(), pair[1].module.state_dict()))
        go_on()
        pair.load_state_dict(saved)
        go_on()
        seen.append([weights_of(pair[1].module)])
        model.load_state_dict(averaged)
        seen[-1].append(weights_of(model))
    assert_close(*seen)
    models[0].bag.close()
    served = Clicks(hotrow.torch.EmbeddingBag(table, "sum")).eval()
    served.load_state_dict(through_a_file(models[0].state_dict()))
    assert_close(weights_of(served), seen[1][1])


def test_the_latest_rows_are_not_checkpointed_or_restored_for_an_average(table, models):
    averages = [swa_utils.AveragedModel(model) for model in models]
    for model, average in zip(models, averages, strict=True):
        train(model, lambda a=average, m=model: a.update_parameters(m))
    model, average = models[0], averages[0]
    hotrow.torch.checkpoint([model, average], "latest")
    with pytest.raises(hotrow.FailedPreconditionError, match="into the original"):
        hotrow.torch.restore(average)
    model.load_state_dict(average.module.state_dict())
    for each in (average, model):
        with pytest.raises(hotrow.FailedPreconditionError, match=r"restore\(model\)"):
            hotrow.torch.checkpoint(each, "average")
    hotrow.torch.restore(model)
    assert_same_rows(table, averages[1].module.bag)


def test_a_copy_whose_original_is_gone_trains_with_max_norm(table):
    own = copy.deepcopy(Clicks(hotrow.torch.EmbeddingBag(table, "sum", max_norm=0.05)))
    torchs = Clicks(twin_of(table, mode="sum", max_norm=0.05))
    for model in (own, torchs):
        train(model, steps=1)
    own.bag.flush()
    assert_same_rows(table, torchs.bag)


def with_max_norm(model):
    model.bag.max_norm = 1
    average = swa_utils.AveragedModel(model)
    train(model, lambda: average.update_parameters(model))
    return average.module


def with_shadows_from_a_file(model):
    average = Shadows(model)
    train(model, average.update)
    average.shadows = through_a_file(average.shadows)
    train(model, average.update)
    average.swap()
    return model


def through_a_restore(model):
    state = model.state_dict()
    train(model)
    kept = copy.deepcopy(model)
    model.load_state_dict(state)
    train(model)
    return kept


def between_a_forward_and_its_step(model):
    model(*clicks(0)).backward()
    kept = copy.deepcopy(model)
    model.bag.step()
    return kept


def within_an_optimizers_step(model, update=Shadows.update):
    average = Shadows(model)

    class Averaging(torch.optim.SGD):
        def step(self, closure=None):
            update(average)

    model(*clicks(0)).backward()
    Averaging(model.parameters()).step()
    average.swap()
    return model


@torch.no_grad()
def update_all_at_once(average):
    torch._foreach_lerp_(average.shadows, average.weights, 0.1)


def all_at_once_within_a_step(model):
    return within_an_optimizers_step(model, update_all_at_once)


@pytest.mark.parametrize(
    "make",
    [
        with_max_norm,
        with_shadows_from_a_file,
        through_a_restore,
        between_a_forward_and_its_step,
        within_an_optimizers_step,
        all_at_once_within_a_step,
    ],
)
def test_rows_that_are_not_known_are_refused_unless_they_are_to_be_the_latest(table, make):
    live = Clicks(hotrow.torch.EmbeddingBag(table, "sum", live_rows=True))
    kept = make(live)
    assert_close(weights_of(kept)[0], weights_of(live)[0])
    live.bag.close()
    with pytest.raises(hotrow.FailedPreconditionError, match="live_rows=True"):
        weights_of(make(Clicks(hotrow.torch.EmbeddingBag(table, "sum"))))


WRITES = {
    "assign": lambda table: table.assign([1], [[7.0] * DIM]),
    "push": lambda table: table.push([1], [[7.0] * DIM]),
    "erase": lambda table: table.erase([1]),
    "restore": lambda table: table.store.restore("empty"),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_the_table_fails_a_copy_unless_its_original_is_gone(store, table, write):
    store.checkpoint("empty")
    table.assign([1], [[1.0] * DIM])
    heir = copy.deepcopy(hotrow.torch.EmbeddingBag(table, "sum"))
    kept = copy.deepcopy(heir)
    WRITES[write](table)
    assert_close(heir(EVERY_KEY), twin_of(table).weight)
    with pytest.raises(hotrow.FailedPreconditionError, match="live_rows=True"):
        kept(EVERY_KEY)


def test_the_state_of_a_copy_whose_rows_are_not_known_is_refused(models):
    with pytest.raises(hotrow.FailedPreconditionError, match="live_rows=True"):
        between_a_forward_and_its_step(models[0]).state_dict()


@pytest.mark.parametrize("take", [copy.deepcopy, torch.nn.Module.state_dict])
def test_a_sum_that_is_no_average_is_neither_saved_nor_copied(models, take):
    total = copy.deepcopy(models[0])
    train(models[0])
    total.bag.weight.data.add_(models[0].bag.weight.data)
    with pytest.raises(hotrow.InvalidArgumentError, match="has changed a weight"):
        take(total)
    total.bag.weight.data.div_(2)
    take(total)


def test_an_average_over_state_dicts_is_refused(models):
    kept = copy.deepcopy(models[0])
    train(models[0])
    state = copy.deepcopy(kept.state_dict())
    with pytest.raises(hotrow.InvalidArgumentError, match="live_rows=True"):
        kept.state_dict()["bag._extra_state"].copy_(models[0].state_dict()["bag._extra_state"])
    assert type(state["bag._extra_state"]) is torch.Tensor


def test_steps_do_no_work_for_a_copy_that_is_gone_or_of_another_table(
    models, counters, monkeypatch
):
    _teacher = copy.deepcopy(hotrow.torch.Embedding(counters))
    average = swa_utils.AveragedModel(models[0])
    train(models[0], lambda held=average: held.update_parameters(models[0]))
    del average
    monkeypatch.delattr("hotrow.binding._passes.Passes._keeping_blends")
    monkeypatch.delattr("hotrow.torch._lookups._keys_of")
    train(models[0])
