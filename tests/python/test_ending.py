"""A trainer's script ends while its server is away."""

import contextlib
import re
import signal
from subprocess import PIPE, TimeoutExpired

import pytest

from processes import start_script

SCRIPT = """
    import sys, hotrow

    def train():
        store = hotrow.open(sys.argv[1], timeout=60)
        table = store.create_table("t", dim=2, optimizer="sgd")
        trainer = store.trainer([table], device="cpu", publish_interval=None, timeout={timeout})
        batch = trainer.prefetch({{"t": [1]}})
        trainer.backward(batch, trainer.forward(batch))
        trainer.step()
        print(flush=True)
        sys.stdin.readline()
        return store, trainer

    {ending}
"""
ENDINGS = ["kept = train()", "train()", "kept = train()\n    with kept[0]: pass"]


def start_without_server(server, ending, timeout):
    script = SCRIPT.format(ending=ending, timeout=timeout)
    job = start_script(script, server.target, stdin=PIPE)
    assert job.stdout.readline() == "\n", job.stderr.read()
    server.process.kill()
    server.process.wait()
    return job


# These would run into the test's own time-out if the script waited for the store's too.
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.usefixtures("stall_free_clock")
def test_steps_that_are_lost_fail_the_process_after_one_time_out(server, ending):
    with start_without_server(server, ending, 5) as job:
        errors = job.communicate("\n", timeout=50)[1]
    assert job.returncode == 1
    assert ("may lack the last steps" in errors) != ("Traceback" in errors), errors


@pytest.mark.parametrize("while_closing", [False, True])
def test_ctrl_c_ends_the_wait(server, while_closing):
    ending = "kept = train()\n    import atexit; atexit.register(print, flush=True)"
    ending += "" if while_closing else "\n    raise KeyboardInterrupt"
    with start_without_server(server, ending, 600) as job:
        print(file=job.stdin, flush=True)
        job.stdout.readline()
        for _ in range(50):  # The first may come before the wait has begun.
            with contextlib.suppress(TimeoutExpired):
                job.wait(1)
            if while_closing:
                job.send_signal(signal.SIGINT)
        job.kill()
        assert job.wait() in (1, -signal.SIGINT)
        assert re.search("may lack the last steps|ignored in atexit", job.stderr.read())
