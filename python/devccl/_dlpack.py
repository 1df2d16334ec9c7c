"""The communicator for NumPy, and for any other library that speaks DLPack."""

from typing import Any

import numpy as np

from . import _native
from ._communicator import BaseCommunicator
from ._operands import DTYPES, Operand, not_contiguous, unknown_dtype
from .errors import ArgumentError

ON_CPU = _native.BACKEND == "cpu"
_DEVICE_KINDS = {1: "cpu", 2: "cuda", 10: "hip"}
_OWN_KIND = next(kind for kind, name in _DEVICE_KINDS.items() if name == _native.BACKEND)
_BY_FORMAT = {dtype.dlpack: dtype for dtype in DTYPES.values()}


def place_of(device: int) -> tuple[int, int]:
    return _OWN_KIND, 0 if ON_CPU else device


def export(operand: Operand, device: int) -> Any:
    return _native.export_array(operand.address, operand.shape, operand.dtype.dlpack, place_of(device), operand.keeper)


def wrong_device(name: str, actual: object, device: int) -> ArgumentError:
    own = "the cpu" if ON_CPU else f"{_native.BACKEND} device {device}"
    return ArgumentError(f"`{name}` is on device {actual}, but the communicator is on {own}")


class Communicator(BaseCommunicator[Any]):
    """Takes any arrays that speak DLPack. Each call returns when it is complete, and raises if it has failed.

    Windows hold NumPy arrays on cpu. On a GPU they hold objects for your library's `from_dlpack`.
    """

    def _operand(self, name: str, array: Any, written: bool = False) -> Operand:
        if not hasattr(array, "__dlpack_device__"):
            raise TypeError(f"`{name}` must be an array that speaks DLPack, not {type(array).__name__}")
        kind, number = array.__dlpack_device__()
        if (kind, number) != place_of(self.device):
            raise wrong_device(name, f"{_DEVICE_KINDS.get(kind, f'of kind {kind}')}:{number}", self.device)

        def source() -> Any:  # On a GPU, this also makes the stream wait for the array's producer.
            return array if ON_CPU else array.__dlpack__(stream=self.stream)

        imported = (_native.import_writable if written else _native.import_readable)(source())
        if imported is None and written and _native.import_readable(source()):
            raise ArgumentError(f"`{name}` is read-only")
        if imported is None and isinstance(array, np.ndarray) and str(array.dtype) in DTYPES:
            raise not_contiguous(name)
        if imported is None or imported[3] not in _BY_FORMAT:
            raise unknown_dtype(name, getattr(array, "dtype", "unknown"))
        keeper, address, shape, format, is_contiguous = imported
        if not is_contiguous:
            raise not_contiguous(name)
        return Operand(name, address, shape, _BY_FORMAT[format], keeper)

    def _view(self, operand: Operand) -> Any:
        if ON_CPU and not hasattr(np, operand.dtype.name):
            raise TypeError(f"NumPy has no dtype {operand.dtype.name}; devccl.torch has")
        array = export(operand, self.device)
        return np.from_dlpack(array) if ON_CPU else array
