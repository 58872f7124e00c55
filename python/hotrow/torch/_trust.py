"""Whether a program leaves alone the GPU tensors that it has given to a module."""

_CHECKS = 3


class Trust:
    """A module would have to copy such tensors to be safe, and wait for the GPU to compare them.

    Torch counts a tensor's changes, but not those made through `.data`, by a CUDA graph or by
    another library. So a module copies and compares the first few, and relies on the count only if
    the program has left them all as they were.

    Attributes:
        is_earned: Whether the count is enough.
        is_lost: Whether it never will be.
    """

    __slots__ = ("_passed", "is_earned", "is_lost")

    def __init__(self) -> None:
        self._passed = 0
        self.is_earned = self.is_lost = False

    def note_unchanged(self) -> None:
        """A comparison has found the values as they were."""
        self._passed += 1
        self.is_earned = self._passed >= _CHECKS and not self.is_lost

    def lose(self) -> None:
        """For good."""
        self.is_earned, self.is_lost = False, True
