"""The CPU runtime, where a test needs its own environment, several processes or a sanitizer."""

import pytest
from cpu_toolchain import COMPILE_FLAGS, INPUTS, LAUNCHER, link_flags, need

DEFAULTS = {"CCL_CPU_DEVICES": None, "CCL_CPU_WAVE_SIZE": None}


@pytest.fixture(scope="module")
def build(run, build_dir, cmake_cache, tmp_path_factory):
    def build_program(source, *flags, compiler=cmake_cache["CMAKE_CXX_COMPILER"]):
        program = tmp_path_factory.mktemp("cpu") / "program"
        libraries = link_flags(build_dir, cmake_cache)
        run(LAUNCHER, compiler, *COMPILE_FLAGS, *flags, INPUTS / source, *libraries, "-o", program, check=True)
        return program

    return build_program


@pytest.fixture(scope="module")
def scenario(run, build):
    program = build("scenarios.hip")
    return lambda name, **settings: run(program, name, env=DEFAULTS | settings, timeout=60, check=True).stdout


@pytest.fixture(scope="module")
def sanitized(build, cmake_cache):
    """Only the program is instrumented, unless the build tree has that same sanitizer."""
    programs = {}

    def program_for(sanitizer):
        if cmake_cache["CCL_SANITIZE"] and sanitizer not in cmake_cache["CCL_SANITIZE"]:
            pytest.skip("the library was built with another sanitizer")
        own_compiler = cmake_cache["CCL_SANITIZE"] or sanitizer == "address"
        compiler = cmake_cache["CMAKE_CXX_COMPILER"] if own_compiler else need("clang++")
        if sanitizer not in programs:
            programs[sanitizer] = build("mistakes.hip", "-O1", "-g", f"-fsanitize={sanitizer}", compiler=compiler)
        return programs[sanitizer]

    return program_for


def test_settings_choose_the_devices_and_the_wave_size(scenario):
    assert scenario("describe") == "8 devices, waves of 32\n"
    assert scenario("describe", CCL_CPU_DEVICES=64, CCL_CPU_WAVE_SIZE=64) == "64 devices, waves of 64\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CCL_CPU_DEVICES", "0"),
        ("CCL_CPU_DEVICES", "65"),
        ("CCL_CPU_DEVICES", "2x"),
        ("CCL_CPU_DEVICES", "4294967298"),
        ("CCL_CPU_WAVE_SIZE", "48"),
        ("CCL_CPU_WAVE_SIZE", "wide"),
    ],
)
def test_a_malformed_setting_is_an_error_that_names_it(scenario, name, value):
    assert scenario("describe", **{name: value}).startswith(f"hipErrorNotInitialized: {name} is '{value}'")


@pytest.mark.parametrize(
    ("name", "cause"), [("trap", "trapped"), ("mask", "lacks the calling lane"), ("deadlock", "deadlocked")]
)
def test_a_failed_kernel_tells_why_and_its_device_fails_until_reset(scenario, name, cause):
    assert cause in scenario(name)


@pytest.mark.parametrize(
    "name", ["exit-while-spinning", "leave-nothing", "share-between-processes", "open-stale-handle"]
)
def test_scenario_passes_its_own_checks(scenario, name):
    assert scenario(name) == ""


def test_kernels_launch_without_the_rewriter(run, build_dir, cmake_cache, tmp_path):
    command = [cmake_cache["CMAKE_CXX_COMPILER"], *COMPILE_FLAGS, INPUTS / "plain.cpp"]
    run(*command, *link_flags(build_dir, cmake_cache), "-o", tmp_path / "plain", check=True)
    assert run(tmp_path / "plain", check=True).stdout.startswith("1 2 4 unknown kernel: compile with cclc++")


@pytest.mark.parametrize(
    ("sanitizer", "kernel", "report"),
    [
        ("thread", "blocks", "ThreadSanitizer: data race"),
        ("thread", "ranks", "ThreadSanitizer: data race"),
        ("address", "global", "AddressSanitizer: use-after-poison"),
        ("address", "shared", "AddressSanitizer: use-after-poison"),
    ],
)
def test_sanitizers_report_the_wrong_kernel_only(run, sanitized, sanitizer, kernel, report):
    program = sanitized(sanitizer)
    assert run(program, kernel, "right", env=DEFAULTS, check=True).stderr == ""
    wrong = run(program, kernel, "wrong", env=DEFAULTS)
    assert wrong.returncode != 0
    assert report in wrong.stderr
