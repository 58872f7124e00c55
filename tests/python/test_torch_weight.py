"""What a program does with a module's weight gives torch's result, or an error with the cure."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_, parameters_to_vector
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


def weight_of(module):
    return next(module.parameters())


def train(model, optimizer=None, steps=3, penalty=lambda: 0):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    for seed in range(steps):
        (model(*clicks(seed)) + penalty()).backward()
        optimizer.step()
        optimizer.zero_grad()


def assert_same_models(ours, theirs):
    ours.bag.flush()
    assert_same_rows(ours.bag.table, theirs.bag)
    assert_close(ours.head.weight, theirs.head.weight)


def set_data(weight):
    weight.data = torch.randn_like(weight)


WRITES = {
    "normal": (lambda w: nn.init.normal_(w, std=0.02), "init='normal', init_scale=0.02"),
    "through data": (lambda w: w.data.uniform_(-0.5, 0.5), "init='uniform', init_scale=0.5"),
    "zeros": (nn.init.zeros_, "init='zeros'"),
    "one row": (lambda w: w.data[0].zero_(), "init='zeros'"),
    "with a mean": (lambda w: w.detach().normal_(1), r"assign\(\)"),
    "constant": (lambda w: nn.init.constant_(w, 3), r"assign\(\)"),
    "kaiming": (nn.init.kaiming_uniform_, r"assign\(\)"),
    "of matrices only": (lambda w: w.dim() > 1 and nn.init.xavier_uniform_(w), "init"),
    "truncated": (nn.init.trunc_normal_, "init"),
    "orthogonal": (nn.init.orthogonal_, "init"),
    "pretrained": (lambda w: w.data.copy_(torch.ones(ROWS, DIM)), r"assign\(\)"),
    "a copy of numbers": (lambda w: w.data.copy_(torch.ones(w.shape)), r"assign\(\)"),
    "new data": (set_data, r"assign\(\)"),
}


@pytest.mark.parametrize("write", WRITES)
def test_an_initializer_that_is_not_the_tables_is_refused(table, write):
    bag, (initialize, cure) = hotrow.torch.EmbeddingBag(table), WRITES[write]
    with pytest.raises(hotrow.InvalidArgumentError, match=cure):
        initialize(weight_of(bag))
    assert_close(bag(KEYS)[0], torch.from_numpy(table.lookup(1)))


def test_the_tables_own_initializer_is_taken_until_the_rows_have_changed(store):
    table = store.create_table("t", dim=DIM, optimizer="sgd", init="normal", init_scale=0.02)
    model = Clicks(hotrow.torch.EmbeddingBag(table))
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.02)
        weight.data.normal_(0, 0.02)
    train(model)
    with pytest.raises(hotrow.InvalidArgumentError, match="a new table"):
        nn.init.normal_(weight_of(model), std=0.02)


CHANGES = {
    "scaled": lambda w: w.data.mul_(0.5),
    "clamped": lambda w: w.clamp_(-0.01, 0.01),
    "decayed": lambda w: w.sub_(0.01 * w),
    "with noise": lambda w: torch._foreach_add_([w], [torch.randn_like(w)]),
    "normalized": lambda w: w.copy_(nn.functional.normalize(w)),
    "as an output": lambda w: torch.mul(w, 2, out=w),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("trains", [False, True])
def test_a_change_of_the_weight_fails_the_next_forward(table, change, trains):
    bag = hotrow.torch.EmbeddingBag(table)
    with torch.no_grad():
        CHANGES[change](weight_of(bag))
    with torch.set_grad_enabled(trains), pytest.raises(hotrow.Error, match="leave that weight out"):
        bag(KEYS)


def test_a_clone_of_live_rows_can_be_put_back_only_while_they_are_the_same(table):
    ours = Clicks(hotrow.torch.EmbeddingBag(table, live_rows=True))
    clone = weight_of(ours).detach().clone()
    weight_of(ours).data.copy_(clone)
    train(ours)
    weight_of(ours).data.copy_(clone)
    with pytest.raises(hotrow.InvalidArgumentError, match="load a state_dict"):
        ours(*clicks(0))


def test_the_weight_of_another_table_cannot_be_copied_in(store, table):
    other = store.create_table("other", dim=DIM, optimizer="sgd")
    student, teacher = hotrow.torch.EmbeddingBag(table), hotrow.torch.EmbeddingBag(other)
    weight_of(student).data.copy_(weight_of(teacher).data)
    with pytest.raises(hotrow.InvalidArgumentError, match=r"assign\(\)"):
        student(KEYS)


READS = {
    "rows": lambda w: w[torch.tensor([3, 4])],
    "an array": lambda w: w.detach().cpu().numpy(),
    "a norm": lambda w: f"{w.norm():.3f}",
    "all parameters": lambda w: parameters_to_vector([w, torch.ones(3)]).tolist(),
    "tied scores": lambda w: nn.functional.linear(torch.ones(DIM), w).argmax().item(),
    "a file": lambda w: torch.save(w.data, io.BytesIO()),
    "into a tensor": lambda w: torch.zeros(2, DIM)[1].copy_(w.data[0]),
    "a shape's rows": lambda w: w.shape[0],
    "a size's rows": lambda w: w.data.size(0),
    "a length": len,
}


@pytest.mark.parametrize("read", READS)
def test_the_weight_gives_no_wrong_number(table, read):
    with pytest.raises(hotrow.InvalidArgumentError, match="only stands for its rows"):
        READS[read](weight_of(hotrow.torch.EmbeddingBag(table)))


def test_from_pretrained_takes_no_weight_for_rows(store, table):
    bag, other = hotrow.torch.EmbeddingBag(table), store.create_table("other", dim=DIM)
    with pytest.raises(hotrow.InvalidArgumentError, match="only stands for its rows"):
        hotrow.torch.EmbeddingBag.from_pretrained(weight_of(bag), other)


@pytest.mark.parametrize("of", ["the weight", "its gradient"])
def test_no_call_takes_a_placeholder_for_data(table, of):
    bag = hotrow.torch.EmbeddingBag(table, "sum")
    bag(KEYS).sum().backward()
    values = bag.weight.detach() if of == "the weight" else bag.weight.grad
    for use in (
        lambda: table.assign([1], values),
        lambda: table.push([1], 2 * values),
        lambda: table.lookup([1], out=values),
        lambda: table.lookup(values.argmax(1)),
        lambda: bag(values.argmax(1, keepdim=True)),
        lambda: bag(torch.arange(DIM).view(1, -1), None, values),
    ):
        with pytest.raises(hotrow.InvalidArgumentError, match="weight out"):
            use()


MEASURES = {
    "of a conversion": lambda g: g.float().to("cpu").norm(1),
    "of squares": lambda g: (g.double() ** 2).sum() + (g * g).sum() + g.data.square().sum(),
    "of one vector": lambda g: torch.cat([0.5 * g.view(-1), torch.ones(3)]).norm(),
    "of a product": lambda g: torch.dot(*[g.flatten()] * 2),
    "of overflow": lambda g: (g.isnan().any(), g.clone().isfinite().all()),
    "after scaling": lambda g: (g.float().mul_(0.5).norm(), g.norm(float("inf"))),
}


@pytest.mark.parametrize("measure", MEASURES)
def test_a_measure_of_the_gradient_is_torchs(models, measure):
    for model in models:
        model(*clicks(0)).backward()
    assert_close(*(MEASURES[measure](model.bag.weight.grad) for model in models))


def test_the_gradient_gives_no_wrong_number_and_drops_no_write(models):
    models[0](*clicks(0)).backward()
    for use in (
        lambda g: g.abs().max(),
        lambda g: g.abs().sum(),
        lambda g: g.square().mean(),
        lambda g: g.view(-1).norm(1),
        lambda g: g.norm(dim=1),
        lambda g: g.cpu().numpy(),
        lambda g: g[0].zero_(),
        lambda g: g.view(-1).mul_(0.5),
        lambda g: g.mul_(torch.ones(DIM)),
        lambda g: torch.zeros(1, DIM).add_(g),
    ):
        with pytest.raises(hotrow.InvalidArgumentError, match="leave the module's weight out"):
            use(models[0].bag.weight.grad)


def test_a_tensor_that_is_refused_as_the_weights_data_stays_as_it_is(table):
    bag, pretrained = hotrow.torch.EmbeddingBag(table), torch.ones(ROWS, DIM)
    with pytest.raises(hotrow.InvalidArgumentError, match=r"assign\(\)"):
        weight_of(bag).data = pretrained
    assert (pretrained.sum(), weight_of(bag).numel()) == (ROWS * DIM, DIM)


def test_an_update_by_hand_goes_with_our_optimizer_but_a_clamp_does_not(counters):
    bag = hotrow.torch.EmbeddingBag(counters)
    optimizer, weight = hotrow.torch.Optimizer(bag), weight_of(bag)
    for change in (lambda: weight.data.sub_(weight.grad), lambda: weight.data.clamp_(0, 1)):
        (-bag(KEYS).sum()).backward()
        assert weight.grad.square().sum() > 0
        change()
        optimizer.step()
    with pytest.raises(hotrow.InvalidArgumentError, match="has changed a weight"):
        bag(KEYS)
    assert bag(KEYS)[0, 0] == 2


def test_what_the_weight_tells_is_true_of_torchs(models):
    def facts(weight):
        like = torch.ones(1, dtype=torch.float64).to(weight) + weight.new_ones(1)
        forms = weight.dim(), weight.shape[1], weight.size(-1), weight.dtype, weight.device
        return forms, like.tolist(), bool(weight.isfinite().all()), weight.requires_grad

    for model in models:
        model.bag.weight.requires_grad = False
    assert facts(models[0].half().bag.weight) == facts(models[1].half().bag.weight)
    assert not models[0].bag(KEYS).requires_grad


def added_in_place(weights):
    total = torch.zeros(())
    for weight in weights:
        total += weight.abs().sum()
    return total


PENALTIES = {
    "squares": lambda weights: sum(p.pow(2).sum() for p in weights),
    "norms": lambda weights: torch.stack(torch._foreach_norm(list(weights))).norm(),
    "one vector": lambda weights: parameters_to_vector(weights).norm(1),
    "in place": added_in_place,
}


@pytest.mark.parametrize("penalty", PENALTIES)
def test_a_penalty_on_the_weight_is_refused(models, penalty):
    with pytest.raises(hotrow.InvalidArgumentError, match="weight_decay"):
        train(models[0], penalty=lambda: 0.01 * PENALTIES[penalty](models[0].parameters()))


def test_a_penalty_with_a_factor_of_zero_is_none(models):
    for model in models:
        train(model, penalty=lambda m=model: 0 * PENALTIES["squares"](m.parameters()))
        train(model.double().float(), steps=1)
    assert_same_models(*models)


def test_an_optimizer_may_do_as_it_likes_with_the_weight_in_its_step(counters):
    class Decaying(torch.optim.SGD):
        def step(self, closure=None):
            for weight in self.param_groups[0]["params"]:
                weight.data.mul_(1 - 0.01 * float(weight.data.norm()))

    bag = hotrow.torch.EmbeddingBag(counters)
    optimizer = Decaying(bag.parameters())
    for _ in range(2):
        (-bag(KEYS).sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert bag(KEYS)[0, 0] == 2


def test_a_plain_step_gives_the_weight_to_no_torch_function(models, monkeypatch):
    optimizer = torch.optim.Adam(models[0].parameters())
    train(models[0], optimizer)
    monkeypatch.setattr("hotrow.torch._stand_in._call", lambda name, *_: pytest.fail(name))
    train(models[0], optimizer)


@pytest.mark.filterwarnings("ignore")
def test_compiled_code_can_clip_and_step_but_has_no_penalty(models):
    def step(model, optimizer, batch):
        model(*batch).to(weight_of(model).dtype).backward()
        clip_grad_norm_(model.parameters(), 0.01)
        optimizer.step()
        optimizer.zero_grad()

    for model, run in zip(models, (torch.compile(step, backend="aot_eager"), step), strict=True):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            run(model, optimizer, clicks(0))
    assert_same_models(*models)
    penalty = torch.compile(PENALTIES["squares"], backend="aot_eager")
    with pytest.raises(hotrow.InvalidArgumentError, match="weight_decay"):
        penalty(list(models[0].parameters())).backward()


def test_groups_that_are_chosen_by_name_have_the_rows(models):
    for model in models:
        named = list(model.named_parameters())
        groups = [[p for name, p in named if name.endswith(end)] for end in (".weight", ".bias")]
        train(model, torch.optim.SGD([{"params": group} for group in groups], lr=0.1))
    assert_same_models(*models)


def test_a_hook_that_would_get_the_gradient_is_refused(table):
    with pytest.raises(hotrow.InvalidArgumentError, match="module's results"):
        weight_of(hotrow.torch.EmbeddingBag(table)).register_hook(lambda gradient: 2 * gradient)


def test_hooks_after_accumulation_run_once_and_may_step(models):
    norms = []
    for model in models:
        optimizers = {weight: torch.optim.SGD([weight], lr=0.1) for weight in model.parameters()}

        def step(weight, optimizers=optimizers):
            norms.append(clip_grad_norm_(weight, 0.05))
            optimizers[weight].step()
            optimizers[weight].zero_grad()

        handles = [weight.register_post_accumulate_grad_hook(step) for weight in optimizers]
        for seed in range(4):
            if seed == 3:
                handles[0].remove()
            (model(*clicks(seed)) + model.bag(KEYS).sum()).backward()
    assert_close(sorted(norms[:11]), sorted(norms[11:]))
    assert_same_models(*models)


@pytest.mark.parametrize("by", ["an optimizer", "its step", "the original's step"])
@pytest.mark.parametrize("live_rows", [False, True])
def test_a_copy_does_not_train_the_originals_rows(counters, by, live_rows):
    bag = hotrow.torch.EmbeddingBag(counters, live_rows=live_rows)
    twin = copy.deepcopy(copy.deepcopy(bag))
    (bag(KEYS) + twin(KEYS)).sum().backward()
    bag.zero_grad()
    steps = {"its step": twin, "the original's step": bag}
    with pytest.raises(hotrow.FailedPreconditionError, match=r"copy.*requires_grad_\(False\)"):
        steps.get(by, torch.optim.SGD(twin.parameters())).step()
    assert bag(KEYS)[0, 0] == 0


def test_a_copy_trains_its_head_and_once_the_original_is_gone_its_rows(table):
    models = [Clicks(hotrow.torch.EmbeddingBag(table, "sum")), Clicks(twin_of(table, mode="sum"))]
    copies, spare = copy.deepcopy(models), copy.deepcopy(models)
    for model in copies:
        train(model, torch.optim.SGD(model.head.parameters(), lr=0.1))
        model.zero_grad()
    models.clear()
    for model in copies:
        train(model)
    assert_same_models(*copies)
    assert_close(spare[0](*clicks(0)), spare[1](*clicks(0)))


def test_a_state_that_a_copy_loads_leaves_the_originals_rows(models):
    state = models[0].state_dict()
    train(models[0])
    train(models[1])
    kept = copy.deepcopy(models[0])
    kept(*clicks(0))
    kept.load_state_dict(state)
    with pytest.raises(hotrow.FailedPreconditionError, match="other rows now"):
        kept(*clicks(0))
    assert_same_models(*models)


@pytest.mark.parametrize("calls_both", [False, True])
def test_an_optimizer_with_only_one_of_a_tables_modules_is_refused(counters, calls_both):
    held, other = hotrow.torch.EmbeddingBag(counters), hotrow.torch.EmbeddingBag(counters)
    optimizer = torch.optim.SGD(held.parameters())
    (-other(KEYS) - (held(KEYS) if calls_both else 0)).sum().backward()
    with pytest.raises(hotrow.FailedPreconditionError, match="all the table's modules"):
        optimizer.step()
    optimizer.add_param_group({"params": other.parameters()})
    optimizer.step()
    assert held(KEYS)[0, 0] == 1 + calls_both


@pytest.mark.parametrize("clipped", [0, 1])
@pytest.mark.parametrize("own_step", [False, True])
def test_clipping_only_one_of_a_tables_modules_is_refused(counters, clipped, own_step):
    bags = nn.ModuleList(hotrow.torch.EmbeddingBag(counters) for _ in range(2))
    sum(bag(KEYS).sum() for bag in bags).backward()
    clip_grad_norm_(bags[clipped].parameters(), 0.1)
    with pytest.raises(hotrow.FailedPreconditionError, match="parameters of all of them"):
        (bags[0] if own_step else torch.optim.SGD(bags.parameters())).step()
