"""An install that has been moved serves programs outside the checkout, by each of the documented ways."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from toolchains import INPUTS, SOURCE, require

SUFFIXES = {"cpu": ".cpp", "cuda": ".cu", "hip": ".hip"}
BUILD_SECONDS = 600


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("install")
    run([require("cmake"), "--install", build_dir, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def project(tmp_path, backend):
    """A user's folder. `main` plus the backend's usual ending is a copy of all_reduce.hip."""
    shutil.copytree(INPUTS / "consumer", tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "all_reduce.hip", tmp_path / f"main{SUFFIXES[backend]}")
    return tmp_path


@pytest.fixture
def build(project, run):
    return lambda *command: run(command, cwd=project, timeout=BUILD_SECONDS, check=True)


@pytest.fixture
def pkg_config(prefix, run):
    def query(*arguments):
        result = run([require("pkg-config"), *arguments], env={"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}, check=True)
        return shlex.split(result.stdout)

    return query


@pytest.fixture
def kernel_compiler(backend, cmake_cache):
    return cmake_cache[{"cpu": "CMAKE_CXX_COMPILER", "cuda": "CMAKE_CUDA_COMPILER", "hip": "CCL_HIPCC"}[backend]]


@pytest.fixture
def expect_exact_sums(backend, run):
    def check(program, **settings):
        if backend not in ("cpu", run([SOURCE / "tools/detect-gpu"], check=True).stdout.strip()):
            pytest.skip(f"the program was built, but no {backend} GPU is here to run it")
        assert run([program], env=settings, check=True).stdout == "3003 of 3003 sums are exact\n"

    return check


def test_install_shadows_nothing_and_remembers_no_place(prefix, build_dir):
    assert {path.name for path in (prefix / "include").iterdir()} - {"ccl_runtime"} == {
        "ccl_compat",
        "ccl_device",
        "ccl_host",
    }
    assert [path.name for path in (prefix / "lib").glob("lib*")] == ["libccl_host.so"]
    assert [path for path in prefix.rglob("*") if path.is_symlink() and not path.exists()] == []
    for path in (prefix / "bin/cclc++", *prefix.glob("lib/pkgconfig/*"), *prefix.glob("lib/cmake/ccl/*")):
        for place in (SOURCE / "include", SOURCE / "runtimes", build_dir, prefix.with_name("first")):
            assert str(place) not in path.read_text(), path


def test_pkg_config_is_all_a_program_needs(kernel_compiler, backend, pkg_config, build, project, expect_exact_sums):
    build(kernel_compiler, f"main{SUFFIXES[backend]}", *pkg_config("--cflags", "--libs", "ccl"))
    expect_exact_sums(project / "a.out")


def test_pkg_config_serves_clang_on_cpu(backend, cmake_cache, pkg_config, build, project, expect_exact_sums):
    if backend != "cpu" or cmake_cache["CCL_SANITIZE"]:
        pytest.skip("only a cpu build without sanitizers is open to a second compiler")
    build(require("clang++"), "main.cpp", *pkg_config("--cflags", "--libs", "ccl"))
    expect_exact_sums(project / "a.out")


def test_pkg_config_serves_c(cmake_cache, pkg_config, build, project):
    flags = pkg_config("--cflags", "--libs", "ccl-host")
    build(cmake_cache["CMAKE_C_COMPILER"], "-std=c11", "-Wall", "-Werror", "version.c", *flags)
    assert build(project / "a.out").stdout == "header 23007, library 23007\n"


def test_cclcxx_compiles_and_links_in_one_step(prefix, build, project, expect_exact_sums):
    build(prefix / "bin/cclc++", "-O2", "-DWITH_CHEVRONS", "all_reduce.hip", "-o", "program")
    expect_exact_sums(project / "program")


def test_cclcxx_compiles_then_links_through_a_link_to_it(prefix, build, project, expect_exact_sums):
    (project / "c++").symlink_to(prefix / "bin/cclc++")
    build("./c++", "-DWITH_CHEVRONS", "-c", "all_reduce.hip", "-o", "with space.o")
    build("./c++", "with space.o", "-o", "program")
    expect_exact_sums(project / "program")


def test_cclcxx_passes_on_an_error_with_its_line(prefix, project, run):
    (project / "wrong.hip").write_text("int first;\nint second = undeclared;\n")
    assert "version.c is C; compile it" in run([prefix / "bin/cclc++", "wrong.hip", "version.c"], cwd=project).stderr
    result = run([prefix / "bin/cclc++", "wrong.hip"], cwd=project)
    assert result.returncode != 0
    assert "wrong.hip:2" in result.stderr or "wrong.hip(2)" in result.stderr


@pytest.fixture
def expect_cmake_to_build(cmake_cache, build, project, expect_exact_sums):
    def check(**settings):
        settings |= {
            name: value for name, value in cmake_cache.items() if name.endswith(("C_COMPILER", "CXX_COMPILER"))
        }
        build("cmake", "-B", "out", "-G", cmake_cache["CMAKE_GENERATOR"], *(f"-D{n}={v}" for n, v in settings.items()))
        build("cmake", "--build", "out")
        assert build(project / "out/version").stdout == "header 23007, library 23007\n"
        expect_exact_sums(project / "out/all_reduce")

    return check


def test_cmake_find_package(expect_cmake_to_build, prefix):
    expect_cmake_to_build(CMAKE_PREFIX_PATH=prefix)


def test_the_manual_s_cmake_snippet(prefix, cmake_cache, build, project, expect_exact_sums):
    [snippet] = re.findall(r"```cmake\n(.*?)```", (SOURCE / "docs/building.md").read_text(), re.DOTALL)
    (project / "CMakeLists.txt").write_text("cmake_minimum_required(VERSION 3.25)\nproject(fused CXX)\n" + snippet)
    (project / "all_reduce.hip").rename(project / "fused.hip")
    compiler = f"-DCMAKE_CXX_COMPILER={cmake_cache['CMAKE_CXX_COMPILER']}"
    build("cmake", "-B", "out", "-G", cmake_cache["CMAKE_GENERATOR"], compiler, f"-DCMAKE_PREFIX_PATH={prefix}")
    build("cmake", "--build", "out")
    expect_exact_sums(project / "out/fused")


@pytest.mark.parametrize("generator", ["DEB", "TGZ"])
def test_cpack(generator, build_dir, backend, build, project, expect_exact_sums):
    if generator == "DEB":
        require("dpkg-shlibdeps")
    build("cpack", "--config", build_dir / "CPackConfig.cmake", "-G", generator, "-B", "packages")
    [package] = project.glob(f"packages/ccl-{backend}*")
    if generator == "DEB":
        assert "libc6" in build("dpkg-deb", "--field", package, "Depends").stdout
        build("dpkg-deb", "--extract", package, "root")
        programs = project / "root/usr/bin"
    else:
        shutil.unpack_archive(package, project / "root")
        [programs] = project.glob("root/*/bin")
    shutil.rmtree(project / "packages")
    assert list(programs.parent.glob("lib/ccl/nccl_home/lib/libnccl.so"))
    build(programs / "cclc++", "all_reduce.hip")
    expect_exact_sums(project / "a.out")
    assert build(programs / "ccl-info", "--self-test").stdout.endswith("fused all-reduce: right\n")


def test_cmake_fetch_content_without_ucx(expect_cmake_to_build, git_copy, backend, build_dir, project, run):
    expect_cmake_to_build(CCL_REPOSITORY=git_copy.as_uri(), CCL_BACKEND=backend, CCL_UCX="OFF")
    assert "install libucx-dev" in run(*project.glob("out/**/ccl-info"), check=True).stdout

    [library] = project.glob("out/**/libccl_host.so")
    ring, settings = build_dir / "examples/ring", {"LD_LIBRARY_PATH": library.parent}
    assert run(ring, 2, env=settings, check=True).stdout == "2 ranks: every part went round\n"
    refused = run(ring, 2, env=settings | {"NCCL_LSA_TEAM_SIZE": 1})
    assert refused.returncode == 1
    assert "install libucx-dev" in refused.stderr


def test_nccl_home(kernel_compiler, backend, cmake_cache, prefix, build, project, expect_exact_sums):
    home = prefix / "lib/ccl/nccl_home"
    dialect = ["-std=c++17", *(["--extended-lambda", "-arch=sm_75"] if backend == "cuda" else [])]
    dialect += [f"-fsanitize={cmake_cache['CCL_SANITIZE']}"] if cmake_cache["CCL_SANITIZE"] else []
    build(kernel_compiler, *dialect, f"main{SUFFIXES[backend]}", f"-I{home}/include", f"-L{home}/lib", "-lnccl")
    expect_exact_sums(project / "a.out", LD_LIBRARY_PATH=f"{home}/lib:" + os.environ.get("LD_LIBRARY_PATH", ""))


def test_pkg_config_names_nccl_home(prefix, pkg_config):
    assert Path(*pkg_config("--variable=nccl_home", "ccl")).resolve() == prefix / "lib/ccl/nccl_home"


def test_the_manual_s_first_program_builds_against_dev_install(run, source_dir, build_dir, cmake_cache, tmp_path):
    backend = cmake_cache["CCL_BACKEND"]
    if build_dir.resolve() != source_dir / "build" / backend:
        pytest.skip("it would build the library again: it runs in the tree that ./dev makes")
    settings = {name: cmake_cache[name] for name in ("CCL_BACKEND", "CCL_UCX", "CCL_WERROR", "CCL_MERGE_TESTS")}
    commands = (source_dir / "docs/start.md").read_text().split("```sh\n")[1].split("```")[0]
    commands = commands.replace("~", str(tmp_path)).replace("./fused", "fused").replace(" fused", f" {tmp_path}/fused")
    assert "exact" in run("bash", "-ec", commands, cwd=source_dir, env=settings, timeout=900, check=True).stdout
