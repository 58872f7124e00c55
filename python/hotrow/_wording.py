"""Pieces of messages."""


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "2 rows"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
