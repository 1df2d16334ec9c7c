"""The data calls: each checks its arrays against each other, and enqueues. An output of None means in place."""

import numbers
from collections.abc import Callable
from typing import Any, Protocol

from . import _native
from ._operands import DTYPES, FP8, Operand, choose, integer
from .errors import ArgumentError

OPS = {"sum": 0, "prod": 1, "max": 2, "min": 3, "avg": 4}
SEND, RECEIVE = 1, 2
HALVES = {"send": SEND, "receive": RECEIVE, "both": SEND | RECEIVE}
FLOAT32, INT32 = DTYPES["float32"], DTYPES["int32"]
FUSED = DTYPES["float16"], DTYPES["bfloat16"], FLOAT32


class Site(Protocol):
    """What a call needs of its communicator."""

    rank: int
    size: int

    @property
    def handle(self) -> int: ...
    @property
    def stream(self) -> int: ...
    def _operand(self, name: str, array: Any, written: bool = False) -> Operand: ...
    def _layer(self, key: int) -> Any: ...


CALLS: dict[str, Callable[..., None]] = {}
# For each call, its arguments after the first in PyTorch's notation, where a `!` marks an array that is written.
SCHEMAS: dict[str, str] = {}


def call(schema: str) -> Callable[[Callable[..., None]], None]:
    def add(function: Callable[..., None]) -> None:
        CALLS[function.__name__], SCHEMAS[function.__name__] = function, schema

    return add


def barrier(site: Site) -> None:
    _native.all_reduce(0, 0, 0, INT32.nccl, OPS["sum"], site.handle, site.stream)


CALLS["barrier"] = barrier


def source_and_target(site: Site, input: Any, output: Any) -> tuple[Operand, Operand]:
    if input is None:
        both = site._operand("input", output, True)
        return both, both
    to, source = site._operand("output", output, True), site._operand("input", input)
    return source, to.holding(1, source)


@call("Tensor? input, Tensor(a!) output, str op")
def all_reduce(site: Site, input: Any, output: Any, op: str) -> None:
    source, to = source_and_target(site, input, output)
    _native.all_reduce(
        source.address, to.address, to.elements, to.dtype.nccl, choose("op", op, OPS), site.handle, site.stream
    )


@call("Tensor? input, Tensor(a!)? output, int root, str op")
def reduce(site: Site, input: Any, output: Any, root: int, op: str) -> None:
    if output is None:
        source = to = site._operand("input", input)
    else:
        source, to = source_and_target(site, input, output)
    how = to.dtype.nccl, choose("op", op, OPS), integer("root", root)
    _native.reduce(source.address, to.address, to.elements, *how, site.handle, site.stream)


@call("Tensor input, Tensor(a!) output, str op")
def reduce_scatter(site: Site, input: Any, output: Any, op: str) -> None:
    to = site._operand("output", output, True)
    source = site._operand("input", input).holding(site.size, to)
    _native.reduce_scatter(
        source.address, to.address, to.elements, to.dtype.nccl, choose("op", op, OPS), site.handle, site.stream
    )


@call("Tensor(a!) array, int root")
def broadcast(site: Site, array: Any, root: int) -> None:
    to = site._operand("array", array, root != site.rank)
    _native.broadcast(to.address, to.elements, to.dtype.nccl, integer("root", root), site.handle, site.stream)


@call("Tensor input, Tensor(a!) output")
def all_gather(site: Site, input: Any, output: Any) -> None:
    source = site._operand("input", input)
    to = site._operand("output", output, True).holding(site.size, source)
    _native.all_gather(source.address, to.address, source.elements, to.dtype.nccl, site.handle, site.stream)


@call("Tensor input, Tensor(a!)? output, int root")
def gather(site: Site, input: Any, output: Any, root: int) -> None:
    source = site._operand("input", input)
    to = site._operand("output", output, True).holding(site.size, source).address if root == site.rank else 0
    how = source.elements, source.dtype.nccl, integer("root", root)
    _native.gather(source.address, to, *how, site.handle, site.stream)


@call("Tensor? input, Tensor(a!) output, int root")
def scatter(site: Site, input: Any, output: Any, root: int) -> None:
    to = site._operand("output", output, True)
    source = site._operand("input", input).holding(site.size, to).address if root == site.rank else 0
    _native.scatter(source, to.address, to.elements, to.dtype.nccl, integer("root", root), site.handle, site.stream)


@call("Tensor input, Tensor(a!) output")
def all_to_all(site: Site, input: Any, output: Any) -> None:
    source = site._operand("input", input)
    to = site._operand("output", output, True).holding(1, source)
    block, rest = divmod(to.elements, site.size)
    if rest:
        raise ArgumentError(f"`input` has shape {tuple(source.shape)}, which does not divide among {site.size} ranks")
    if abs(source.address - to.address) < to.elements * to.dtype.size:
        raise ArgumentError("`input` and `output` overlap, and an all-to-all does not work in place")
    _native.all_to_all(source.address, to.address, block, to.dtype.nccl, site.handle, site.stream)


@call("Tensor array, int peer")
def send(site: Site, array: Any, peer: int) -> None:
    source = site._operand("array", array)
    _native.send(source.address, source.elements, source.dtype.nccl, integer("peer", peer), site.handle, site.stream)


@call("Tensor(a!) array, int peer")
def recv(site: Site, array: Any, peer: int) -> None:
    to = site._operand("array", array, True)
    _native.recv(to.address, to.elements, to.dtype.nccl, integer("peer", peer), site.handle, site.stream)


@call(
    "Tensor? input, Tensor(a!) output, Tensor? residual, Tensor(b!) residual_out, Tensor weight, float eps, "
    "Tensor? scale, Tensor(c!)? row_scales"
)
def all_reduce_rms_norm(
    site: Site,
    input: Any,
    output: Any,
    residual: Any,
    residual_out: Any,
    weight: Any,
    eps: float,
    scale: Any,
    row_scales: Any,
) -> None:
    if not isinstance(eps, numbers.Real):
        raise TypeError(f"`eps` must be a number, not {type(eps).__name__}")
    to = site._operand("input" if input is None else "output", output, True)
    source = to if input is None else site._operand("input", input)
    if not source.shape:
        raise ArgumentError("`input` has shape (), but needs an axis to normalize along")
    *batch, hidden = source.of(*FUSED).shape
    sums = site._operand("residual" if residual is None else "residual_out", residual_out, True)
    addend = sums if residual is None else site._operand("residual", residual)
    arrays = (
        source.address,
        addend.of(source.dtype).shaped(*source.shape).address,
        site._operand("weight", weight).of(source.dtype).shaped(hidden).address,
        sums.of(source.dtype).shaped(*source.shape).address,
        to.shaped(*source.shape).address,
    )
    rest = (source.elements // max(hidden, 1), hidden, float(eps), source.dtype.nccl, site.handle, site.stream)
    if scale is None and row_scales is None:
        if to.dtype in FP8 and input is not None:
            raise TypeError(f"`output` has dtype {to.dtype.name}, which needs `scale` or `row_scales`")
        to.of(source.dtype)
        _native.all_reduce_rms_norm(*arrays, *rest)
        return
    if scale is not None and row_scales is not None:
        raise ArgumentError("`scale` and `row_scales` exclude each other")
    if input is None:
        raise ArgumentError("`scale` and `row_scales` need an `output` of fp8")
    to.of(*FP8)
    if scale is None:
        scales = site._operand("row_scales", row_scales, True).shaped(*batch)
    elif (scales := site._operand("scale", scale)).elements != 1:
        scales.shaped(1)
    _native.all_reduce_rms_norm_fp8(*arrays, scales.of(FLOAT32).address, int(scale is None), *rest)


def tokens_and_slots(layer: Any, tokens: Operand, slots: Operand) -> int:
    count = tokens.shape[0] if tokens.shape else 0
    tokens.of(layer._dtype).shaped(count, layer.hidden)
    slots.shaped(count, layer.top_k)
    return integer(f"len({tokens.name})", count, 0, layer.max_tokens)


@call(
    "int layer, Tensor? tokens, Tensor? expert_ids, Tensor(a!)? rows, Tensor(b!)? counts, Tensor(c!)? scales, "
    "str halves"
)
def moe_dispatch(
    site: Site, key: int, tokens: Any, expert_ids: Any, rows: Any, counts: Any, scales: Any, halves: str
) -> None:
    layer, chosen = site._layer(key), choose("halves", halves, HALVES)
    sent, received = [0, 0, 0], [0, 0, 0]
    if chosen & SEND:
        source, ids = site._operand("tokens", tokens), site._operand("expert_ids", expert_ids).of(INT32)
        sent = [source.address, ids.address, tokens_and_slots(layer, source, ids)]
    if chosen & RECEIVE:
        to = site._operand("rows", rows, True).of(*(FP8 if layer.fp8 else [layer._dtype]))
        received[0] = to.shaped(*layer.rows_shape).address
        if layer.fp8:
            received[1] = site._operand("scales", scales, True).of(FLOAT32).shaped(*layer.scales_shape).address
        elif scales is not None:
            raise ArgumentError("`scales` is given, but the layer was made without `fp8`")
        received[2] = site._operand("counts", counts, True).of(INT32).shaped(layer.local_experts).address
    _native.moe_dispatch(layer.address, *sent, *received, chosen, site.stream)


@call("int layer, Tensor? outputs, Tensor? weights, Tensor(a!)? result, str halves")
def moe_combine(site: Site, key: int, outputs: Any, weights: Any, result: Any, halves: str) -> None:
    layer, chosen = site._layer(key), choose("halves", halves, HALVES)
    source, received = 0, [0, 0, 0]
    if chosen & SEND:
        source = site._operand("outputs", outputs).of(layer._dtype).shaped(*layer.rows_shape).address
    if chosen & RECEIVE:
        to, factors = site._operand("result", result, True), site._operand("weights", weights).of(FLOAT32)
        received = [factors.address, tokens_and_slots(layer, to, factors), to.address]
    _native.moe_combine(layer.address, source, *received, chosen, site.stream)
