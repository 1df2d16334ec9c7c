#!/usr/bin/env python3
"""Compiler launcher for kernels on the CPU runtime: `launcher.py COMPILER ARGS...` acts as `COMPILER ARGS...`.

Each C++ input (.hip and .cu too) is preprocessed, rewritten and then compiled. The rewrite keeps every line number:

    kernel<<<shape>>>(arguments)    becomes what hipLaunchKernelGGL expands to
    extern __shared__ T name[];     becomes a reference to the block's dynamic shared memory
    (void*)kernel                   also tells hipLaunchKernel the kernel's parameters
    #pragma unroll                  is dropped

This is one file because it is installed and run on its own.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

TOKEN = re.compile(
    r"""(?P<directive>^[ \t]*\#.*)
      | (?:u8|[uUL])?R"(?P<fence>[^\s()\\]*)\((?s:.*?)\)(?P=fence)"
      | "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*'
      | \d(?:'?\w|\.)* | \w+ | <<< | << | <= | :: | -> | \S""",
    re.VERBOSE | re.MULTILINE,
)
UNROLL = re.compile(r"\s*#\s*pragma\s+(no)?unroll\b")
VOID_CAST = re.compile(r"(\( (const )?void (const )?\* \)|reinterpret_cast < (const )?void (const )?\* > \()( &)?$")
# Words that may stand just before a kernel's name, and are no part of it.
STATEMENT_WORDS = {"return", "else", "do", "if", "while", "for", "switch", "constexpr", "void"}


class RewriteError(Exception):
    """The source has a launch or a declaration that cannot be understood."""


class Rewriter:
    """Edits the tokens of one preprocessed file, and leaves all between them as it is."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.spans: list[tuple[int, int]] = []
        self.dropped: list[tuple[int, int]] = []
        for match in TOKEN.finditer(source):
            if match["directive"] is None:
                self.spans.append(match.span())
            elif UNROLL.match(match[0]):
                self.dropped.append(match.span())
        self.words = [source[start:end] for start, end in self.spans]
        self.edits: dict[int, str] = {}

    def rewrite(self) -> str:
        kernels: set[str] = set()
        for at, word in enumerate(self.words):
            try:
                if word == "<<<" and self.words[at - 1] != "operator":
                    self.rewrite_launch(at)
                elif word == "__shared__":
                    self.rewrite_shared(at)
                elif word == "__global__":
                    self.edits[at] = ""
                    kernels.add(self.declared_function(at))
                elif word in kernels:
                    with suppress(IndexError, StopIteration):  # It is then some other thing of that name.
                        self.register_if_cast(at)
                elif word == "hipLaunchKernel":
                    self.register_first_argument(at)
            except (IndexError, StopIteration):
                raise RewriteError(f"{self.place(at)}: error: cannot parse the code around '{word}'") from None

        changes = [(self.spans[at], text) for at, text in self.edits.items()] + [(span, "") for span in self.dropped]
        pieces, done = [], 0
        for (start, end), text in sorted(changes):
            pieces += [self.source[done:start], text]
            done = end
        return "".join(pieces) + self.source[done:]

    def place(self, at: int) -> str:
        before = self.source[: self.spans[at][0]]
        marker = list(re.finditer(r'^# (\d+) "(.*)".*\n', before, re.MULTILINE))[-1]
        line = int(marker[1]) + before.count("\n", marker.end())
        return f"{marker[2]}:{line}"

    def surround(self, first: int, last: int, before: str, after: str) -> None:
        self.edits[first] = before + self.edits.get(first, self.words[first])
        self.edits[last] = self.edits.get(last, self.words[last]) + after

    def one_line(self, first: int, end: int) -> str:
        """The tokens on one line, with a space only where the source parts them, so that `>>` and `==` survive."""
        return "".join(
            (" " if self.spans[at - 1][1] != self.spans[at][0] else "") + self.words[at] for at in range(first, end)
        )

    def walk(self, at: int, step: int) -> Iterator[int]:
        """Positions from `at` to the end of the statement, with each bracketed group given by its far end only."""
        entering, leaving = ("([{", ")]}") if step > 0 else (")]}", "([{")
        depth = 0
        while at >= 0:
            word = self.words[at]
            depth += (word in entering) - (word in leaving)
            if depth <= 0:
                yield at
                if depth < 0 or word == ";":
                    return
            at += step

    def other_angle(self, at: int) -> int:
        """The `<` or `>` that pairs with the one at `at`."""
        depth = 0
        for position in self.walk(at, 1 if self.words[at] == "<" else -1):
            depth += (self.words[position] == "<") - (self.words[position] == ">")
            if depth == 0:
                return position
        raise IndexError(at)

    def is_name(self, at: int) -> bool:
        return self.words[at].isidentifier() and self.words[at] not in STATEMENT_WORDS

    def ends_operand(self, at: int) -> bool:
        if self.words[at] == ")":
            opener = next(self.walk(at, -1))
            return not {self.words[opener - 1], self.words[opener + 1]} & STATEMENT_WORDS
        return self.words[at] in ("]", ">") or self.is_name(at)

    def expression_start(self, at: int) -> int:
        """The first token of the postfix expression, such as `a::b<c>` or `d->e[f]`, that ends at `at`."""
        while True:
            if self.words[at] == ">":
                at = self.other_angle(at) - 1
            elif self.words[at] in (")", "]"):
                at = next(self.walk(at, -1))
                if not self.ends_operand(at - 1):
                    return at
                at -= 1
            elif not self.is_name(at):
                raise IndexError(at)
            else:
                at -= self.words[at - 1] == "template"
                if self.words[at - 1] not in ("::", ".", "->"):
                    return at
                if self.words[at - 1] == "::" and not self.ends_operand(at - 2):
                    return at - 1
                at -= 2

    def rewrite_launch(self, at: int) -> None:
        first = self.expression_start(at - 1)
        close = next(i for i in self.walk(at + 1, 1) if self.words[i : i + 4] == [">", ">", ">", "("])
        kernel = self.one_line(first, at)
        address = f"[&](auto ccl_tag) -> decltype(::ccl::cpu::single_function(ccl_tag,{kernel})) {{ return {kernel}; }}"
        self.surround(first, first, f" ::ccl::cpu::configure({address}, [&](const auto&... ccl_arguments) {{ ", "")
        self.edits.update({at: "(ccl_arguments...); }, ", close: ")", close + 1: "", close + 2: ""})

    def rewrite_shared(self, at: int) -> None:
        self.edits[at] = "thread_local"
        first = at
        while self.words[first - 1] not in (";", "{", "}"):
            first -= 1
        end = next(i for i in self.walk(at, 1) if self.words[i] == ";")
        if "extern" not in self.words[first:end]:
            return
        self.edits[self.words.index("extern", first)] = "static __attribute__((unused))"
        names = [i for i in range(at, end) if self.words[i + 1 : i + 3] == ["[", "]"]]
        if not names:
            raise RewriteError(f"{self.place(at)}: error: 'extern __shared__' needs an array of unknown size")
        for name in names:
            stop = next(i for i in self.walk(name, 1) if self.words[i] in (",", ";"))
            self.surround(name, name, "(&", ")")
            self.surround(stop, stop, f" = ::ccl::cpu::dynamic_shared<decltype({self.words[name]})>()", "")

    def declared_function(self, at: int) -> str:
        openers = (next(self.walk(i, -1)) for i in self.walk(at, 1) if self.words[i] == ")")
        # An explicit instantiation or specialization has template arguments after the name.
        names = (self.other_angle(i - 1) - 1 if self.words[i - 1] == ">" else i - 1 for i in openers)
        return next(self.words[i] for i in names if self.is_name(i) and self.words[i] != "__attribute__")

    def register_if_cast(self, name: int) -> None:
        first = self.expression_start(name)
        if not VOID_CAST.search(" ".join(self.words[max(first - 8, 0) : first])):
            return
        last = self.other_angle(name + 1) if self.words[name + 1] == "<" else name
        if self.words[last + 1] in (")", ",", ";", ":", "}"):
            self.surround(first - (self.words[first - 1] == "&"), last, " ::ccl::cpu::registered(", ")")

    def register_first_argument(self, call: int) -> None:
        """Handles `hipLaunchKernel((void*)pointer, ...`, where the name is that of a variable."""
        for name in range(call + 6, min(call + 11, len(self.words))):
            if VOID_CAST.fullmatch(" ".join(self.words[call + 2 : name])) and self.is_name(name):
                self.register_if_cast(name)


SOURCE_SUFFIXES = {".hip", ".cu", ".cpp", ".cc", ".cxx"}
SOURCE_LANGUAGES = {"c++", "hip", "cu", "cuda"}
DEPFILE_OPTIONS = ("-MD", "-MMD", "-MP", "-MF", "-MT", "-MQ")
LINK_OPTIONS = ("-l", "-L", "-Wl,", "-Xlinker", "-shared", "-rdynamic")
OPTIONS_WITH_VALUE = {
    *("-o", "-x", "-MF", "-MT", "-MQ", "-I", "-D", "-U", "-L", "-l", "-B", "-T", "-u", "-z", "-include", "-imacros"),
    *("-isystem", "-iquote", "-idirafter", "-isysroot", "--sysroot", "-target", "--param", "-mllvm"),
    *("-Xlinker", "-Xclang", "-Xassembler", "-Xpreprocessor"),
}
# clang keeps quiet about these inside macros, which it no longer sees in preprocessed source.
CLANG_MACRO_WARNINGS = ("parentheses-equality", "constant-logical-operand", "self-assign", "unused-value")


@dataclass
class Argument:
    """An option with its value, or an input with the language that -x gave it."""

    words: list[str]
    language: str | None = None

    @property
    def is_source(self) -> bool:
        if self.language == "none":
            return Path(self.words[0]).suffix in SOURCE_SUFFIXES
        return self.language in SOURCE_LANGUAGES

    def is_option(self, *prefixes: str) -> bool:
        return self.language is None and self.words[0].startswith(prefixes)

    def spelled(self) -> list[str]:
        language = "c++" if self.is_source else self.language
        return self.words if language is None else ["-x", language, *self.words]


def parse(words: list[str]) -> list[Argument]:
    arguments, language, rest = [], "none", iter(words)
    for word in rest:
        if word.startswith("-x"):
            language = word[2:] or next(rest, "")
        elif word in OPTIONS_WITH_VALUE:
            arguments.append(Argument([word, next(rest, "")]))
        elif word.startswith(("-", "@")) and word != "-":
            arguments.append(Argument([word]))
        else:
            arguments.append(Argument([word], language))
    return arguments


def depfile_defaults(arguments: list[Argument], source: Path) -> list[str]:
    """The depfile's name and target that the compiler would have derived from the real output."""

    def given(*prefixes: str) -> list[str]:
        return [word for argument in arguments if argument.is_option(*prefixes) for word in argument.words]

    if not given("-MD", "-MMD"):
        return []
    output = "".join(given("-o"))[2:] or source.stem + ".o"
    name = [] if given("-MF") else ["-MF", str(Path(output).with_suffix(".d"))]
    return name + ([] if given("-MT", "-MQ") else ["-MQ", output])


def preprocess(compiler: str, arguments: list[Argument], source: Argument) -> str:
    command = [compiler, "-E", "-DCCL_CPU_REWRITER", *depfile_defaults(arguments, Path(source.words[0]))]
    for argument in arguments:
        if argument.language is None and argument.words not in (["-c"], ["-S"]):
            command += [] if argument.is_option("-o", *LINK_OPTIONS) else argument.words
    output = subprocess.run([*command, *source.spelled()], stdout=subprocess.PIPE, check=True).stdout
    return output.decode(errors="surrogateescape")


def compile_rewritten(compiler: str, arguments: list[Argument], folder: Path) -> None:
    command, is_clang = [compiler], False
    for number, argument in enumerate(arguments):
        if argument.is_source:
            text = preprocess(compiler, arguments, argument)
            is_clang = '"<command line>"' in text  # gcc writes it with a hyphen.
            # The stem stays, since it names the object file when there is no -o.
            path = folder / str(number) / (Path(argument.words[0]).stem + ".ii")
            path.parent.mkdir()
            path.write_bytes(Rewriter(text).rewrite().encode(errors="surrogateescape"))
            command += ["-x", "c++-cpp-output", str(path)]
        elif not argument.is_option(*DEPFILE_OPTIONS):
            command += argument.spelled()
    if is_clang:
        quiet = (*CLANG_MACRO_WARNINGS, "unused-command-line-argument", "unknown-warning-option", "gnu-line-marker")
        command += [f"-Wno-{warning}" for warning in quiet]
    subprocess.run(command, check=True)


def main(words: list[str]) -> int:
    if not words:
        print("usage: launcher.py COMPILER ARGS...", file=sys.stderr)
        return 2
    compiler, arguments = words[0], parse(words[1:])
    try:
        if not any(argument.is_source for argument in arguments):
            subprocess.run(words, check=True)
        elif {"-E", "-M", "-MM"} & set(words):
            subprocess.run([compiler, *(word for argument in arguments for word in argument.spelled())], check=True)
        else:
            with tempfile.TemporaryDirectory(prefix="ccl-") as folder:
                compile_rewritten(compiler, arguments, Path(folder))
    except subprocess.CalledProcessError as failure:
        return max(failure.returncode, 1)
    except (RewriteError, OSError) as failure:
        print(failure, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
