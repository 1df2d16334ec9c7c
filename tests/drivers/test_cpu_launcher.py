"""The compiler launcher that rewrites kernel sources for the CPU runtime."""

import pytest
from cpu_toolchain import COMPILE_FLAGS, INPUTS, LAUNCHER, link_flags, need

KERNEL = """#include <hip/hip_runtime.h>
#include "local.h"
__global__ void kernel(int) {}
void launch() { kernel<<<1, 1>>>(VALUE); }
"""


@pytest.fixture(params=["g++", "clang++"])
def compiler(request):
    return need(request.param)


@pytest.fixture
def compile_here(run, compiler, tmp_path):
    (tmp_path / "local.h").write_text("#define VALUE 1\n")
    return lambda *words, check=True: run(LAUNCHER, compiler, *COMPILE_FLAGS, *words, cwd=tmp_path, check=check)


def test_every_form_of_launch_runs(run, compile_here, build_dir, cmake_cache, tmp_path):
    if cmake_cache["CCL_SANITIZE"]:
        pytest.skip("a sanitized library links with only one of the compilers")
    compile_here(INPUTS / "launch_forms.hip", *link_flags(build_dir, cmake_cache), "-o", "forms")
    numbers = " ".join(str(number) for number in range(17))
    assert run(tmp_path / "forms", check=True).stdout == f'{numbers} a<<<b>>>(" extern __shared__ " "\n'


def test_kernels_can_be_instantiated_and_specialized(run, compile_here, tmp_path):
    templates = "template <class T> __global__ void k(T*) {}\ntemplate __global__ void k<float>(float*);\n"
    (tmp_path / "a.cu").write_text(KERNEL + templates + "template <> __global__ void k<int>(int*) {}\n")
    compile_here("-c", "a.cu")
    symbols = run("nm", "-C", tmp_path / "a.o", check=True).stdout
    assert "k<float>" in symbols
    assert "k<int>" in symbols


def test_errors_keep_their_file_and_line(compile_here, tmp_path):
    (tmp_path / "a.cu").write_text(KERNEL + "void f() {\n::\nkernel<<<1,\n1>>>(\n2);\n#pragma unroll\nmissing(); }\n")
    result = compile_here("-c", "a.cu", check=False)
    assert result.returncode == 1
    assert "a.cu:11:" in result.stderr
    assert not (tmp_path / "a.o").exists()


@pytest.mark.parametrize("line", ["void f() { kernel<<<1, 1; }", "extern __shared__ int scalar;"])
def test_what_cannot_be_rewritten_is_an_error_with_its_line(compile_here, tmp_path, line):
    (tmp_path / "a.hip").write_text(KERNEL + line + "\n")
    result = compile_here("-c", "a.hip", check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("a.hip:5: error: ")


@pytest.mark.parametrize(
    ("flags", "output", "depfile", "target"),
    [
        ("-MD -MT name -MF deps -o b.o -x c++", "b.o", "deps", "name"),
        ("-MMD -ob.o", "b.o", "b.d", "b.o"),
        ("-MMD", "a.o", "a.d", "a.o"),
    ],
)
def test_outputs_and_depfiles_have_the_compilers_names(compile_here, tmp_path, flags, output, depfile, target):
    (tmp_path / "a.hip").write_text(KERNEL)
    compile_here(*flags.split(), "-c", "a.hip")
    assert {path.name for path in tmp_path.iterdir()} == {"a.hip", "local.h", output, depfile}
    words = (tmp_path / depfile).read_text().split()
    assert words[:2] == [f"{target}:", "a.hip"]
    assert "local.h" in words


def test_one_command_compiles_and_links_mixed_inputs(run, compile_here, tmp_path):
    for number, name in enumerate(["one/a.hip", "two/a.cu", "b.cpp"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"int part{number}() {{ return {10**number}; }}\n")
    (tmp_path / "main.cc").write_text("int part0(), part1(), part2(); int main() { return part0()+part1()+part2(); }")
    compile_here("-c", "b.cpp")
    compile_here("one/a.hip", "b.o", "two/a.cu", "main.cc", "-lm", "-o", "sum")
    assert run(tmp_path / "sum").returncode == 111
