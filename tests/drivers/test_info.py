"""ccl-info tells what is in force, and its self-test can fail."""

import re

import pytest


@pytest.fixture
def info(run, build_dir, backend, source_dir):
    if backend not in ("cpu", run(source_dir / "tools/detect-gpu", check=True).stdout.strip()):
        pytest.skip(f"no {backend} GPU is here")
    return lambda *words, **env: run(build_dir / "info/ccl-info", *words, env={"CCL_CPU_DEVICES": 3} | env)


def test_the_report(info, backend, cmake_cache):
    done = info(CCL_TIMEOUT_MS=77, UCX_TLS="tcp", NCCL_ALGO="a secret")
    assert (done.returncode, done.stderr) == (0, "")
    expected = [f"ccl +{cmake_cache['CMAKE_PROJECT_VERSION']},.*", f"backend +{backend}.*", "interface +lo"]
    expected += ["CCL_TIMEOUT_MS=77", r"NCCL_CUMEM_ENABLE=1 \(default\)", "UCX_TLS=tcp", "NCCL_ALGO is set, but .*"]
    expected += [
        r"network +UCX [\d.]+, with tcp/lo" if cmake_cache["CCL_HAVE_UCX"] == "ON" else "network .*libucx-dev.*"
    ]
    expected += ["device 1 .*; reaches 0 2"] if backend == "cpu" else ["device 0 .*; reaches .*"]
    assert [line for line in expected if not re.search(f"^ *{line}$", done.stdout, re.MULTILINE)] == []
    assert "a secret" not in done.stdout


@pytest.mark.parametrize(("name", "value"), [("CCL_TIMEOUT_MS", "soon"), ("NCCL_SOCKET_IFNAME", "=none")])
def test_a_bad_setting_is_named_and_the_report_goes_on(info, name, value):
    done = info("--self-test", **{name: value})
    assert done.returncode == 1
    assert name in done.stderr
    assert "CCL_DDA_SCRATCH_BYTES=" in done.stdout


def test_no_device_is_a_failure(info):
    done = info(CCL_CPU_DEVICES=0, CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES=-1)
    assert done.returncode == 1
    assert re.search("^devices +hipGetDeviceCount", done.stdout, re.MULTILINE)


@pytest.mark.parametrize(("words", "status"), [(["--help"], 0), (["--selftest"], 2), (["--self-test", "3"], 2)])
def test_usage(info, words, status):
    done = info(*words)
    assert done.returncode == status
    assert (done.stderr if status else done.stdout).startswith("usage:")


@pytest.mark.parametrize("devices", [1, 3])
def test_self_test(info, devices):
    done = info("--self-test", CCL_CPU_DEVICES=devices)
    assert done.returncode == 0
    assert done.stdout.split()[-5:] == ["barrier:", "right", "fused", "all-reduce:", "right"]


@pytest.mark.parametrize(("offset", "verdict"), [("1024", "barrier: WRONG"), ("bytes - 1", "all-reduce: WRONG")])
def test_self_test_fails_on_a_wrong_result(info, offset, verdict, backend, cmake_cache, tmp_path, run):
    if backend != "cpu" or cmake_cache["CCL_SANITIZE"]:
        pytest.skip("only the CPU runtime, with no sanitizer, lets a test stand in for a copy")
    # The window comes back to the heap in one large copy. Its counts of good rounds follow 1,024 bytes of marks.
    (tmp_path / "spoil.c").write_text(f"""
        #include <string.h>
        #include <dlfcn.h>
        int cclHipMemcpyAsync(char* to, const char* from, size_t bytes, int kind, void* stream) {{
          int (*copy)(char*, const char*, size_t, int, void*) = dlsym(RTLD_NEXT, "cclHipMemcpyAsync");
          const int comes_back = bytes == 201036 && from[1024] != 0, result = copy(to, from, bytes, kind, stream);
          if (comes_back) to[{offset}] ^= 1;
          return result;
        }}""")
    compiler = cmake_cache["CMAKE_C_COMPILER"]
    run(compiler, "-D_GNU_SOURCE", "-shared", "-fPIC", "spoil.c", "-o", "spoil.so", cwd=tmp_path, check=True)
    done = info("--self-test", LD_PRELOAD=tmp_path / "spoil.so")
    assert (done.returncode, done.stdout.count("WRONG"), verdict in done.stdout) == (1, 1, True)
