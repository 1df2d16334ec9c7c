"""Groups of data calls."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from . import _native
from .errors import Error, UsageError


class _State(threading.local):
    # While this thread has a group open: for each communicator's way to finish a call, what its calls were given.
    pending: dict[Callable[[], None], list[object]] | None = None


state = _State()
# An entry for each thread with an open group. torch.compile can follow this, and not a thread's own state.
open_groups: list[None] = []


def refuse_in_group(what: str) -> None:
    if state.pending is not None:
        raise UsageError(f"cannot {what} inside a group, which holds only data calls")


@contextlib.contextmanager
def group() -> Iterator[None]:
    """Records this thread's data calls, and starts them together at the end: for sends and receives that cross.

    If the block raises, the calls that it had recorded still start, unless the library has refused one of them.
    """
    if state.pending is not None:
        yield
        return
    pending = state.pending = {}
    open_groups.append(None)
    _native.group_start()
    try:
        yield
    except BaseException:
        with contextlib.suppress(Error):
            _end(pending)
        raise
    _end(pending)


def _end(pending: dict[Callable[[], None], list[object]]) -> None:
    state.pending = None
    open_groups.pop()
    with contextlib.ExitStack() as finishes:  # Each runs, whatever fails: until then, kernels may use the arrays.
        for finish in pending:
            finishes.callback(finish)
        _native.group_end()
