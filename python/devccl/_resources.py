"""What a communicator makes: windows, devComms and MoE layers. Each lives until it or its communicator is closed."""

import abc
import itertools
from collections.abc import Callable
from typing import Any, Generic, Literal, Protocol, TypeVar

from . import _native
from ._group import refuse_in_group
from ._operands import Dtype, Operand, integer
from .errors import ArgumentError, ClosedError

Array = TypeVar("Array")
R = TypeVar("R", bound="Resource")
Halves = Literal["send", "receive", "both"]
MOE_GROUP = 128


class Owner(Protocol):
    """What a resource needs of its communicator."""

    rank: int
    size: int
    _resources: dict[int, "Resource"]

    @property
    def handle(self) -> int: ...
    def _issue(self, name: str, *arguments: Any) -> None: ...


class Resource(abc.ABC):
    _keys = itertools.count()

    def __init__(self, comm: Owner) -> None:
        self._comm, self._key = comm, next(self._keys)
        comm._resources[self._key] = self

    @property
    def closed(self) -> bool:
        return self._key not in self._comm._resources

    def close(self) -> None:
        """Local. Kernels of your own that use it must have ended. To close it again does nothing."""
        if not self.closed:
            refuse_in_group(f"close a {type(self).__name__}")
            self._destroy()
            del self._comm._resources[self._key]

    @abc.abstractmethod
    def _destroy(self) -> None: ...

    def _open(self, value: int) -> int:
        if self.closed:
            raise ClosedError(f"the {type(self).__name__}, or its communicator, is closed")
        return value

    def __enter__(self: R) -> R:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:  # Otherwise it is left to the communicator, since a close may wait for an absent rank.
            self.close()


class Window(Resource, Generic[Array]):
    """An array on each rank, which the ranks of an LSA team reach directly. Large collectives on it are the quickest.

    Memory from ccl lives as long as any array that views it, also after the window or the communicator is closed.
    """

    local: Array
    """This rank's array."""

    def __init__(
        self, comm: Owner, handle: int, local: Array, operand: Operand, view: Callable[[Operand], Array]
    ) -> None:
        super().__init__(comm)
        self._handle, self.local, self._operand, self._view = handle, local, operand, view
        self._memory: dict[int, _native.Memory] = {}

    @property
    def handle(self) -> int:
        """The `ncclWindow_t`, for a kernel of your own."""
        return self._open(self._handle)

    def peer(self, rank: int) -> Array:
        """That rank's array, with no copy, in the shape of this rank's. Order your accesses with `barrier`."""
        if integer("rank", rank, 0, self._comm.size - 1) == self._comm.rank:
            return self.local
        last = self._operand.elements * self._operand.dtype.size - 1
        end = _native.peer_address(self.handle, last, rank)
        if not end:
            raise ArgumentError(f"rank {rank} is outside rank {self._comm.rank}'s LSA team, so only GIN reaches it")
        if rank not in self._memory:
            self._memory[rank] = _native.Memory.retain(end)
        return self._view(self._operand._replace(address=end - last, keeper=self._memory[rank]))

    def _destroy(self) -> None:
        _native.deregister_window(self._comm.handle, self._handle)


class DevComm(Resource):
    """Barriers and buffers for kernels of your own. It gives the addresses of structs that a kernel takes by value."""

    def __init__(self, comm: Owner, native: _native.DevComm) -> None:
        super().__init__(comm)
        self._native = native

    @property
    def address(self) -> int:
        """Of the `ncclDevComm`."""
        return self._open(self._native.address)

    @property
    def workspace(self) -> int:
        """Of the `cclWorkspaceHandle`, over all ranks."""
        if not self._native.workspace:
            raise ArgumentError("the DevComm was made without `workspace_blocks`")
        return self._open(self._native.workspace)

    def _destroy(self) -> None:
        _native.destroy_dev_comm(self._comm.handle, self._native.address)


class Moe(Resource, Generic[Array]):
    """A mixture-of-experts layer over all ranks.

    To compute between the `halves` of a call, make it with "send" and later with "receive". Each half ignores the
    other's arrays.
    """

    def __init__(
        self,
        comm: Owner,
        native: _native.Moe,
        experts: int,
        top_k: int,
        hidden: int,
        max_tokens: int,
        dtype: Dtype,
        fp8: bool,
    ) -> None:
        super().__init__(comm)
        self._native, self._dtype = native, dtype
        self.top_k, self.hidden, self.max_tokens, self.fp8 = top_k, hidden, max_tokens, fp8
        self.local_experts = experts // comm.size
        self.rows_shape = (self.local_experts, native.capacity, hidden)
        self.scales_shape = (self.local_experts, native.capacity, -(-hidden // MOE_GROUP))

    @property
    def address(self) -> int:
        """Of the `cclMoe_t`, for a kernel of your own."""
        return self._open(self._native.address)

    def dispatch(
        self,
        tokens: Array | None = None,
        expert_ids: Array | None = None,
        rows: Array | None = None,
        counts: Array | None = None,
        scales: Array | None = None,
        *,
        halves: Halves = "both",
    ) -> None:
        """Sends `tokens` (count, hidden) to the experts in `expert_ids` (count, top_k), where -1 masks a slot.

        Receives this rank's experts' `rows`, in `rows_shape`, and how many each has in `counts`. Ids and counts are
        int32. With `fp8`, rows are float8_e4m3fn or uint8, and come with float32 `scales` in `scales_shape`.
        """
        self._comm._issue("moe_dispatch", self._key, tokens, expert_ids, rows, counts, scales, halves)

    def combine(
        self,
        outputs: Array | None = None,
        weights: Array | None = None,
        result: Array | None = None,
        *,
        halves: Halves = "both",
    ) -> None:
        """Sends back `outputs`, in `rows_shape`, for the latest dispatch.

        Receives in `result` (count, hidden) each token's rows, summed with its float32 `weights` (count, top_k).
        """
        self._comm._issue("moe_combine", self._key, outputs, weights, result, halves)

    def _destroy(self) -> None:
        _native.destroy_moe(self._native.address)
