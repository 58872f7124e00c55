"""Random programs, and torch's own samples, give the same with our modules as with torch's."""

import copy
import random

import pytest
import torch
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close

import hotrow.torch

ROWS, DIM = 12, 3
CURES = r"leave that weight out|on the module's results|freeze the copy"
ACTIONS = {
    "forward": 3,
    "backward": 3,
    "train": 6,
    "step": 5,
    "zero": 3,
    "clip": 3,
    "freeze": 1,
    "mode": 1,
    "rate": 1,
    "save": 2,
    "load": 2,
    "hook": 1,
    "copy": 1,
    "put back": 1,
    "misuse": 2,
}


class Model(torch.nn.Module):
    def __init__(self, embeddings):
        """Several have the same rows."""
        super().__init__()
        torch.manual_seed(0)
        self.embeddings = torch.nn.ModuleList(embeddings)
        self.head = torch.nn.Linear(DIM, 1)

    def forward(self, *inputs):
        rows = sum(each(*inputs) / count for count, each in enumerate(self.embeddings, 2))
        return self.head(rows).sin().sum()


def train_a_copy(model, inputs):
    twin = copy.deepcopy(model).requires_grad_()
    twin(*inputs).backward()
    try:
        torch.optim.SGD(twin.parameters()).step()
    finally:
        twin.zero_grad()


def scale_and_call(model, inputs):
    model.embeddings[0].weight.data.mul_(2)
    model(*inputs)


MISUSES = [
    lambda model, _: [torch.nn.init.normal_(weight) for weight in model.parameters()],
    lambda model, _: sum(weight.norm() for weight in model.parameters()).backward(),
    lambda model, _: [weight.register_hook(print) for weight in model.parameters()],
    scale_and_call,
    train_a_copy,
]


def random_module(dice):
    kind = dice.choice(["Embedding", "EmbeddingBag"])
    arguments = {"padding_idx": dice.choice([None, 0, 5])}
    if dice.random() < 0.3:
        arguments |= {"max_norm": dice.uniform(0.5, 2), "norm_type": dice.choice([1.0, 2.0, 3.0])}
    if kind == "EmbeddingBag":
        arguments["mode"] = dice.choice(["sum", "mean", "max"])
        arguments["include_last_offset"] = dice.random() < 0.5
    return kind, arguments


def random_inputs(dice, arguments):
    shape = (dice.randint(1, 4), dice.randint(1, 3))
    keys = torch.randint(ROWS, shape, dtype=dice.choice([torch.int32, torch.int64]))
    if "mode" not in arguments:
        return (keys,)
    offsets = None
    if dice.random() < 0.6:
        keys = keys.view(-1)
        starts = [0, *sorted(dice.randint(0, len(keys)) for _ in range(dice.randint(0, 3)))]
        offsets = torch.tensor(starts + [len(keys)] * arguments["include_last_offset"]).to(keys)
    is_weighted = arguments["mode"] == "sum" and dice.random() < 0.5
    return keys, offsets, torch.randn(keys.shape) if is_weighted else None


def run_program(model, arguments, seed):
    """Returns all that the program has seen."""
    dice = random.Random(seed)
    torch.manual_seed(seed)
    named = list(model.named_parameters())
    ends = dice.choice([[""], [".weight", ".bias"]])
    groups = [{"params": [p for name, p in named if name.endswith(end)]} for end in ends]
    optimizer = torch.optim.SGD(groups, lr=0.1)
    weight = model.embeddings[0].weight
    model(*random_inputs(dice, arguments))  # Outside a job, max_norm would change no stored row.
    seen, losses, states = [], [], []
    averages = "max_norm" not in arguments and seed % 2 == 0
    average = AveragedModel(model) if averages else None
    for action in dice.choices(list(ACTIONS), list(ACTIONS.values()), k=70):
        if action in ("forward", "train"):
            losses.append(model(*random_inputs(dice, arguments)))
            seen.append(losses[-1].detach())
        if action in ("backward", "train") and losses:
            losses.pop(dice.randrange(len(losses))).backward()
        elif action == "zero":
            dice.choice([model, optimizer, model.embeddings]).zero_grad(dice.random() < 0.5)
        elif action == "clip":
            limit, norm_type = dice.uniform(0.1, 5), dice.choice([1, 2, float("inf")])
            seen.append(torch.nn.utils.clip_grad_norm_(model.parameters(), limit, norm_type))
        elif action == "step":
            optimizer.step()
        elif action == "freeze":
            model.embeddings.requires_grad_(dice.random() < 0.6)
        elif action == "mode":
            model.train(dice.random() < 0.6)
        elif action == "rate":
            optimizer.param_groups[0]["lr"] = dice.uniform(0, 0.2)
        elif action == "save":
            states.append(copy.deepcopy((model.state_dict(), optimizer.state_dict())))
        elif action == "load" and states:
            for part, state in zip((model, optimizer), dice.choice(states), strict=True):
                part.load_state_dict(state)
            if "max_norm" in arguments:
                model.train().requires_grad_()  # A restore gives up the lease, until this trains.
        elif action == "hook" and weight.requires_grad and len(model.embeddings) == 1:
            weight.register_post_accumulate_grad_hook(lambda own: seen.append(own.grad.norm()))
        elif action == "copy":
            model(*random_inputs(dice, arguments))  # A loaded state takes effect.
            with torch.no_grad():
                seen.append(copy.deepcopy(model)(*random_inputs(dice, arguments)))
        elif action == "put back":
            for each in model.parameters():
                each.data.copy_(each.detach().double().clone())
        elif action == "misuse":
            misuse, inputs = dice.choice(MISUSES), random_inputs(dice, arguments)
            seen.append(model(*inputs).detach())  # A loaded state takes effect.
            if isinstance(model.embeddings[0], hotrow.torch.TableModule):
                with torch.random.fork_rng([]), pytest.raises(hotrow.Error, match=CURES):
                    misuse(model, inputs)
        if averages and action == "load":  # A restore would lose the rows of the last.
            model.zero_grad()
            average = AveragedModel(model)
        elif averages and action == "step":
            model(*random_inputs(dice, arguments))  # A loaded state takes effect.
            average.update_parameters(model)
            with torch.no_grad():
                seen.append(average(*random_inputs(dice, arguments)))
        if action in ("step", "load", "freeze") or "max_norm" in arguments:
            losses.clear()  # Torch itself refuses a backward through weights that have changed.
    return seen


@pytest.mark.parametrize("seed", [*range(40), 222])
def test_a_random_program_gives_torchs_results(store, seed):
    kind, arguments = random_module(random.Random(seed))
    table = store.create_table("t", dim=DIM, optimizer="sgd", lr=0.1)
    weights = torch.randn(ROWS, DIM, generator=torch.Generator().manual_seed(seed))
    count = 2 if seed % 3 == 0 and "max_norm" not in arguments else 1
    own, torchs = getattr(hotrow.torch, kind), getattr(torch.nn, kind)
    ours = Model([own.from_pretrained(weights, table, **arguments) for _ in range(count)])
    theirs = Model([torchs.from_pretrained(weights, freeze=False, **arguments)] * count)
    seen = [run_program(model, arguments, seed) for model in (ours, theirs)]
    assert_close(*seen, rtol=1e-4, atol=1e-4)
    ours.embeddings[0].flush()
    rows = torch.from_numpy(table.lookup(range(ROWS)))
    expected = theirs.embeddings[0].weight.detach()
    if "max_norm" in arguments and arguments["padding_idx"] is not None:
        rows[arguments["padding_idx"]] = expected[arguments["padding_idx"]]  # Ours never changes.
    assert_close(rows, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["embedding", "embedding_bag"])
def test_the_samples_of_torchs_op_info_give_torchs_results(store, name):
    from torch.testing._internal.common_methods_invocations import op_db

    (info,) = (op for op in op_db if op.name == f"nn.functional.{name}")
    kind = hotrow.torch.Embedding if name == "embedding" else hotrow.torch.EmbeddingBag
    compared = 0
    for number, sample in enumerate(info.sample_inputs("cpu", torch.float32, requires_grad=True)):
        arguments = dict(sample.kwargs)
        inputs = [
            sample.args[0],
            arguments.pop("offsets", None),
            arguments.pop("per_sample_weights", None),
        ]
        weight = sample.input.detach().clone().requires_grad_()
        table = store.create_table(f"t{number}", dim=weight.shape[1], optimizer="sgd", lr=1)
        if arguments.get("scale_grad_by_freq") or arguments.get("norm_type", 2) <= 0:
            with pytest.raises(hotrow.InvalidArgumentError, match=r"by_freq|norm_type"):
                kind(table, **arguments)
            continue
        module = kind.from_pretrained(weight, table, **arguments)
        ours = module(*inputs[: 1 if name == "embedding" else 3])
        theirs = info.op(weight, *sample.args, **sample.kwargs)
        assert_close(ours, theirs)
        gradient = torch.randn_like(theirs)
        torch.autograd.backward([ours, theirs], [gradient, gradient])
        module.step()
        module.close()
        assert_close(torch.from_numpy(table.lookup(range(len(weight)))), weight - weight.grad)
        compared += 1
    assert compared >= 3
