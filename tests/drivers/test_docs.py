"""The manual's C++ compiles, its links lead somewhere, and it knows every setting. tests/python runs its Python."""

import re

import pytest
from toolchains import SOURCE, Toolchain, make_workspace, require

PAGES = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/*.md"))]
HANDLES = {
    "grid_barrier": "cclGridBarrierHandle_t",
    "ccl::pair": "cclPairHandle_t",
    "ncclLLA2ASession": "ncclLLA2AHandle_t",
}


def in_its_setting(snippet):
    snippet = re.sub(r"^#include <nccl_device.h>\n", "", snippet)
    if "__global__" in snippet:
        return snippet
    comm = "ncclComm_t" if "On the host" in snippet else "ncclDevComm"
    handle = next((handle for word, handle in HANDLES.items() if word in snippet), "int")
    return f"void run({comm} comm, {handle} handle) {{ {{\n{snippet}}} }}"


def test_every_cpp_snippet_is_from_an_example_or_compiles(tmp_path, run):
    examples = "".join(path.read_text() for path in SOURCE.glob("examples/**/*.h[ip]p"))
    text = '#include "snippet_names.hpp"\n'
    for page in PAGES:
        whole = page.read_text()
        for found in re.finditer(r"```cpp\n(.*?)```", whole, re.DOTALL):
            if found[1] not in examples:
                line = whole.count("\n", 0, found.start()) + 1
                text += f'namespace at_{len(text)} {{\n#line {line} "{page.name}"\n{in_its_setting(found[1])}\n}}\n'
    assert '"kernels.md"' in text
    (make_workspace(tmp_path) / "snippets.cpp").write_text(text)
    run([*Toolchain("cpu", "g++").command(), "-w", "-fsyntax-only", "snippets.cpp"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text())
    ):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], name


def test_every_setting_is_on_the_page_of_settings():
    sources = (SOURCE / "lib/base/settings.c").read_text() + (SOURCE / "runtimes/cpu/src/settings.cpp").read_text()
    names = set(re.findall(r'"([NR]?CCL_\w+)"', sources))
    assert "CCL_TIMEOUT_MS" in names
    assert names - set(re.findall(r"`(\w+)`", (SOURCE / "docs/settings.md").read_text())) == set()


def test_the_reference_has_the_headers_comments(tmp_path, run):
    settings = (SOURCE / "docs/Doxyfile").read_text() + f'OUTPUT_DIRECTORY = "{tmp_path}"\nVERBATIM_HEADERS = NO\n'
    run(require("doxygen"), "-", input=settings, cwd=SOURCE, check=True)
    pages = {path.name: path.read_text() for path in tmp_path.glob("reference/*.html")}
    assert "Communicators and groups" in pages["comm_8h.html"]
    assert "Opens a meeting point in this process" in pages["comm_8h.html"]
    opening = (SOURCE / "include/ccl_device/lsa_barrier.hpp").read_text().split()[1:4]
    assert " ".join(opening) in pages["lsa__barrier_8hpp.html"]
    assert "classncclLsaBarrierSession.html" in pages
    assert [name for name in pages if "1_1detail" in name] == []
