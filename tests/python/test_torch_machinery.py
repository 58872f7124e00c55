"""Torch's optimizers, schedulers, clipping and copying reach the rows through a parameter."""

import functools

import pytest
import torch
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim import lr_scheduler
from torch.testing import assert_close

import hotrow
import hotrow.torch
from twins import DIM, ROWS, Clicks, assert_same_rows, clicks, twin_of

KEYS = torch.tensor([[1]])


@pytest.fixture
def table(store):
    return store.create_table("items", dim=DIM, optimizer="sgd", lr=0.1)


@pytest.fixture
def models(table):
    return Clicks(hotrow.torch.EmbeddingBag(table, "sum")), Clicks(twin_of(table, mode="sum"))


def assert_same_models(ours, theirs):
    ours.bag.flush()
    assert_same_rows(ours.bag.table, theirs.bag)
    assert_close(ours.head.weight, theirs.head.weight)


def lower_by_hand(optimizer):
    optimizer.param_groups[0]["lr"] *= 0.8


SCHEDULES = {
    "one cycle": lambda o: lr_scheduler.OneCycleLR(o, 0.5, 9, cycle_momentum=False).step,
    "warm-up from 0": lambda o: lr_scheduler.LambdaLR(o, lambda step: step / 8).step,
    "plateau": lambda o: functools.partial(lr_scheduler.ReduceLROnPlateau(o, patience=1).step, 1),
    "by hand": lambda o: lambda: lower_by_hand(o),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("with_closure", [False, True])
def test_one_optimizer_trains_the_rows_on_its_schedule(models, schedule, with_closure):
    for model in models:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        advance = SCHEDULES[schedule](optimizer)
        for seed in range(8):

            def closure(model=model, optimizer=optimizer, seed=seed):
                loss = model(*clicks(seed))
                optimizer.zero_grad()
                loss.backward()
                clip_grad_norm_(model.parameters(), 0.05)

            if not with_closure:
                closure()
            optimizer.step(closure if with_closure else None)
            advance()
    assert models[0].bag.stats()["steps"] == 8
    assert_same_models(*models)


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: torch.optim.AdamW(weights, lr=0.003, foreach=True),
        lambda weights: torch.optim.Adam(weights, fused=True),
        torch.optim.Adagrad,
        lambda weights: type("Own", (torch.optim.SGD,), {"step": step_of_base})(weights, lr=7),
    ],
)
def test_rows_step_once_with_their_tables_optimizer_and_rate(counters, make):
    torch.optim.SGD([torch.zeros(1)])  # From now on the base class's step has hooks too.
    bag = hotrow.torch.EmbeddingBag(counters)
    optimizer = make(bag.parameters())
    for _ in range(3):
        (-bag(KEYS).sum()).backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    assert bag(KEYS).tolist() == [[3, 3]]


def step_of_base(self, closure=None):
    return torch.optim.SGD.step(self, closure)


@pytest.mark.parametrize("steps_rows", [False, True])
def test_a_loop_that_updates_by_hand_must_step_the_rows_too(models, steps_rows):
    for model in models:
        model(*clicks(0)).backward()
        with torch.no_grad():
            for weights in model.parameters():
                weights.sub_(0.3 * weights.grad)
        model.zero_grad()
    if steps_rows:
        models[0].bag.step(lr=0.3)
        assert_close(models[0](*clicks(1)), models[1](*clicks(1)))
    else:
        with pytest.raises(hotrow.FailedPreconditionError, match=r"step\(lr\) too"):
            models[0](*clicks(1))


def test_training_only_the_head_keeps_few_gradients(models):
    for model in models:
        optimizer = torch.optim.SGD(model.head.parameters(), lr=0.1)
        for seed in range(100):
            model(*clicks(seed, bags=4)).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert len(models[0].bag._lookups.layer.gradients) <= 2
    assert_same_models(*models)
    with pytest.raises(hotrow.FailedPreconditionError, match=r"requires_grad_\(False\)"):
        models[0].bag.step()


def test_what_comes_between_a_dense_step_and_the_programs_own_changes_nothing(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    dense = torch.optim.SGD(bag.parameters())
    for between in (bag.state_dict, torch.no_grad()(lambda: bag(KEYS)), bag.zero_grad, bag.stats):
        (-bag(KEYS).sum()).backward()
        dense.step()
        dense.zero_grad()
        between()
        bag.step(lr=None if between == bag.state_dict else 0.5)
    assert bag(KEYS)[0, 0] == 2


def test_one_cycle_peaks_at_the_tables_rate(models):
    for model in models:
        optimizer = torch.optim.SGD(model.parameters())
        schedule = lr_scheduler.OneCycleLR(optimizer, 0.1, 9, cycle_momentum=False)
        for seed in range(8):
            model(*clicks(seed)).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    assert_same_models(*models)


def test_clipping_rows_that_are_still_scaled_is_refused(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    optimizer, scaler = hotrow.torch.Optimizer(bag), torch.amp.GradScaler("cpu")
    scaler.scale(bag(KEYS).sum()).backward()
    clip_grad_norm_(bag.parameters(), 1)
    with pytest.raises(hotrow.InvalidArgumentError, match="unscale_"):
        scaler.step(optimizer)


def test_what_would_pass_the_rows_by_is_refused(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    with pytest.raises(hotrow.FailedPreconditionError, match="out of its inputs"):
        torch.autograd.grad(bag(KEYS).sum(), list(bag.parameters()), allow_unused=True)
    assert bag.weight.grad is None
    with pytest.raises(AttributeError, match=r"lookup\(\) and assign"):
        hotrow.torch.Embedding(store.create_table("fixed", dim=2)).weight.sum()
    with pytest.raises(hotrow.InvalidArgumentError, match="the same table"):
        bag.weight = torch.nn.Parameter(torch.ones(3, 2))


@pytest.mark.parametrize("order", ["dense first", "dense first, zeroing the model", "rows first"])
@pytest.mark.parametrize("by", ["module", "optimizer made before", "optimizer made after"])
def test_a_program_that_steps_the_rows_itself_steps_once_at_its_rate(counters, order, by):
    model = torch.nn.Sequential(hotrow.torch.EmbeddingBag(counters), torch.nn.Linear(1, 1))
    own = hotrow.torch.Optimizer(model, lr=0.25) if "before" in by else None
    dense = torch.optim.SGD(model.parameters(), lr=0.1)
    own = hotrow.torch.Optimizer(model, lr=0.25) if "after" in by else own
    steps = [
        lambda: (dense.step(), (model if "model" in order else dense).zero_grad()),
        lambda: model[0].step(lr=0.25) if own is None else own.step(),
    ]
    for count in range(1, 4):
        (-model[0](KEYS).sum()).backward()
        for step in steps if "dense" in order else reversed(steps):
            step()
        assert (model[0](KEYS)[0, 0], model[0].stats()["steps"]) == (count / 4, count)


@pytest.mark.parametrize("own_optimizer", [False, True])
def test_a_bad_batch_is_dropped_by_the_models_zero_grad(counters, own_optimizer):
    model = torch.nn.Sequential(hotrow.torch.EmbeddingBag(counters))
    dense = torch.optim.SGD(model.parameters())
    own = hotrow.torch.Optimizer(model) if own_optimizer else model[0]
    for factor in (1, 1000, 1):
        (-factor * model(KEYS).sum()).backward()
        if factor != 1:
            model.zero_grad()
        dense.step()
        own.step()
    assert model(KEYS)[0, 0] == 2


def test_a_step_after_an_optimizer_has_taken_over_is_refused(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    optimizer = torch.optim.SGD(bag.parameters(), lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        (-bag(KEYS).sum()).backward()
        optimizer.step()
    with pytest.raises(hotrow.FailedPreconditionError, match="already stepped"):
        bag.step(lr=0.3)
    assert bag(KEYS)[0, 0] == 2


def test_the_only_step_of_a_program_reaches_the_store(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    (-bag(KEYS).sum()).backward()
    torch.optim.SGD(bag.parameters(), lr=0.1).step()
    del bag
    assert (counters.lookup(1)[0], store.leases()) == (1, [])


@pytest.mark.parametrize("norm_type", [1, 2, 3.5, float("inf")])
@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("limit", [0.01, 1000])
def test_clipping_counts_the_rows(models, norm_type, foreach, limit):
    norms = []
    for model in models:
        for seed in range(2):
            model(*clicks(seed)).backward()
        norms.append(clip_grad_norm_(model.parameters(), limit, norm_type, foreach=foreach))
        norms.append(sum(p.grad.detach().square().sum() for p in model.parameters()))
        torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert_close(norms[:2], norms[2:])
    assert_same_models(*models)


def test_a_shared_table_counts_once_in_the_norm(table):
    ours = torch.nn.ModuleList([hotrow.torch.EmbeddingBag(table), hotrow.torch.Embedding(table)])
    twin = twin_of(table)
    (ours[0](KEYS) + ours[1](KEYS)).sum().backward()
    (2 * twin(KEYS)).sum().backward()
    assert_close(clip_grad_norm_(ours.parameters(), 1), clip_grad_norm_(twin.parameters(), 1))
    torch.optim.SGD([*ours.parameters(), twin.weight], lr=0.1).step()
    ours[0].flush()
    assert_same_rows(table, twin)


def test_a_small_norm_of_the_optimizers_parameters_clips_nothing(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    optimizer = hotrow.torch.Optimizer(bag)
    (-0.004 * bag(KEYS)[0, 0] - 0.003 * bag(KEYS)[0, 1]).backward()
    assert clip_grad_norm_(optimizer.param_groups[0]["params"], 0.1) == pytest.approx(0.005)
    optimizer.step()
    assert bag(KEYS)[0].tolist() == pytest.approx([0.004, 0.003])


def test_what_needs_the_gradients_single_values_names_the_cure(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    bag(KEYS).sum().backward()
    for change in (
        lambda: clip_grad_value_(bag.parameters(), 0.1),
        lambda: bag.weight.grad.add_(1),
        lambda: torch.clamp(bag.weight.grad, 0, 1, out=bag.weight.grad),
        lambda: setattr(bag.weight, "grad", torch.ones(1)),
    ):
        with pytest.raises(hotrow.InvalidArgumentError, match="clip_grad_norm_"):
            change()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("clips", [False, True])
def test_one_optimizer_under_a_grad_scaler(models, fused, clips):
    for model in models:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, fused=fused)
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        for seed in range(6):
            overflow = model.bag(KEYS).sum() * (float("inf") if seed == 2 else 0)
            scaler.scale(model(*clicks(seed)) + overflow).backward()
            if clips:
                scaler.unscale_(optimizer)
                clip_grad_norm_(model.parameters(), 0.05)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        assert scaler.get_scale() == 512
    assert_same_models(*models)


def test_rows_that_a_scaler_has_unscaled_are_not_unscaled_again(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    dense, scaler = torch.optim.SGD(bag.parameters()), torch.amp.GradScaler("cpu")
    for _ in range(2):
        scaler.scale(-bag(KEYS).sum()).backward()
        scaler.step(dense)
        bag.step(loss_scale=scaler.get_scale())
        scaler.update()
    assert bag(KEYS)[0, 0] == 2


def test_frozen_rows_stay_and_take_no_lease_until_they_thaw(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters, freeze=True)
    optimizer = torch.optim.SGD(bag.parameters())
    assert (bag(KEYS).requires_grad, store.leases()) == (False, [])
    (-bag.requires_grad_()(KEYS).sum()).backward()
    optimizer.step()
    rows = bag.requires_grad_(False)(KEYS)
    assert (rows[0, 0], rows.requires_grad) == (1, False)


def test_rows_train_in_eval_mode_but_its_forward_takes_no_lease(store, counters):
    bag = hotrow.torch.EmbeddingBag(counters).eval()
    keys = KEYS.clone()
    (-bag(keys).sum()).backward()
    keys += 1
    assert store.leases() == []
    torch.optim.SGD(bag.parameters()).step()
    assert bag(KEYS)[0, 0] == 1


def test_one_cycle_takes_our_optimizer(counters):
    optimizer = hotrow.torch.Optimizer(hotrow.torch.Embedding(counters, sparse=True))
    lr_scheduler.OneCycleLR(optimizer, max_lr=1, total_steps=10)
    assert optimizer.param_groups[0]["lr"] == pytest.approx(1 / 25)


def test_an_optimizer_takes_the_state_of_one_that_had_only_the_dense_weights(models):
    ours = models[0]
    before = torch.optim.Adam(ours.head.named_parameters(), lr=0.02)
    ours(*clicks(0)).backward()
    before.step()
    after = torch.optim.Adam(ours.named_parameters(), lr=0.04)
    after.load_state_dict(before.state_dict())
    assert after.param_groups[0]["param_names"] == ["bag.weight", "head.weight", "head.bias"]
    assert_close([after.state[p] for p in ours.head.parameters()], list(before.state.values()))
    after.step()  # At half of the rate that it was made with.
    models[1](*clicks(0)).backward()
    torch.optim.SGD(models[1].bag.parameters(), lr=0.05).step()
    ours.bag.flush()
    assert_same_rows(ours.bag.table, models[1].bag)


@pytest.mark.filterwarnings("ignore")
def test_tracing_is_refused(counters):
    with pytest.raises(hotrow.FailedPreconditionError, match="only the dense part"):
        torch.jit.trace(hotrow.torch.EmbeddingBag(counters).eval(), KEYS)


def test_the_forward_is_a_registered_operator_with_shapes(table):
    bag = hotrow.torch.EmbeddingBag(table).eval()
    features = (["items"], ["sum"], torch.arange(5), [5], torch.tensor([2, 3]), True, [2], None)
    arguments = (
        bag._lookups._handle,
        *features,
        [DIM],
        False,
        torch.device("cpu"),
        torch.half,
        None,
    )
    torch.library.opcheck(torch.ops.hotrow.lookup.default, arguments)
    with torch.profiler.profile() as profile:
        bag(KEYS)
    assert [event.name for event in profile.events()].count("hotrow::lookup") == 1


def test_max_norm_changes_stored_rows_only_in_a_job(counters):
    counters.assign([1, 2], [[3, 4], [0.3, 0.4]])
    embedding = hotrow.torch.Embedding(counters, max_norm=1).eval()
    assert_close(embedding([1, 2]), torch.tensor([[0.6, 0.8], [0.3, 0.4]]))
    assert counters.lookup(1).tolist() == [3, 4]
    embedding.train()([1, 9])
    embedding.flush()
    assert (counters.lookup(1).tolist(), counters.count()) == (pytest.approx([0.6, 0.8]), 2)


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
def test_from_pretrained_overwrites_no_trained_row_unasked(store, dtype):
    table = store.create_table("t", dim=DIM, dtype=dtype, optimizer="sgd", lr=1)
    weights = torch.randn(ROWS, DIM)
    for _ in range(2):
        embedding = hotrow.torch.Embedding.from_pretrained(weights, table)
    embedding([7]).sum().backward()
    embedding.step()
    embedding.close()
    trained = table.lookup(7).tolist()
    with pytest.raises(hotrow.FailedPreconditionError, match=r"key 7.*replace=True"):
        hotrow.torch.Embedding.from_pretrained(weights, table)
    assert table.lookup(7).tolist() == trained
    hotrow.torch.Embedding.from_pretrained(weights, table, replace=True)
    assert table.lookup(7).tolist() == pytest.approx(weights[7].tolist(), rel=0.01)


@pytest.mark.parametrize("padding", [0, -2])
def test_a_pretrained_padding_row_is_given_and_never_trains(counters, padding):
    embedding = hotrow.torch.Embedding.from_pretrained(
        [[7, 7], [1, 1]], counters, padding_idx=padding
    )
    embedding([0, 1]).sum().backward()
    embedding.step()
    assert embedding([0, 1]).tolist() == [[7, 7], [0, 0]]


def test_a_collection_reads_what_a_data_loader_has_made_of_its_tuples(counters):
    counters.assign([1, 2, 3], [[1, 1], [2, 2], [4, 4]])
    modes = {"a": "sum", "b": "mean"}
    bags = hotrow.torch.EmbeddingBagCollection({"a": counters, "b": counters}, modes)
    keys, offsets, weights = torch.tensor([1, 2]), torch.tensor([0, 0]), torch.tensor([2.0, 3.0])
    batch = {"a": (keys, offsets, weights), "b": (keys + 1, offsets)}
    expected = [[0, 0, 0, 0], [8, 8, 3, 3]]
    (loaded,) = torch.utils.data.DataLoader([batch], batch_size=None)
    assert bags(loaded).values().tolist() == bags(batch).values().tolist() == expected
    jagged = ["a", "b"], [1, 2, 2, 3], [0, 2, 0, 2]
    assert bags(hotrow.torch.KeyedJagged(*jagged, [2.0, 3, 1, 1])).values().tolist() == expected
    with pytest.raises(hotrow.InvalidArgumentError, match="'b': weights other than 1"):
        bags(hotrow.torch.KeyedJagged(*jagged, [2.0, 3, 1, 5]))
