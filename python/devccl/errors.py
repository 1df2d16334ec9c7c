"""The exceptions that carry the library's messages."""


class Error(RuntimeError):
    """A call into ccl failed. The message is that of `ncclGetLastError`."""


class ArgumentError(Error, ValueError):
    """An argument was refused, on this rank or another. The communicator stays usable."""


class UsageError(Error):
    """The calls do not fit together: they differ between ranks, come at the wrong time, or gave a kernel bad data."""


class ClosedError(UsageError):
    """A communicator, or something that it made, was used after it was closed."""


class RemoteError(Error):
    """Another rank died, aborted or failed."""


class RankTimeoutError(Error):
    """A rank stayed away for `CCL_TIMEOUT_MS`."""


_BY_RESULT: dict[int, type[Error]] = {4: ArgumentError, 5: UsageError, 6: RemoteError, 8: RankTimeoutError}


def from_result(result: int, message: bytes) -> Error:
    """The exception for an `ncclResult_t`."""
    kind = _BY_RESULT.get(result, Error)
    if kind is ArgumentError and b"the communicator is stopped" in message:  # Only a kernel could find it out.
        kind = UsageError
    return kind(message.decode(errors="replace"))


def result_of(error: Exception) -> int:
    """The `ncclResult_t` by which other ranks learn of an exception."""
    return 4 if isinstance(error, TypeError | ValueError) else 2
