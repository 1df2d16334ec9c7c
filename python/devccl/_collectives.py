"""A communicator's data calls, as users spell them."""

import abc
from typing import Any, Generic, Literal

from ._resources import Array

Op = Literal["sum", "prod", "max", "min", "avg"]


def _in_place(input: Any, output: Any) -> tuple[Any, Any]:
    return (None, input) if output is None or output is input else (input, output)


class Collectives(abc.ABC, Generic[Array]):
    """Every rank makes the same calls in the same order, on contiguous arrays of the communicator's device.

    A refused call enqueues nothing, so it may be made again. Where a call has a block for each rank, only the number of
    elements counts, not the shape.
    """

    rank: int

    @abc.abstractmethod
    def _issue(self, name: str, *arguments: Any) -> None: ...

    def _issue_eagerly(self, name: str, *arguments: Any) -> None:
        """For a call that a compiler must not take into a graph."""
        self._issue(name, *arguments)

    def barrier(self) -> None:
        """Later work on each rank's stream sees what earlier work on all ranks' streams wrote, in windows too."""
        self._issue_eagerly("barrier")

    def all_reduce(self, input: Array, output: Array | None = None, *, op: Op = "sum") -> None:
        """Every rank gets the reduction, with the same bits, in `output` or else in `input`."""
        self._issue("all_reduce", *_in_place(input, output), op)

    def reduce(self, input: Array, output: Array | None = None, *, root: int, op: Op = "sum") -> None:
        """The same for `root` alone. Other ranks' arrays stay as they are."""
        self._issue("reduce", *(_in_place(input, output) if root == self.rank else (input, None)), root, op)

    def reduce_scatter(self, input: Array, output: Array, *, op: Op = "sum") -> None:
        """`input` has a block for each rank, and rank r gets the reduction of all ranks' block r."""
        self._issue("reduce_scatter", input, output, op)

    def broadcast(self, array: Array, *, root: int) -> None:
        """Every rank's `array` becomes the root's."""
        self._issue("broadcast", array, root)

    def all_gather(self, input: Array, output: Array) -> None:
        """Rank r's `input` becomes block r of every `output`."""
        self._issue("all_gather", input, output)

    def gather(self, input: Array, output: Array | None = None, *, root: int) -> None:
        """The same for the root's `output` alone."""
        self._issue("gather", input, output, root)

    def scatter(self, input: Array | None, output: Array, *, root: int) -> None:
        """Block r of the root's `input` becomes rank r's `output`."""
        self._issue("scatter", input, output, root)

    def all_to_all(self, input: Array, output: Array) -> None:
        """Block j of rank i's `input` becomes block i of rank j's `output`."""
        self._issue("all_to_all", input, output)

    def send(self, array: Array, peer: int) -> None:
        """Matches the peer's next `recv` from this rank, and may wait for it. Put calls that cross in a `group`."""
        self._issue("send", array, peer)

    def recv(self, array: Array, peer: int) -> None:
        """Matches the peer's next `send` to this rank."""
        self._issue("recv", array, peer)

    def all_reduce_rms_norm(
        self,
        input: Array,
        residual: Array,
        weight: Array,
        *,
        eps: float = 1e-6,
        output: Array | None = None,
        residual_out: Array | None = None,
        scale: Array | None = None,
        row_scales: Array | None = None,
    ) -> None:
        """`residual_out` = `residual` + the sum of all ranks' `input`, and `output` = RMSNorm of that, times `weight`.

        The norm is along the last axis. The two results default to `residual` and `input`, in place. For an `output` of
        float8_e4m3fn, or uint8, pass float32 scales: `scale`, with one element, is read; or `row_scales` is written.
        `residual`, `weight`, `eps` and `scale` must have the same values on all ranks.
        """
        arrays = (*_in_place(input, output), *_in_place(residual, residual_out), weight)
        self._issue("all_reduce_rms_norm", *arrays, eps, scale, row_scales)
