"""What the library needs to know of an argument, and the checks that only Python can make."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .errors import ArgumentError

T = TypeVar("T")


class Dtype(NamedTuple):
    name: str
    nccl: int
    dlpack: tuple[int, int]

    @property
    def size(self) -> int:
        return self.dlpack[1] // 8


DTYPES = {
    dtype.name: dtype
    for dtype in (
        Dtype("int8", 0, (0, 8)),
        Dtype("uint8", 1, (1, 8)),
        Dtype("int32", 2, (0, 32)),
        Dtype("uint32", 3, (1, 32)),
        Dtype("int64", 4, (0, 64)),
        Dtype("uint64", 5, (1, 64)),
        Dtype("float16", 6, (2, 16)),
        Dtype("float32", 7, (2, 32)),
        Dtype("float64", 8, (2, 64)),
        Dtype("bfloat16", 9, (4, 16)),
        Dtype("float8_e4m3fn", 10, (10, 8)),
        Dtype("float8_e5m2", 11, (12, 8)),
    )
}
FP8 = (DTYPES["float8_e4m3fn"], DTYPES["uint8"])  # NumPy has no fp8.


def unknown_dtype(name: str, dtype: object) -> TypeError:
    return TypeError(f"`{name}` has dtype {dtype}, but ccl takes only {', '.join(DTYPES)}")


def not_contiguous(name: str) -> ArgumentError:
    return ArgumentError(f"`{name}` is not contiguous: its strides leave gaps, or are not in row-major order")


def dtype_named(dtype: Any) -> Dtype:
    """From a name, or a dtype of NumPy or PyTorch."""
    name = str(np.dtype(dtype) if isinstance(dtype, type) else dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise TypeError(f"`dtype` is {name}, but must be one of {', '.join(DTYPES)}")
    return DTYPES[name]


def choose(name: str, value: str, choices: Mapping[str, T]) -> T:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"`{name}` is {value!r}, but must be one of {', '.join(map(repr, choices))}")
    return choices[value]


def integer(name: str, value: Any, least: int = -(2**31), most: int = 2**31 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"`{name}` must be an integer, not {type(value).__name__}") from None
    if not least <= number <= most:
        raise ArgumentError(f"`{name}` is {number}, but must be from {least} to {most}")
    return number


class Operand(NamedTuple):
    """A contiguous array on the communicator's device."""

    name: str
    address: int
    shape: Sequence[int]
    dtype: Dtype
    keeper: object

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def of(self, *dtypes: Dtype) -> "Operand":
        if self.dtype not in dtypes:
            wanted = " or ".join(dtype.name for dtype in dtypes)
            raise TypeError(f"`{self.name}` has dtype {self.dtype.name}, but must have {wanted}")
        return self

    def shaped(self, *shape: int) -> "Operand":
        if tuple(self.shape) != shape:
            raise ArgumentError(f"`{self.name}` has shape {tuple(self.shape)}, but must have {shape}")
        return self

    def holding(self, blocks: int, block: "Operand") -> "Operand":
        """The shape is free, as long as it holds `blocks` arrays like `block`."""
        if self.of(block.dtype).elements != blocks * block.elements:
            raise ArgumentError(
                f"`{self.name}` has shape {tuple(self.shape)}, but must hold {blocks * block.elements} elements: "
                f"{blocks} times those of `{block.name}`, with shape {tuple(block.shape)}"
            )
        return self
