"""Reads a kernel of AMD assembly as a graph, and checks a barrier's ordering on every path through it."""

import re
from dataclasses import dataclass

LOAD = r"(global|flat)_load_"
STORE = r"(global|flat)_store_"
ATOMIC_ADD = r"(global|flat)_atomic_add_"
SIXTEEN_BYTES = r"(dwordx4|b128) "
BLOCK_BARRIER = r"s_barrier"
LOADS_ARE_DONE = r"s_waitcnt .*vmcnt\(0\)"
PAUSE = r"s_sleep"


@dataclass(frozen=True)
class SystemScope:
    """The instructions that order at system scope, as patterns."""

    write_back: str | None
    stores_are_done: str
    store_bits: str
    load_bits: str
    invalidate: tuple[str, ...]


GFX94X = SystemScope("buffer_wbl2 sc0 sc1$", LOADS_ARE_DONE, " sc0 sc1", " sc0 sc1", ("buffer_inv sc0 sc1$",))
SYSTEM_SCOPE = {
    "gfx90a": SystemScope("buffer_wbl2$", LOADS_ARE_DONE, "", " glc", ("buffer_invl2", "buffer_wbinvl1_vol")),
    "gfx942": GFX94X,
    "gfx950": GFX94X,
    "gfx1100": SystemScope(None, "s_waitcnt_vscnt null, 0x0", "", " glc", ("buffer_gl1_inv", "buffer_gl0_inv")),
}


class Kernel:
    """Instructions are known by their positions."""

    def __init__(self, assembly, name):
        body = re.search(rf"^{name}:.*?^\.Lfunc_end", assembly, re.MULTILINE | re.DOTALL)[0]
        self.scratch_bytes = int(re.search(r"\.amdhsa_private_segment_fixed_size (\d+)", body)[1])
        self.code, self.labels = [], {}
        for line in body.splitlines():
            text = line.split(";")[0].strip()
            if text.endswith(":"):
                self.labels[text[:-1]] = len(self.code)
            elif text and not text.startswith("."):
                self.code.append(text)

    def find(self, pattern):
        return {at for at, text in enumerate(self.code) if re.match(pattern, text)}

    def holds_only_fences(self, first, end):
        return first < end and all(re.match("buffer_wbl2|s_waitcnt|s_nop", text) for text in self.code[first:end])

    def successors(self, at):
        operation, *operands = self.code[at].split()
        taken = [self.labels[operands[0]]] if operation.startswith(("s_branch", "s_cbranch")) else []
        if operation == "s_cbranch_execz" and self.holds_only_fences(at + 1, taken[0]):
            # Waves that send no arrival skip the fence. Which lanes those are is beyond a graph: the same source is
            # run for that on the other backends.
            return [at + 1]
        return taken if operation in ("s_branch", "s_endpgm") else [*taken, at + 1]

    def reach(self, starts, stop=None):
        """All that can run after `starts`, on paths that end at the first instruction that matches `stop`."""
        ends = self.find(stop) if stop else set()
        seen, pending = set(), [after for at in starts for after in self.successors(at)]
        while pending:
            at = pending.pop()
            if at not in seen and at < len(self.code):
                seen.add(at)
                pending += [] if at in ends else self.successors(at)
        return seen


def release_faults(kernel, scope, arrival=STORE):
    """A payload, the kernel's first 16-byte store, must be visible before an arrival: a write ahead of the polls."""
    payload = {min(kernel.find(STORE + SIXTEEN_BYTES))}
    barriers = kernel.reach(payload, BLOCK_BARRIER) & kernel.find(BLOCK_BARRIER)
    stores = kernel.reach(barriers, f"{scope.invalidate[0]}|{BLOCK_BARRIER}") & kernel.find(arrival)
    arrivals = {at for at in stores if kernel.reach({at}) & kernel.find(PAUSE)}
    assert barriers and arrivals, "this is not the shape of a barrier kernel"

    # A rank also notes its round for itself, at a narrower scope.
    arrivals = {at for at in arrivals if scope.store_bits in kernel.code[at]}
    faults = [] if arrivals else ["no arrival has the cache bits of system scope"]
    if kernel.reach(payload, scope.stores_are_done) & barriers:
        faults.append("a wave meets its block before its stores are done")
    fences = barriers
    if scope.write_back:
        if kernel.reach(barriers, scope.write_back) & arrivals:
            faults.append("an arrival has no release before it")
        fences = kernel.find(scope.write_back)
    if kernel.reach(fences, scope.stores_are_done) & arrivals:
        faults.append("an arrival does not wait for the release")
    return faults


def acquire_faults(kernel, scope):
    """Polls must load past the caches. Before the block goes on, the last is waited for and the caches are emptied."""
    faults = []
    pauses = kernel.find(PAUSE)
    assert pauses, "this is not the shape of a barrier kernel"
    if any(kernel.reach(pauses, step) & kernel.find(BLOCK_BARRIER) for step in scope.invalidate):
        faults.append("a poll has no acquire after it")

    polls = [kernel.reach({pause}, LOAD) & kernel.find(f"{LOAD}.*{scope.load_bits}") for pause in pauses]
    if not all(polls):
        faults.append("a poll lacks the cache bits of system scope")
    if kernel.reach(set().union(*polls), LOADS_ARE_DONE) & kernel.find(scope.invalidate[0]):
        faults.append("an acquire does not wait for its poll")
    return faults
