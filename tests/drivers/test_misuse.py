"""Mistakes in a user's kernel are caught. programs/misuse.hip makes them."""

import pytest
from cpu_toolchain import COMPILE_FLAGS, LAUNCHER, link_flags, need


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("index", "block 4, thread 0: an LSA barrier's index is 4, but must be at least 0 and below 4"),
        ("peer", "an LSA peer is 2, but must be at least 0 and below 2"),
        ("world-peer", "a peer's world rank is 2, but must be at least 0 and below 2"),
        ("pair-index", "a pair's index is 3, but must be at least 0 and below 3"),
        ("pair-peer", "a pair's peer is 2, but must be at least 0 and below 2"),
        ("window", "the window is null"),
        ("offset", "at offset 1029 run past LSA rank 0's window of 1028 bytes"),
        ("rows", "1088 bytes at offset 0 run past LSA rank 1's window of 1028 bytes"),
        ("row-width", "the misalignment of a whole run, in bytes, is 12"),
        ("gin-unasked", "needs a ginConnectionType"),
        ("gin-peer", "a team's peer is 2, but must be at least 0 and below 2"),
        ("gin-remote-signal", "a GIN signal is 5, but must be at least 0 and below 5"),
        ("gin-local-signal", "a GIN signal is 5, but must be at least 0 and below 5"),
        ("gin-counter", "a GIN counter is 6, but must be at least 0 and below 6"),
        ("gin-barrier", "a GIN barrier's index is 7, but must be at least 0 and below 7"),
        ("gin-destination", "8 bytes at offset 1021 run past LSA rank 1's window of 1028 bytes"),
        ("gin-source", "8 bytes at offset 1022 run past LSA rank 1's window of 1028 bytes"),
        ("gin-window-signal", "a window signal's offset modulo 8 is 1"),
        ("gin-bits", "a width in bits, less 1, is 64"),
    ],
)
def test_a_checked_kernel_names_the_value_and_its_limit(run, build_dir, mistake, words):
    output = run(build_dir / "tests/programs/misuse", mistake)
    assert words in output.stdout
    assert "ended well" not in output.stdout


def test_a_checked_kernel_within_its_limits_runs(run, build_dir):
    assert run(build_dir / "tests/programs/misuse", "none", check=True).stdout == "ended well\n"


def test_a_gpu_shows_stale_words_only_without_acquire_and_release(run, build_dir, backend):
    program = build_dir / "tests/programs/misuse"
    assert run(program, "acq_rel", check=True).stdout == "0 stale words\n"
    if backend != "cuda":
        pytest.skip("only NVIDIA's L1 is known to show the stale words; ThreadSanitizer finds them on cpu")
    assert int(run(program, "relaxed", check=True).stdout.split()[0]) > 0


def test_thread_sanitizer_finds_a_missing_release(run, build_dir, source_dir, cmake_cache, tmp_path):
    libraries = link_flags(build_dir, cmake_cache)
    if "address" in cmake_cache["CCL_SANITIZE"]:
        pytest.skip("ThreadSanitizer cannot share a program with AddressSanitizer")
    includes = [f"-I{source_dir / 'include/ccl_compat'}", f"-I{source_dir / 'include'}"]
    program = tmp_path / "misuse"
    source = source_dir / "tests/drivers/programs/misuse.hip"
    compile_line = [LAUNCHER, need("clang++"), *COMPILE_FLAGS, *includes, "-O1", "-g", "-fsanitize=thread"]
    run(*compile_line, source, "-o", program, *libraries, check=True)

    assert run(program, "acq_rel", check=True).stderr == ""
    report = run(program, "relaxed").stderr
    assert "ThreadSanitizer: data race" in report
    assert "hand_over" in report
