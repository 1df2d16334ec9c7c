"""A fused all-reduce, residual and RMSNorm on NumPy arrays, with ccl for cpu. The ranks are threads.

$ python rms_norm.py
4 ranks: every row has its norm
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import devccl

SIZE = 4


def run_rank(unique_id: bytes, rank: int) -> bool:
    with devccl.Communicator(unique_id, rank, SIZE) as comm:
        x = np.full((8, 256), rank, np.float32)
        residual, weight = np.full_like(x, 2), np.full(256, 3, np.float32)
        comm.all_reduce_rms_norm(x, residual, weight, eps=0)
        return bool((residual == 0 + 1 + 2 + 3 + 2).all() and (x == 3).all())


with ThreadPoolExecutor(SIZE) as pool:
    assert all(pool.map(run_rank, [devccl.unique_id()] * SIZE, range(SIZE)))
print(f"{SIZE} ranks: every row has its norm")
