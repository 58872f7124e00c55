"""`hotrow plan`, and real runs to hold it against."""

import json

import numpy as np

from processes import run

BATCH = 1024


def plan(*flags):
    return json.loads(run("hotrow", "plan", "--json", *flags))


def zipf_keys(rows, exponent, count):
    odds = np.arange(1, rows + 1) ** -float(exponent)
    return np.random.default_rng(1).choice(rows, count, p=odds / odds.sum())


def measured_hit_rate(cache, keys, counted):
    """Of the last `counted` keys."""
    for part in (keys[:-counted], keys[-counted:]):
        before = cache.stats()["hits"]
        for first in range(0, len(part), BATCH):
            cache.lookup(part[first : first + BATCH])
    return (cache.stats()["hits"] - before) / counted
