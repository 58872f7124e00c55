"""A pytest hook that keeps the tests from depending on how they were started."""

import os
import re
import signal
from pathlib import Path

# tests/support/clean_environment.h includes the same file.
VARIABLES = re.findall(r"\w+", Path(__file__).with_name("inherited_variables.txt").read_text())


def pytest_configure():
    for name in VARIABLES:
        os.environ.pop(name, None)
    # Children inherit the mask and what is ignored, such as SIGINT in a background job. A handler
    # that does nothing keeps this process as deaf as it was, and gives children the default.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
