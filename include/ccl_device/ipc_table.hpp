// Lookup by address, in the process-wide IPC table and among a communicator's windows.
//
// Callers:  any thread, also while the host changes the table. An entry that stays in it is always found, and whole.
// Cost:     one acquire load for each entry passed, newest first: look up once, outside the loop.
#pragma once

#include <ccl_host/dev_comm.h>
#include <ccl_host/layout.h>

#include <ccl_device/arch/memory.hpp>

namespace ccl::detail {

/// Returns what `read(entry, &found)` finds in the first entry for which it is true; 0 if there is none.
///
/// The host fills a hole by copying the last entry down before it withdraws the original. A scan that runs downwards
/// therefore meets one or the other, and may skip whatever is being rewritten.
template <class Read>
CCL_DEVICE uintptr_t scan_entries(const ncclGinAnvilIpcBufEntry* table, int count, Read read) {
  for (int i = count - 1; i >= 0; --i) {
    const ncclGinAnvilIpcBufEntry& entry = table[i];
    const uint64_t version = arch::load_acquire(&entry.cclVersion);
    uintptr_t found = 0;
    if (version % 2 != 0 || !read(entry, &found)) continue;
    if (arch::load_acquire(&entry.cclVersion) == version) return found;
    ++i;  // What was moved in meanwhile may be the entry sought.
  }
  return 0;
}

/// Returns `read(entry, offset)` for the entry that holds all `length` bytes at `address`; 0 if there is none.
template <class Read>
CCL_DEVICE uintptr_t find_entry(const ncclGinAnvilIpcBufEntry* table, int count, const void* address, size_t length,
                                Read read) {
  return scan_entries(table, count, [&](const ncclGinAnvilIpcBufEntry& entry, uintptr_t* found) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - arch::load_acquire(&entry.local_base);
    const size_t size = arch::load_acquire(&entry.length);
    if (offset >= size || length > size - offset) return false;
    *found = read(entry, offset);
    return true;
  });
}

}  // namespace ccl::detail

namespace ccl {

/// Where `peer` has the `length` bytes at the local `address`. Null for a miss, a range that runs past its entry, or
/// a peer that the entry lacks.
CCL_DEVICE void* ipc_lookup(const ncclGinAnvilIpcBufEntry* table, int count, const void* address, size_t length,
                            int peer) {
  if (peer < 0 || peer >= NCCL_GIN_ANVIL_IPC_MAX_RANKS) return nullptr;
  const auto remote = [peer](const ncclGinAnvilIpcBufEntry& entry, uintptr_t offset) -> uintptr_t {
    const uintptr_t base = arch::load_acquire(&entry.remote_bases[peer]);
    return base == 0 ? 0 : base + offset;
  };
  return reinterpret_cast<void*>(detail::find_entry(table, count, address, length, remote));
}

/// The same through the device copy of a tracked context.
CCL_DEVICE void* ipc_lookup(const ncclGinAnvilSdmaGPUContext* context, const void* address, size_t length, int peer) {
  const int count = arch::load_acquire(&context->ipcTableCount);  // The host sets the table before the count.
  return ipc_lookup(arch::load_acquire(&context->ipcTable), count, address, length, peer);
}

/// The same among the windows of `comm`'s communicator, by LSA rank.
CCL_DEVICE void* ipc_lookup(const ncclDevComm& comm, const void* address, size_t length, int lsa_peer) {
  const cclCommState* state = comm.ccl.state;
  return ipc_lookup(state->windows, arch::load_acquire(&state->windowCount), address, length, lsa_peer);
}

/// A number other than 0 that names a window alike on all ranks, for a kernel that tells a peer where its data is.
CCL_DEVICE uint32_t window_id(ncclWindow_t window) { return arch::load_constant(&window->id); }

/// The window of `comm`'s communicator with that number, or null. Like any handle, it serves until the
/// window is deregistered on this rank.
CCL_DEVICE ncclWindow_t window_by_id(const ncclDevComm& comm, uint32_t id) {
  const cclCommState* state = comm.ccl.state;
  const auto has_id = [id](const ncclGinAnvilIpcBufEntry& entry, uintptr_t* found) {
    const ncclWindow_t window = arch::load_acquire(&entry.cclWindow);
    *found = reinterpret_cast<uintptr_t>(window);
    return window != nullptr && arch::load_acquire(&window->id) == id;
  };
  return reinterpret_cast<ncclWindow_t>(
      detail::scan_entries(state->windows, arch::load_acquire(&state->windowCount), has_id));
}

}  // namespace ccl

/// A window of the communicator that holds the local `address`, or null. It does not synchronize the coop.
template <class Coop>
CCL_DEVICE ncclWindow_t ncclFindWindow(Coop, const ncclDevComm& comm, const void* address) {
  const cclCommState* state = comm.ccl.state;
  const auto window = [](const ncclGinAnvilIpcBufEntry& entry, uintptr_t) {
    return reinterpret_cast<uintptr_t>(ccl::arch::load_acquire(&entry.cclWindow));
  };
  const int count = ccl::arch::load_acquire(&state->windowCount);
  return reinterpret_cast<ncclWindow_t>(ccl::detail::find_entry(state->windows, count, address, 1, window));
}
