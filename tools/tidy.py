#!/usr/bin/env python3
"""Runs clang-tidy on the sources of a cpu build tree, and on the project's headers that they include."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAUNCH_SHAPE = re.compile(r"<<<[^;<\"].*?>>>(?=\s*\()", re.DOTALL)


def hide_launch_shapes(scratch: Path) -> Path:
    """Writes a file overlay in which `kernel<<<shape>>>(arguments)` is a plain call, since C++ has no such syntax."""
    entries: list[dict[str, str]] = []
    for source in [*ROOT.glob("[!.]*/**/*.hip"), *ROOT.glob("[!.]*/**/*.hpp")]:
        text, launches = LAUNCH_SHAPE.subn(lambda shape: re.sub(r"\S", " ", shape[0]), source.read_text())
        if launches:
            copy = scratch / str(len(entries))
            copy.write_text(text)
            entries.append({"type": "file", "name": str(source), "external-contents": str(copy)})
    overlay = scratch / "overlay.json"
    overlay.write_text(json.dumps({"version": 0, "use-external-names": False, "roots": entries}))
    return overlay


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang_tidy")
    parser.add_argument("tree", type=Path)
    parser.add_argument("sources", nargs="*", type=Path, help="the default is all")
    options = parser.parse_args()
    database = json.loads((options.tree / "compile_commands.json").read_text())
    compiled = {Path(entry["file"]) for entry in database}
    sources: list[Path] = options.sources or sorted(path for path in compiled if "nanobind" not in path.parts)

    with tempfile.TemporaryDirectory() as scratch:
        # Warnings are the compilers' job.
        command = [options.clang_tidy, "--quiet", f"-p={options.tree}", "--extra-arg=-w"]
        command.append(f"--vfsoverlay={hide_launch_shapes(Path(scratch))}")

        def is_clean(source: Path) -> bool:
            # The path analyzer takes minutes on templates and test macros, so it reads only the C.
            # CMake names no standard where it is the compiler's default, and clang's default may be older.
            cpp = [] if source.suffix == ".c" else ["--checks=-clang-analyzer-*", "--extra-arg=-std=gnu++17"]
            result = subprocess.run([*command, *cpp, str(source)], capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
            return result.returncode == 0

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            clean = sum(pool.map(is_clean, sources))
    print(f"clang-tidy: {clean} of {len(sources)} sources are clean")
    return int(clean != len(sources))


if __name__ == "__main__":
    sys.exit(main())
