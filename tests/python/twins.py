"""A table beside a torch module with the same rows, and batches for both."""

import torch

ROWS = 300
DIM = 8


def twin_of(table, kind=torch.nn.EmbeddingBag, **arguments):
    weights = torch.tensor(table.lookup(range(ROWS)).tolist())
    return kind.from_pretrained(weights, freeze=False, **arguments)


def assert_same_rows(table, twin):
    rows = torch.tensor(table.lookup(range(ROWS)).tolist())
    torch.testing.assert_close(rows, twin.weight.detach().cpu(), rtol=1e-5, atol=1e-5)


def random_bags(seed, bags=16):
    """Keys, offsets and weights, with empty bags and repeated keys."""
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(0, 6, (bags,), generator=generator)
    keys = (torch.rand(int(lengths.sum()), generator=generator) ** 2 * ROWS).long()
    return keys, lengths.cumsum(0) - lengths, torch.rand(len(keys), generator=generator)


def loss_of(rows):
    return ((rows - 0.5) ** 2).sum() / len(rows)


def clicks(seed, bags=128):
    """Bags, and labels that follow from their keys."""
    keys, offsets, _ = random_bags(seed, bags)
    taste = torch.randn(ROWS, 1, generator=torch.Generator().manual_seed(0))
    logits = torch.nn.functional.embedding_bag(keys, taste, offsets, mode="sum")[:, 0] * 2
    return (
        keys,
        offsets,
        torch.bernoulli(logits.sigmoid(), generator=torch.Generator().manual_seed(seed)),
    )


class Clicks(torch.nn.Module):
    def __init__(self, bag):
        super().__init__()
        torch.manual_seed(0)
        self.bag = bag
        self.head = torch.nn.Linear(DIM, 1)

    def forward(self, keys, offsets, labels):
        logits = self.head(self.bag(keys, offsets))[:, 0]
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
