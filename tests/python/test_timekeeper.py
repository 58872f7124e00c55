"""The stall-free clock of Python's tests."""

import os
import subprocess

from processes import CLOCK_VARIABLE, call_in_child, eventually, now, run


def stall_for_a_second():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["timekeeper"], text=True, **pipes) as keeper:
        os.environ[CLOCK_VARIABLE] = keeper.stdout.readline().strip()
        start = now()
        run("sh", "-c", "kill -STOP $PPID; sleep 1; kill -CONT $PPID")
        assert now() - start < 0.5
        eventually(lambda: now() - start > 0.1)


def test_it_runs_but_not_while_its_parent_is_stopped():
    call_in_child(stall_for_a_second)  # A shell would put a stopped pytest in the background.
