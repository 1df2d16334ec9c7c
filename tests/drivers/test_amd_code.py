"""AMD's machine code has the fences, cache bits and vector widths that its memory model asks for. Nothing is run."""

import re
import shutil

import pytest
from amd_assembly import (
    ATOMIC_ADD,
    LOAD,
    PAUSE,
    SIXTEEN_BYTES,
    STORE,
    SYSTEM_SCOPE,
    Kernel,
    acquire_faults,
    release_faults,
)
from toolchains import SOURCE, inside_rocm, make_workspace

pytestmark = pytest.mark.amd

TARGETS = [(rocm, gpu) for rocm in (6, 7) for gpu in SYSTEM_SCOPE if (rocm, gpu) != (6, "gfx950")]


def hipcc(rocm, gpu):
    command = [*inside_rocm(rocm), "hipcc", "-O3", f"--offload-arch={gpu}", "--cuda-device-only", "-S", "-o", "-"]
    return [*command, "-Iinclude/ccl_compat", "-Iinclude"]


@pytest.fixture(scope="module", params=TARGETS, ids=lambda target: "rocm{}-{}".format(*target))
def target(request):
    return request.param


@pytest.fixture(scope="module")
def scope(target):
    return SYSTEM_SCOPE[target[1]]


@pytest.fixture(scope="module")
def compile_kernels(target, run):
    command = [*hipcc(*target), "amd_kernels.hip"]
    return lambda workspace, *flags: run([*command, *flags], cwd=workspace, timeout=300, check=True).stdout


@pytest.fixture(scope="module")
def assembly(compile_kernels, tmp_path_factory):
    return compile_kernels(make_workspace(tmp_path_factory.mktemp("amd")), "-DWITH_DATA_KERNELS")


@pytest.mark.parametrize("name", ["barrier_acq_rel", "barrier_timed", "pair_exchange", "pair_timed"])
def test_a_round_releases_and_acquires(name, assembly, scope):
    kernel = Kernel(assembly, name)
    assert release_faults(kernel, scope) == []
    assert acquire_faults(kernel, scope) == []
    assert kernel.scratch_bytes == 0


@pytest.mark.parametrize("name", ["gin_wait_signal", "gin_barrier", "world_barrier"])
def test_gin_waits_in_registers(name, assembly):
    kernel = Kernel(assembly, name)
    assert kernel.find(PAUSE), "the kernel does not wait"
    assert kernel.scratch_bytes == 0


def test_a_block_releases_before_it_counts_itself_in_at_a_grid_barrier(assembly, scope):
    kernel = Kernel(assembly, "grid_barrier")
    assert release_faults(kernel, scope, arrival=ATOMIC_ADD) == []
    assert kernel.scratch_bytes == 0


def test_checks_reject_a_relaxed_barrier(assembly, scope):
    kernel = Kernel(assembly, "barrier_relaxed")
    assert any("release" in fault for fault in release_faults(kernel, scope))
    assert acquire_faults(kernel, scope) == ["a poll has no acquire after it"]


def test_checks_reject_headers_without_the_release(compile_kernels, scope, tmp_path):
    header = make_workspace(tmp_path) / "include/ccl_device/arch/amdgcn/memory.hpp"
    text, edits = re.subn(
        r"(void fence_release\(\) \{).*?^\}", r"\1}", header.read_text(), flags=re.MULTILINE | re.DOTALL
    )
    assert edits == 1
    header.write_text(text)

    kernel = Kernel(compile_kernels(tmp_path), "barrier_acq_rel")
    assert any("release" in fault for fault in release_faults(kernel, scope))
    assert acquire_faults(kernel, scope) == []


def test_checks_reject_a_release_that_is_not_waited_for(assembly, scope):
    """Some releases of LLVM drop this wait by themselves."""
    kernel = Kernel(assembly, "barrier_acq_rel")
    for at in kernel.reach(kernel.find(scope.write_back or "s_barrier"), STORE) & kernel.find(scope.stores_are_done):
        kernel.code[at] = "s_nop 0"
    assert "an arrival does not wait for the release" in release_faults(kernel, scope)


def test_checks_reject_flags_at_a_narrower_scope(assembly, scope):
    kernel = Kernel(assembly, "barrier_acq_rel")
    for at in kernel.find(f"{LOAD}|{STORE}"):
        kernel.code[at] = re.sub(r" (sc1|glc)\b", "", kernel.code[at])
    assert "a poll lacks the cache bits of system scope" in acquire_faults(kernel, scope)
    assert ("no arrival has the cache bits of system scope" in release_faults(kernel, scope)) == bool(scope.store_bits)


@pytest.mark.parametrize("name", ["copy_float", "reduce_float", "reduce_half", "gin_put", "all_reduce_float"])
def test_data_moves_sixteen_bytes_at_a_time_through_registers(name, assembly):
    kernel = Kernel(assembly, name)
    loads, stores = kernel.find(LOAD + SIXTEEN_BYTES), kernel.find(STORE + SIXTEEN_BYTES)
    assert any(at in kernel.reach({at}) for at in loads), "no loop has a 16-byte load"
    assert any(at in kernel.reach({at}) for at in stores), "no loop has a 16-byte store"
    assert kernel.scratch_bytes == 0


def test_the_norm_calls_none_of_its_lambdas(run, tmp_path):
    """A call would put the row, which is to stay in registers, into scratch memory."""
    shutil.copytree(SOURCE / "examples", make_workspace(tmp_path) / "examples")
    assembly = run([*hipcc(7, "gfx942"), "examples/rms_norm.hip"], cwd=tmp_path, timeout=300, check=True).stdout
    functions = re.findall(r"\.type\s+(\w+),@function", assembly)
    assert any(name.startswith("_Z5fused") for name in functions)
    assert [name for name in functions if name.startswith("_ZZ")] == []
