"""What operators do to a cluster."""

from __future__ import annotations

from typing import Any

from hotrow import _native
from hotrow._errors import InvalidArgumentError
from hotrow._progress import Progress


class Cluster:
    """The operations of a cluster, from `Store.cluster`. `Store.status` tells how it is.

    Every call is safe to repeat, and to make while the cluster is in use. A `timeout` is for each
    step of a call, not for the whole.
    """

    def __init__(self, native: _native.Cluster) -> None:
        self._native = native

    def rebalance(
        self,
        *,
        dry_run: bool = False,
        rate: int | str | None = None,
        progress: Progress | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Evens out primaries and replicas, copying `rate` bytes a second. Returns the moves."""
        return self._native.move_shards(None, bool(dry_run), rate, progress, timeout)

    def drain(
        self,
        node: str,
        *,
        dry_run: bool = False,
        rate: int | str | None = None,
        progress: Progress | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Marks the node as one that is to hold no shards, and rebalances."""
        if node is None:
            raise InvalidArgumentError("node is None, but must be a string")
        return self._native.move_shards(node, bool(dry_run), rate, progress, timeout)

    def undrain(self, node: str, *, timeout: float | None = None) -> None:
        """Takes that mark away. The node gets shards at the next rebalance."""
        self._native.undrain(node, timeout)

    def remove(self, node: str, *, timeout: float | None = None) -> None:
        """Has the cluster forget the node."""
        self._native.remove(node, timeout)

    def verify(
        self, *, progress: Progress | None = None, timeout: float | None = None
    ) -> dict[str, Any]:
        """Compares each shard's replicas with its primary. Differences are in `mismatches`."""
        return self._native.verify(progress, timeout)

    def recover(
        self, *, accept_loss: bool = False, dry_run: bool = False, timeout: float | None = None
    ) -> dict[str, Any]:
        """Brings back shards that have no copy known to be complete, and a map that etcd lost.

        It fails rather than risk acknowledged writes without `accept_loss`.
        """
        return self._native.recover(bool(accept_loss), bool(dry_run), timeout)
