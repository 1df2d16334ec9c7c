"""`./dev sanitize` finds a user's mistakes, at the user's lines. The program is an example, with one change."""

import re
import shutil

import pytest

EXAMPLE = "all_reduce_by_hand.hip"
OPENING = "barrier.sync(block, cuda::memory_order_acquire);"
CLOSING = "barrier.sync(block, cuda::memory_order_release);"
# The host's copy reads the output too, but in some schedules the runtime's locks order it after every rank's kernel.
READ_OUTPUT = """
  const auto of_rank_0 = ccl::dda::share(n, blockIdx.x * team.nRanks, gridDim.x * team.nRanks);
  if (threadIdx.x == 0 && data.localPtr()[of_rank_0.begin] < 0) printf("negative");
""".replace("\n", " ")
RACE = "ThreadSanitizer: data race"


@pytest.fixture
def sanitize(run, source_dir, cmake_cache, tmp_path):
    """sanitize(SANITIZER, OLD, NEW) runs the example with that replacement, from a folder of the user's."""

    def run_changed(sanitizer, old, new):
        if sanitizer not in cmake_cache["CCL_SANITIZE"]:
            pytest.skip(f"it would build the library again: it runs in the tree with CCL_SANITIZE={sanitizer}")
        shutil.copytree(source_dir / "examples", tmp_path, dirs_exist_ok=True)
        text = (tmp_path / EXAMPLE).read_text()
        assert text.count(old) == 1
        (tmp_path / EXAMPLE).write_text(text.replace(old, new))
        return run(source_dir / "dev", "sanitize", sanitizer, "-I.", EXAMPLE, "--", 3, cwd=tmp_path, timeout=900)

    return run_changed


@pytest.mark.parametrize("sanitizer", ["thread", "address"])
@pytest.mark.parametrize(
    "ending", [CLOSING, CLOSING.replace("release", "acq_rel") + READ_OUTPUT], ids=["unchanged", "with a reader"]
)
def test_the_right_kernel_gets_no_report(sanitize, sanitizer, ending):
    done = sanitize(sanitizer, CLOSING, ending)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "3 ranks, 100000 floats: every sum is exact\n")


@pytest.mark.parametrize(
    ("sanitizer", "old", "new", "words"),
    [
        ("thread", CLOSING, READ_OUTPUT, RACE),
        ("thread", CLOSING, CLOSING.replace("release", "relaxed") + READ_OUTPUT, RACE),
        ("address", "bias[i]", "bias[i + 1]", "AddressSanitizer"),
        ("address", "bias[i]", "bias[i] + (int(i) << team.nRanks * 11)", "runtime error: shift exponent 33"),
    ],
    ids=["missing barrier", "relaxed barrier", "overrun", "undefined shift"],
)
def test_a_wrong_kernel_gets_a_report_with_its_line(sanitize, source_dir, sanitizer, old, new, words):
    done = sanitize(sanitizer, old, new)
    assert done.returncode != 0
    assert words in done.stderr
    lines = (source_dir / "examples" / EXAMPLE).read_text().splitlines()
    blamed = [lines[int(number) - 1] for number in re.findall(rf"{EXAMPLE}:(\d+)", done.stderr)]
    assert any(("ccl::dda::reduce" if words == RACE else old) in line for line in blamed), done.stderr


def test_a_missing_barrier_is_found_although_the_reader_sees_the_next_arrival(sanitize):
    overtaken = """
      barrier.arrive(block, cuda::memory_order_release);
      if (team.rank == 0 && threadIdx.x == 0) usleep(300000);
      barrier.wait(block, cuda::memory_order_acquire);
      if (team.rank == 0 && threadIdx.x == 0) printf("%f", data.lsaPtr(1)[blockIdx.x]);
      if (team.rank == 1 && threadIdx.x == 0) data.localPtr()[blockIdx.x] = 1;
      barrier.sync(block, cuda::memory_order_acq_rel);
    """
    assert RACE in sanitize("thread", OPENING, overtaken).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sanitize"], "it must be thread or address"),
        (["sanitize", "memory", "a.hip"], "the sanitizer is 'memory'"),
        (["sanitize", "thread", "--", "a"], "needs the source files"),
        (["sanitize", "thread", "--help"], "needs the source files"),
        (["sanitize", "thread", "a.hip", "-o", "a"], "takes no -o"),
        (["soak", "ten"], "the seconds are 'ten'"),
        (["soak", "1", "-3"], "the seed is '-3'"),
    ],
)
def test_a_bad_command_line_is_refused(run, source_dir, words, message):
    done = run(source_dir / "dev", *words)
    assert done.returncode != 0
    assert message in done.stderr
