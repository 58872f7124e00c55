import pytest
import torch
from torch.testing import assert_close

import hotrow
from hotrow.torch import EmbeddingBagCollection, KeyedJagged
from twins import assert_same_rows, loss_of, random_bags, twin_of


class LikeTorchRec:
    """Has only what TorchRec's class has, with its int32 lengths."""

    def __init__(self, jagged):
        self.keys, self.values = jagged.keys, jagged.values
        self.weights_or_none = jagged.weights_or_none
        self.lengths = lambda: jagged.lengths().int()
        self.length_per_key = lambda: jagged.lengths().view(len(jagged.keys()), -1).sum(1).tolist()
        self.variable_stride_per_key = lambda: False


def jagged_of(features):
    bags = features.values()
    lengths = [bag[1].diff(append=torch.tensor([len(bag[0])])) for bag in bags]
    weights = torch.cat([bag[2] for bag in bags]) if len(next(iter(bags))) == 3 else None
    return KeyedJagged(features, torch.cat([bag[0] for bag in bags]), torch.cat(lengths), weights)


@pytest.mark.parametrize("form", [dict, jagged_of, lambda f: LikeTorchRec(jagged_of(f).to("cpu"))])
@pytest.mark.parametrize("weighted", [False, True])
def test_features_train_like_a_bag_for_each_table(store, form, weighted):
    users = store.create_table("users", dim=3, optimizer="sgd", lr=0.1)
    items = store.create_table("items", dim=8, optimizer="sgd", lr=0.1)
    words = store.create_table("words", dim=5, dtype="int8")
    tables = {"user": users, "seen": items, "title": words, "bought": items}
    modes = dict.fromkeys(tables, "sum") | ({} if weighted else {"seen": "mean"})
    bags = EmbeddingBagCollection(tables, modes, cache_size="1MiB")
    twins = {table.name: twin_of(table) for table in (users, items, words)}
    optimizer = torch.optim.SGD([twins["users"].weight, twins["items"].weight], lr=0.1)

    for step in range(20):
        names = ["bought", "unknown", "title", "user", "seen"]
        features = {n: random_bags(10 * step + i)[: 2 + weighted] for i, n in enumerate(names)}
        if step % 2:
            bags.prefetch(form(features))
        ours = bags(form(features))
        theirs = [
            torch.nn.functional.embedding_bag(
                features[name][0],
                twins[table.name].weight,
                features[name][1],
                mode=modes[name],
                per_sample_weights=features[name][2] if weighted else None,
            )
            for name, table in tables.items()
        ]
        assert (ours.keys(), ours.length_per_key()) == (list(tables), [3, 8, 5, 8])
        assert_close(ours.values(), torch.cat(theirs, dim=1))
        # On some steps a feature is left out of the loss.
        loss_of(ours.values() if step % 3 else ours["seen"]).backward()
        loss_of(torch.cat(theirs, dim=1) if step % 3 else theirs[1]).backward()
        bags.step()
        optimizer.step()
        optimizer.zero_grad()

    assert store.leases()[0]["tables"] == ["items", "users"]
    bags.close()
    for table in (users, items):
        assert_same_rows(table, twins[table.name])
    assert_close(bags.eval()(form(features))["title"], theirs[2])


def test_a_dict_may_have_single_keys_matrices_and_unpooled_features(counters):
    counters.assign([1, 2], [[1, 1], [2, 2]])
    modes = {"one": "sum", "matrix": "max", "sequence": "none"}
    bags = EmbeddingBagCollection(dict.fromkeys(modes, counters), modes)
    rows = bags({"one": [2, 1], "matrix": [[1, 2], [1, 1]], "sequence": [1, 2, 1]}).to_dict()
    assert {name: r[:, 0].tolist() for name, r in rows.items()} == {
        "one": [2, 1],
        "matrix": [2, 1],
        "sequence": [1, 2, 1],
    }


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_inputs_of_the_same_shapes_give_their_own_rows_however_they_lie(counters, dtype):
    counters.assign(range(8), [[key, key] for key in range(8)])
    bags = EmbeddingBagCollection({"a": counters, "b": counters}, {"a": "none", "b": "sum"})
    keys = torch.arange(8, dtype=dtype).view(2, 2, 2)
    apart = [torch.from_numpy(each) for each in keys.numpy()]  # Neighbours, of two storages.
    for a, b in (keys, keys, keys.flip(0), [*keys][::-1], keys.mT, apart, keys[:, :1], keys):
        rows = bags({"a": a, "b": b})
        assert rows["a"][:, 0].tolist() == a.flatten().tolist()
        assert rows["b"][:, 0].tolist() == b.sum(1).tolist()


@pytest.mark.parametrize(
    ("features", "words"),
    [
        (KeyedJagged(["a"], [1], [1]), r"lacks the features \['b'\]"),
        ({"a": [1]}, r"lacks the features \['b'\]"),
        (KeyedJagged(["a", "b", "a"], [1, 2, 3], [1, 1, 1]), "twice"),
        (KeyedJagged(["a", "b"], [1, 2, 3], [1, 1, 1]), "same number of bags"),
        (KeyedJagged(["a", "b"], [1, 2, 3], [1, 1]), "add up to 2"),
        (KeyedJagged(["a", "b"], [1, 2], [3, -1]), "negative"),
        (KeyedJagged(["a", "b"], [1, 2], [1, 1], length_per_key=[2]), "length_per_key has 1"),
        (KeyedJagged(["a", "b"], [1, 2], [-1, 2, 0, 1]), "negative"),
        (KeyedJagged(["a", "b"], [1, 2, 3], [1, 2], length_per_key=[2, 1]), "add up to"),
        (KeyedJagged(["a", "b"], [1, 2], [1, 1], [1.0]), "2 keys, but 1 weight$"),
        ({"a": [1], "b": [1.5]}, "feature 'b': keys must be integers"),
        (torch.tensor([1]), "not a Tensor"),
    ],
)
def test_bad_input_names_the_cause(counters, features, words):
    with pytest.raises(hotrow.InvalidArgumentError, match=words):
        EmbeddingBagCollection({"a": counters, "b": counters})(features)


def test_is_weighted_requires_or_ignores_weights(counters):
    counters.assign([1], [[1, 1]])
    weighted = KeyedJagged(["counters"], [1], [1], [3.0])
    assert EmbeddingBagCollection([counters], is_weighted=False)(weighted).values().tolist() == [
        [1, 1]
    ]
    with pytest.raises(ValueError, match="has no weights"):
        EmbeddingBagCollection([counters], is_weighted=True)({"counters": [1]})
