"""Builds the libFuzzer targets of tests/fuzz with ASan and UBSan, and runs each briefly from a fixed seed.

With CCL_FUZZ_SECONDS set, each runs for that long instead, from a new seed.
"""

import os
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SANITIZERS = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
INCLUDES = [f"-I{ROOT / folder}" for folder in ("include", "lib", "runtimes/cpu/include", "tests")]
FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-O1", "-g", "-Wall", "-Wextra", "-Werror", *INCLUDES]

COMMON = ["tests/fuzz/fuzz.c", "lib/base/error.c", "lib/base/settings.c", "lib/base/system.c"]
BOOTSTRAP = ["tests/fuzz/sockets.c", *(f"lib/bootstrap/{path.name}" for path in sorted(ROOT.glob("lib/bootstrap/*.c")))]
GIN = ["arrival", "gin", "inbound", "landing", "outbound", "peer", "proxy", "service", "staging"]
PROXY = ["tests/fuzz/proxy_rig.c", "lib/comm/directory.c", *(f"lib/gin/{name}.c" for name in GIN)]

# What each target links, its longest input, and its number of runs.
TARGETS = {
    "hub": (BOOTSTRAP, 2048, 10_000),
    "member": (BOOTSTRAP, 4096, 30_000),
    "proxy": (PROXY, 1024, 20_000),
    "settings": (BOOTSTRAP, 80, 50_000),
    "unique_id": (BOOTSTRAP, 130, 10_000),
}


@pytest.fixture(scope="module")
def build(run, tmp_path_factory):
    """build(target) gives its program."""
    folder = tmp_path_factory.mktemp("fuzzers")
    if not shutil.which("clang"):
        pytest.skip("clang is not installed")
    probe = "int LLVMFuzzerTestOneInput(const char* data, unsigned long size) { return 0; }"
    if run("clang", *SANITIZERS, "-xc", "-", "-o", folder / "probe", input=probe).returncode != 0:
        pytest.skip("clang's libFuzzer is not installed (libclang-rt-dev)")

    def compile_once(source):
        output = folder / f"{source.replace('/', '-')}.o"
        if not output.exists():
            run("clang", *SANITIZERS, *FLAGS, "-c", ROOT / source, "-o", output, check=True)
        return output

    def link(target):
        sources = [f"tests/fuzz/{target}.c", *COMMON, *TARGETS[target][0]]
        wrapped = {name for source in sources for name in re.findall(r"__wrap_(\w+)\(", (ROOT / source).read_text())}
        options = [f"-Wl,--wrap={name}" for name in sorted(wrapped)]
        run("clang", *SANITIZERS, *map(compile_once, sources), *options, "-o", folder / target, check=True)
        return folder / target

    return link


@pytest.mark.parametrize("target", TARGETS)
def test_fuzzing_finds_nothing(target, build, run, tmp_path):
    _, longest, runs = TARGETS[target]
    seconds = int(os.environ.get("CCL_FUZZ_SECONDS", "0"))
    extent = [f"-max_total_time={seconds}"] if seconds else ["-seed=1", f"-runs={runs}"]
    limits = [f"-max_len={longest}", "-len_control=0", "-malloc_limit_mb=16", "-timeout=60"]
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    command = [build(target), *extent, *limits, "-reload=0", f"-artifact_prefix={tmp_path}/", corpus]
    done = run(command, env={"CCL_FUZZ_SEEDS": corpus, "NCCL_DEBUG": None}, timeout=seconds + 300, check=True)
    assert re.search(r"seed corpus: files: [1-9]", done.stderr)
    print(*re.findall(r"^#\d+\s+DONE.*", done.stderr, re.MULTILINE))
