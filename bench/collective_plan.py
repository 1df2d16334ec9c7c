"""Which runs of bench/collectives the speed targets need."""

from dataclasses import dataclass, replace

from collective_runs import KIB, MIB
from programs import NCCL_SETTINGS

COLLECTIVES = ("all_reduce", "reduce_scatter", "all_gather", "alltoall")
TYPES = ("float", "bfloat16")
BUFFERS = ("windows", "plain")
SIZES = (KIB, 32 * KIB, 256 * KIB, 4 * MIB, 64 * MIB)
# Thresholds tend to be powers of two, so a size a little above each shows the step to the next algorithm.
SWEEP = (8, 32, 128, 512, *(size << power for power in range(20) for size in (KIB, KIB * 5 // 4)))
SMALL_BYTES = 256 * KIB
MAIN_RANKS = (2, 8)
BLOCKS_OF_ALL_RANKS = 128
TUNINGS = ("ll", "ctas128", "ctas64", "ctas32")


@dataclass(frozen=True)
class Run:
    """One process. `side` is ccl, sweep (also ccl), default, or one of TUNINGS."""

    side: str
    ranks: int
    collectives: tuple[str, ...]
    types: tuple[str, ...]
    buffers: tuple[str, ...]
    sizes: tuple[int, ...]

    @property
    def is_nccl(self) -> bool:
        return self.side not in ("ccl", "sweep")

    @property
    def cells(self) -> int:
        return len(self.collectives) * len(self.types) * len(self.buffers) * len(self.sizes)

    @property
    def flags(self) -> list[str]:
        lists = {"collective": self.collectives, "datatype": self.types, "local_register": self.buffers}
        flags = [f"--{name}={','.join(words)}" for name, words in lists.items()]
        return [f"--ngpus={self.ranks}", *flags, f"--sizes={','.join(map(str, self.sizes))}"]

    @property
    def settings(self) -> dict[str, str]:
        if not self.is_nccl:
            return {}
        settings = NCCL_SETTINGS | {"NCCL_MAX_CTAS": str(BLOCKS_OF_ALL_RANKS // self.ranks), "NCCL_DEBUG": "WARN"}
        if self.side == "default":
            return settings
        settings["NCCL_GRAPH_MIXING_SUPPORT"] = "0"
        if self.side == "ll":
            return settings | {"NCCL_SYM_KERNEL": "AllReduce_AGxLL_R", "NCCL_SYM_CTAS": "8"}
        blocks = max(int(self.side.removeprefix("ctas")) // self.ranks, 1)
        return settings | {"NCCL_CGA_CLUSTER_SIZE": "0", "NCCL_SYM_CTAS": str(blocks)}


def tunings_for(collective: str) -> tuple[str, ...]:
    """The first names a kernel of all-reduce. All-to-all has no symmetric kernel, so the other three are one to it."""
    return {"all_reduce": TUNINGS, "alltoall": TUNINGS[1:2]}.get(collective, TUNINGS[1:])


def sizes_for(tuning: str) -> tuple[int, ...]:
    """With its 8 blocks, the first would only spend time on large sizes."""
    return tuple(size for size in SIZES if tuning != "ll" or size <= SMALL_BYTES)


def plan(wanted: Run, rank_counts: list[int]) -> list[Run]:
    runs = [replace(wanted, side=side, ranks=ranks) for side in ("ccl", "default") for ranks in rank_counts]
    for side in TUNINGS:
        collectives = tuple(each for each in wanted.collectives if side in tunings_for(each))
        windows = tuple(each for each in wanted.buffers if each == "windows")
        runs += [Run(side, ranks, collectives, wanted.types, windows, sizes_for(side)) for ranks in rank_counts]
    swept = [ranks for ranks in rank_counts if ranks in MAIN_RANKS] or rank_counts
    runs += [replace(wanted, side="sweep", ranks=ranks, types=wanted.types[:1], sizes=SWEEP) for ranks in swept]
    return [run for run in runs if run.cells]
