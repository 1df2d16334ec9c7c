"""The exceptions that carry the library's messages."""


class Error(RuntimeError):
    """A call into ccl failed. The message is that of `ncclGetLastError`."""


class ArgumentError(Error, ValueError):
    """An argument was refused, on this rank or another. The communicator stays usable."""


class UsageError(Error):
    """The calls do not fit together: they differ between ranks, or come at the wrong time."""


class ClosedError(UsageError):
    """A communicator, or something that it made, was used after it was closed."""


class RemoteError(Error):
    """Another rank died, aborted or failed."""


class RankTimeoutError(Error):
    """A rank stayed away for `CCL_TIMEOUT_MS`."""


_BY_RESULT: dict[int, type[Error]] = {4: ArgumentError, 5: UsageError, 6: RemoteError, 8: RankTimeoutError}


def from_result(result: int, message: bytes) -> Error:
    """The exception for an `ncclResult_t`."""
    return _BY_RESULT.get(result, Error)(message.decode(errors="replace"))
