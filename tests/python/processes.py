"""Real servers and scripts for the tests. The `hotrow` command and etcd come from the PATH."""

import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIST = Path(os.environ.get("HOTROW_DIST", ROOT / "dist"))
EXAMPLES = ROOT / "examples" / "python"
CLOCK_VARIABLE = "HOTROW_TEST_CLOCK"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def now():
    """In seconds, on the test's stall-free clock if it has one."""
    if path := os.environ.get(CLOCK_VARIABLE):
        return int.from_bytes(Path(path).read_bytes(), sys.byteorder) / 1e9
    return time.monotonic()


def eventually(condition, seconds=60):
    deadline = now() + seconds
    while not (result := condition()):
        assert now() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, directory, *flags):
        command = ["hotrow", "serve", "--data-dir", directory, "--listen", "127.0.0.1:0"]
        self.process = subprocess.Popen(
            [*command, "--memory", "64MiB", *flags], stdout=subprocess.PIPE, text=True
        )
        self.target = self.process.stdout.readline().split()[-1]

    def stall(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


def start_script(source, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def run(*command, timeout=280, **options):
    """Returns the output of a command that must succeed."""
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_script(source, *arguments, **options):
    return run(sys.executable, "-c", textwrap.dedent(source), *arguments, **options)


def call_in_child(function, *arguments):
    """Returns what it prints. hotrow chooses its clock on import, so this is a new interpreter."""
    source = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from {function.__module__} import {function.__name__} as function
        function(*sys.argv[1:])
        """
    return run_script(source, *arguments)


def torchrun(script, *arguments, **options):
    """Its output is also shown as it comes, for when the ranks hang and pytest is killed."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = list(map(str, [*launcher, *address, script, *arguments]))
    output = ""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes, **options) as ranks:
        try:
            for line in ranks.stdout:
                print(line, end="")
                output += line
            assert ranks.wait() == 0, output
        finally:
            ranks.terminate()
    return output


def held_out_loss(out):
    """From the output of a click example."""
    return float(re.search(r"held-out loss: ([\d.]+)", out)[1])
