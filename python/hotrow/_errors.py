"""The exceptions that hotrow raises."""


class Error(Exception):
    """A call failed. The message names the cause.

    Attributes:
        may_have_applied: For a write, whether any of it may have happened, each row at most once.
            If this is false, nothing was written.
    """

    may_have_applied: bool = False


class InvalidArgumentError(Error, ValueError):
    """An argument is of the wrong type, shape or value."""


class OutOfRangeError(Error, ValueError):
    """A value does not fit, as when a step would make a row overflow."""


class NotFoundError(Error, LookupError):
    """There is no such table, checkpoint, model, file, lease, node or GPU."""


class AlreadyExistsError(Error, ValueError):
    """The name is taken, as by a table with another spec."""


class FailedPreconditionError(Error):
    """The call cannot work as things are: the store is closed, or a job has leased the table."""


class AbortedError(Error):
    """Somebody else changed the same thing meanwhile, and this call changed nothing."""


class ResourceExhaustedError(Error):
    """Memory or disk space ran out, or a limit was reached."""


class DeadlineExceededError(Error, TimeoutError):
    """The time-out passed."""


class UnavailableError(Error, ConnectionError):
    """A server or another rank cannot be reached."""


class DataLossError(Error):
    """Stored data is damaged."""


class UnauthenticatedError(Error, PermissionError):
    """The token is missing or wrong, or the server's certificate cannot be trusted."""


class PermissionDeniedError(Error, PermissionError):
    """The token's role does not allow the call."""


_BY_CODE: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "OUT_OF_RANGE": OutOfRangeError,
    "NOT_FOUND": NotFoundError,
    "ALREADY_EXISTS": AlreadyExistsError,
    "FAILED_PRECONDITION": FailedPreconditionError,
    "ABORTED": AbortedError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
    "UNAVAILABLE": UnavailableError,
    "DATA_LOSS": DataLossError,
    "UNAUTHENTICATED": UnauthenticatedError,
    "PERMISSION_DENIED": PermissionDeniedError,
}

for _kind in (Error, *_BY_CODE.values()):
    _kind.__module__ = "hotrow"  # As tracebacks show it.


def error_for(code: str, message: str, may_have_applied: bool) -> Error:
    """The exception for a status of the C++ library."""
    error = _BY_CODE.get(code, Error)(message)
    error.may_have_applied = may_have_applied
    return error
