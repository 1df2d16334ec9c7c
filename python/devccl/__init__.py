"""ccl from Python: communicators, symmetric arrays, collectives, and handles for kernels of your own.

`devccl.Communicator` serves NumPy and DLPack, and `devccl.torch.Communicator` serves PyTorch.
"""

from . import build
from ._communicator import unique_id
from ._dlpack import Communicator
from ._group import group
from ._native import BACKEND
from ._native import VERSION as __version__
from ._resources import DevComm, Moe, Window
from .errors import ArgumentError, ClosedError, Error, RankTimeoutError, RemoteError, UsageError

__all__ = [
    "BACKEND",
    "ArgumentError",
    "ClosedError",
    "Communicator",
    "DevComm",
    "Error",
    "Moe",
    "RankTimeoutError",
    "RemoteError",
    "UsageError",
    "Window",
    "__version__",
    "build",
    "group",
    "unique_id",
]
