"""Scraping, and clusters to scrape."""

import base64
import contextlib
import os
import re
import subprocess
import urllib.error
import urllib.request

from processes import Server, eventually, free_port, run


def fetch(url, password=None, context=None):
    """Returns the status and the text."""
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    if password is not None:
        pair = base64.b64encode(f"anybody:{password}".encode()).decode()
        opener.addheaders = [("Authorization", f"Basic {pair}")]
    try:
        with opener.open(url, timeout=60) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def samples(text):
    """Of a page that promtool has no complaint about."""
    assert run("promtool", "check", "metrics", input=text) == ""
    return {name: float(value) for name, value in re.findall(r"^([a-z].*) (\S+)$", text, re.M)}


class WatchedServer(Server):
    def __init__(self, directory, *flags):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}/"
        super().__init__(directory, "--http", address, *flags)

    def metrics(self):
        return samples(fetch(self.url + "metrics")[1])


@contextlib.contextmanager
def etcd_in(directory):
    """Gives the process and its URL."""
    url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    flags = {
        "data-dir": directory,
        "listen-client-urls": url,
        "advertise-client-urls": url,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    command = ["etcd", *(f"--{name}={value}" for name, value in flags.items())]
    environment = os.environ | {"NO_PROXY": "*", "ETCD_UNSUPPORTED_ARCH": "arm64"}
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment) as etcd:
        try:
            yield etcd, url
        finally:
            etcd.kill()


def await_nodes(store, count):
    def settled():
        status = store.status()
        return status["healthy"] and len(status["cluster"]["nodes"]) == count

    eventually(settled)
