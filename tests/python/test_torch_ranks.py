from pathlib import Path

from processes import torchrun


def test_two_ranks_match_one_torch_model(server, device):
    out = torchrun(Path(__file__).with_name("two_ranks.py"), server.target, device.type)
    assert sorted(line for line in out.splitlines() if "matches" in line) == [
        "rank 0 matches",
        "rank 1 matches",
    ]


def test_a_rank_that_skips_a_module_is_soon_named(server):
    out = torchrun(Path(__file__).with_name("skipping_rank.py"), server.target)
    assert "one has heard of it" in out
    assert "this rank has skipped a call" in out
