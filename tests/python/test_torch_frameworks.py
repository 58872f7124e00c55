import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from processes import run

SCRIPT = [sys.executable, Path(__file__).with_name("frameworks.py")]


@pytest.fixture(scope="module", params=["lightning", "transformers", "averaging"])
def unbroken(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    run(*SCRIPT, request.param, "torch", folder)
    return request.param, torch.load(folder / "result.pt")[2:]


@pytest.mark.parametrize("signal", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_a_run_that_is_ended_resumes_to_the_weights_of_torchs_module(
    server, tmp_path, unbroken, signal
):
    framework, expected = unbroken
    command = [*SCRIPT, framework, server.target, tmp_path]
    ended = subprocess.run([*command, signal], capture_output=True, text=True, check=False)
    assert not (tmp_path / "result.pt").exists(), ended.stderr
    run(*command)
    resumed, steps, *weights = torch.load(tmp_path / "result.pt")
    assert (resumed, steps) == (True, 8), ended.stderr
    assert expected[0].abs().max() > 0.005
    assert_close(weights, list(expected))
