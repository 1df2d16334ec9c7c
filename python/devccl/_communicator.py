"""A communicator's life, whichever kind of array it serves."""

import abc
import atexit
import contextlib
import itertools
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from . import _native
from ._calls import CALLS
from ._collectives import Collectives
from ._group import refuse_in_group, state
from ._operands import Operand, dtype_named, integer
from ._resources import Array, DevComm, Moe, Resource, Window
from .errors import ArgumentError, ClosedError, Error, UsageError, result_of

C = TypeVar("C", bound="BaseCommunicator[Any]")

# The open communicators, by key. None ends through the garbage collector, whose time differs between ranks.
OPEN: dict[int, "BaseCommunicator[Any]"] = {}
_INHERITED: list[object] = []  # Those that were open in the parent, if this process is a fork.
_keys = itertools.count()


def unique_id() -> bytes:
    """Opens a meeting point in this process, for one communicator. Send the result to its ranks, and no further."""
    return _native.unique_id()


@contextlib.contextmanager
def _telling_peers(fail: Callable[[int, bytes], None]) -> Iterator[None]:
    """Goes around a collective call's preparations. If they raise, `fail` takes the call's place."""
    try:
        yield
    except Exception as error:
        with contextlib.suppress(Error):
            fail(result_of(error), str(error).encode(errors="replace"))
        raise


class BaseCommunicator(Collectives[Array]):
    """One rank of a job. A collective call succeeds on all ranks or raises on all.

    As a context manager it is closed at the end, or aborted by an exception, so that the other ranks do not wait.
    """

    rank: int
    size: int
    lsa_rank: int
    lsa_size: int
    device: int

    def __init__(self, unique_id: bytes, rank: int, size: int, *, device: int | None = None) -> None:
        """Collective. Joins as `rank` of `size`, on `device` or else the current one."""
        refuse_in_group("make a communicator")
        if _INHERITED:
            raise UsageError("this process is a fork of one with an open communicator; start it with 'spawn' instead")
        if not isinstance(unique_id, bytes | bytearray):
            raise TypeError(f"`unique_id` must be the bytes from devccl.unique_id(), not {type(unique_id).__name__}")
        place = bytes(unique_id), integer("rank", rank), integer("size", size)
        with _telling_peers(lambda result, reason: _native.fail_init(*place, result, reason)):
            device = self._current_device() if device is None else integer("device", device)
            _native.check_device(device)
        self._adopt(_native.init_rank(*place, device))

    @classmethod
    def from_mpi(cls: type[C], comm: Any, *, device: int | None = None) -> C:
        """Collective over `comm`, a communicator of mpi4py."""
        return cls._meet(comm.Get_rank(), comm.Get_size(), comm.bcast, device)

    @classmethod
    def _meet(cls: type[C], rank: int, size: int, from_first: Callable[[Any], Any], device: int | None) -> C:
        try:
            offer: bytes | Error | None = unique_id() if rank == 0 else None
        except Error as error:
            offer = error
        if isinstance(token := from_first(offer), Error):
            raise token
        return cls(token, rank, size, device=device)

    def _adopt(self, handle: int) -> None:
        self._handle, self._key = handle, next(_keys)
        self._resources: dict[int, Resource] = {}
        self.rank, self.size, self.lsa_rank, self.lsa_size, self.device = _native.describe(handle)
        OPEN[self._key] = self
        self._own_stream = _native.Stream(self.device)

    def split(self: C, color: int | None, key: int = 0) -> C | None:
        """Collective. One communicator for each `color`, ordered by `key` and then by rank. None gives None."""
        with self._setting_up():
            choice = -1 if color is None else integer("color", color, 0), integer("key", key)
        if not (handle := _native.split(self.handle, *choice)):
            return None
        part = type(self).__new__(type(self))
        part._adopt(handle)
        return part

    def symmetric(self, shape: int | Sequence[int], dtype: Any) -> Window[Array]:
        """Collective. A window over a new array on each rank, which is not cleared."""
        with self._setting_up():
            axes = tuple(integer("shape", n, 1, 2**48) for n in (shape if isinstance(shape, Sequence) else [shape]))
            element = dtype_named(dtype)
            if (size := math.prod(axes) * element.size) > 2**56:
                raise ArgumentError(f"`shape` is {axes}, and no device holds that many elements")
            memory = _native.Memory.allocate(self.device, size)
            array = self._view(operand := Operand("array", memory.address, axes, element, memory))
        return self._window(array, operand)

    def register(self, array: Array) -> Window[Array]:
        """Collective. A window over an array that each rank has already, in device memory. Its contents are kept.

        If the memory is not from ccl, keep the window open until the other ranks have finished with it.
        """
        with self._setting_up():
            operand = self._operand("array", array, True)
        return self._window(array, operand)

    def _window(self, array: Array, operand: Operand) -> Window[Array]:
        handle = _native.register_window(self.handle, operand.address, operand.elements * operand.dtype.size)
        return Window(self, handle, array, operand, self._view)

    def dev_comm(
        self,
        *,
        lsa_barriers: int = 0,
        barriers: int = 0,
        gin_barriers: int = 0,
        gin_signals: int = 0,
        gin_counters: int = 0,
        workspace_blocks: int = 0,
        row_floats: int = 0,
    ) -> DevComm:
        """Collective. The first five are the counts in `ncclDevCommRequirements`, usually one for each block.

        `workspace_blocks` adds a workspace for `ccl::dda`, and `row_floats` gives that room for `all_reduce_rows`.
        """
        wanted = {
            "lsa_barriers": lsa_barriers,
            "barriers": barriers,
            "gin_barriers": gin_barriers,
            "gin_signals": gin_signals,
            "gin_counters": gin_counters,
            "workspace_blocks": workspace_blocks,
            "row_floats": row_floats,
        }
        with self._setting_up():
            counts = [integer(name, count, 0) for name, count in wanted.items()]
            if row_floats and not workspace_blocks:
                raise ArgumentError("`row_floats` needs `workspace_blocks`")
        return DevComm(self, _native.DevComm(self.handle, *counts))

    def moe(
        self,
        *,
        experts: int,
        top_k: int,
        hidden: int,
        max_tokens: int,
        dtype: Any,
        capacity: int = 0,
        fp8: bool = False,
    ) -> Moe[Array]:
        """Collective. `experts` are dealt out in equal runs. Each has room for `capacity` rows; 0 is room for all."""
        wanted = {"experts": experts, "top_k": top_k, "hidden": hidden, "max_tokens": max_tokens, "capacity": capacity}
        with self._setting_up():
            config, element = [integer(name, value) for name, value in wanted.items()], dtype_named(dtype)
        native = _native.Moe(self.handle, *config, element.nccl, bool(fp8))
        return Moe(self, native, experts, top_k, hidden, max_tokens, element, bool(fp8))

    def _setting_up(self) -> contextlib.AbstractContextManager[None]:
        refuse_in_group("make a set-up call")
        return _telling_peers(lambda result, reason: _native.fail_setup(self.handle, result, reason))

    @property
    def handle(self) -> int:
        """The `ncclComm_t`, for C code of your own. It stays this object's."""
        if self._key not in OPEN:
            raise ClosedError("the communicator is closed")
        return self._handle

    @property
    def stream(self) -> int:
        """The `hipStream_t` that calls go to now. Launch your own kernels on it."""
        return self._own_stream.handle

    def check(self) -> None:
        """Raises the error that has stopped the communicator, if any. It never waits."""
        _native.raise_async_error(self.handle)

    def synchronize(self) -> None:
        """Waits for `stream`, and then checks. An interrupt, such as Ctrl-C, aborts the communicator."""
        refuse_in_group("wait")
        try:
            _native.wait(self.device, self.stream)
        except Error:
            raise
        except BaseException:
            self.abort()
            _native.wait(self.device, self.stream)  # The kernels must not outlive their arrays.
            raise
        self.check()

    def _issue(self, name: str, *arguments: Any) -> None:
        CALLS[name](self, *arguments)
        if state.pending is None:
            self._finish()
        else:
            state.pending.setdefault(self._finish, []).append(arguments)

    def _layer(self, key: int) -> Resource:
        if key not in self._resources:
            raise ClosedError("the Moe, or its communicator, is closed")
        return self._resources[key]

    @property
    def closed(self) -> bool:
        return self._key not in OPEN

    def close(self) -> None:
        """Local. Waits for the calls that were issued, and frees all that the communicator made. Peers go on."""
        refuse_in_group("close a communicator")
        self._end(_native.destroy)

    def abort(self) -> None:
        """Local, from any thread. Ends the waits of all ranks with an error, and closes this one."""
        self._end(_native.abort)

    def _end(self, end: Callable[[int], None]) -> None:
        if OPEN.pop(self._key, None) is not None:
            try:
                end(self._handle)
            finally:
                self._resources.clear()

    def __enter__(self: C) -> C:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
        else:
            self.abort()

    def __reduce__(self) -> Any:
        raise TypeError("a communicator cannot be copied or pickled; send a unique id, and make one from that")

    def __repr__(self) -> str:
        closed = ", closed" if self.closed else ""
        return (
            f"<{type(self).__name__}: rank {self.rank} of {self.size}, {_native.BACKEND} device {self.device}{closed}>"
        )

    def _current_device(self) -> int:
        return _native.current_device()

    def _finish(self) -> None:
        """Comes after a call has been enqueued."""
        self.synchronize()

    @abc.abstractmethod
    def _operand(self, name: str, array: Any, written: bool = False) -> Operand: ...

    @abc.abstractmethod
    def _view(self, operand: Operand) -> Array: ...


@atexit.register
def _end_all() -> None:
    """A process that ended with a communicator open would stop it on all ranks, though their work may be sound."""
    is_orderly = not hasattr(sys, "last_value") and _native.threads_in_calls() == 0
    for comm in list(OPEN.values()):
        comm._end(_native.end_at_exit if is_orderly else _native.abort)


def _disown_all() -> None:
    _INHERITED.extend(OPEN.values())
    OPEN.clear()


os.register_at_fork(after_in_child=_disown_all)
