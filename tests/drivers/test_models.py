"""Checks the Spin models in tests/models, and that the checker rejects each broken twin. See docs/models.md."""

import re
import shutil

import pytest
from toolchains import SOURCE, require

MODELS = SOURCE / "tests/models"
HANG = "invalid end state"

# Bounds under which every statement of the model runs.
FULL = [
    ("lsa_barrier", "RANKS=3 THREADS=1"),
    ("lsa_barrier", "RANKS=2 THREADS=2"),
    ("collective_slots", "RANKS=2 ALGORITHMS=7"),
    ("gin_queue", "PUTS=5"),
    ("gin_arrivals", "FAR=3"),
]

# Bounds that give up some algorithms for a third rank.
PARTIAL = [
    ("collective_slots", "RANKS=3 TWO_KINDS ALGORITHMS=3"),
    ("collective_slots", "RANKS=3 TWO_KINDS ALGORITHMS=4 ROUND_BITS=2"),
]

# For a model and its bounds: each switch, less its BROKEN_, and the claim that fails with it.
TWINS = {
    ("lsa_barrier", "RANKS=2 THREADS=2"): {
        "EQUAL_ROUNDS": HANG,
        "UNSIGNED_ROUNDS": "all_have_arrived",
        "RETRY_ARRIVES_AGAIN": "round_counts_barriers",
        "ONLY_FAILING_THREADS_REOPEN": "round_counts_barriers",
    },
    ("collective_slots", "RANKS=2 ALGORITHMS=7"): {
        "ONE_BIT_FLAG": "header_is_current",
        "ONE_BANK_OF_LINES": "line_is_free",
        "ROOT_RUNS_AHEAD": "line_is_free",
        "FORWARD_EARLY": "line_is_free",
        "NO_RESTAMP": "word_is_current",
        "RETRY_STARTS_AGAIN": "line_is_free",
        "ONE_BANK_OF_CHUNKS": "stage_is_free",
        "NO_FIRST_BARRIER": "stage_is_free",
        "NO_LAST_BARRIER": "output_is_whole",
    },
    ("gin_queue", "PUTS=5"): {
        "NO_WAIT_FOR_ROOM": "place_is_free",
        "LAP_IN_FIRST_WORD_ONLY": "letter_is_whole",
        "NO_WAIT_FOR_FATE": "fate_is_free",
        "NO_CREDITS": "message_is_in_turn",
        "TAKES_OLD_ACKNOWLEDGEMENTS": "acknowledgement_is_new",
        "DONE_BEFORE_COPY": "flush_frees_sources",
        "NO_REORDERING": "signal_follows_puts",
        "FENCE_ONLY_FLUSHES": "fence_delivers_puts",
    },
    ("gin_arrivals", "FAR=3"): {
        "ONE_COUNT": "all_have_arrived",
        "ONE_STEP": "arrival_is_counted",
    },
}


@pytest.fixture
def search(run, tmp_path):
    """search(model, switches, *options, optimize) builds the model's checker, and gives its report."""
    spin, gcc = require("spin"), require("gcc")
    shutil.copytree(MODELS, tmp_path, dirs_exist_ok=True)

    def build_and_run(model, switches, *options, optimize):
        run(spin, *(f"-D{switch}" for switch in switches.split()), "-a", f"{model}.pml", cwd=tmp_path, check=True)
        run(gcc, "-w", f"-O{optimize}", "-DSAFETY", "-DMEMLIM=1024", "pan.c", "-o", "pan", cwd=tmp_path, check=True)
        return run(tmp_path / "pan", *options, cwd=tmp_path, check=True).stdout

    return build_and_run


@pytest.mark.parametrize(("model", "bounds"), FULL + PARTIAL)
def test_model_holds(search, model, bounds):
    report = search(model, bounds, "-m1500000", "-w22", optimize=1)
    print(report)
    assert re.search(r"errors: 0$", report, re.MULTILINE)
    # The checker also counts no error when it gives up.
    assert not re.search(r"Search not completed|max search depth too small|MEMLIM|out of memory", report)
    if (model, bounds) in FULL:
        assert set(re.findall(r'\.pml:\d+, state \d+, "(.*)"', report)) == {"-end-"}, "some statements never run"


@pytest.mark.parametrize(
    ("model", "bounds", "switch", "reason"),
    [(*model, *twin) for model, twins in TWINS.items() for twin in twins.items()],
)
def test_broken_twin_is_rejected(search, model, bounds, switch, reason):
    hangs = [] if reason == HANG else ["-E"]  # Many faults can also end in a hang, which -E passes over.
    report = search(model, f"{bounds} BROKEN_{switch}", "-m200000", "-w18", *hangs, optimize=0)
    assert re.findall(r"^pan:1: (?:assertion violated )?(.*?) +\(at depth", report, re.MULTILINE) == [reason], report


def test_every_switch_has_a_twin():
    in_models = {
        (path.stem, switch) for path in MODELS.glob("*.pml") for switch in re.findall(r"BROKEN_(\w+)", path.read_text())
    }
    assert in_models == {(model, switch) for (model, _), twins in TWINS.items() for switch in twins}
