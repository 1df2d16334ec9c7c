// The buffers that a devComm's requirements asked for. The getters behave as those of window.hpp.
#pragma once

#include <ccl_device/sym_ptr.hpp>
#include <ccl_device/window.hpp>

/// Where the buffer lies in `resourceWindow`.
CCL_HOST_DEVICE constexpr size_t ncclGetResourceBufferOffset(ncclDevResourceHandle handle) {
  return size_t{handle} * CCL_LINE_BYTES;
}

CCL_HOST_DEVICE ncclSymPtr<char> ncclGetResourceBuffer(const ncclDevComm& comm, ncclDevResourceHandle handle) {
  return {comm.resourceWindow, ncclGetResourceBufferOffset(handle)};
}

CCL_DEVICE void* ncclGetResourceBufferLocalPointer(const ncclDevComm& comm, ncclDevResourceHandle handle) {
  return ccl::arch::in_global_memory(comm.ccl.resources) + ncclGetResourceBufferOffset(handle);
}

CCL_DEVICE void* ncclGetResourceBufferLsaPointer(const ncclDevComm& comm, ncclDevResourceHandle handle, int peer) {
  return ncclGetResourceBuffer(comm, handle).lsaPtr(peer);
}

CCL_DEVICE void* ncclGetResourceBufferPeerPointer(const ncclDevComm& comm, ncclDevResourceHandle handle, ncclTeam team,
                                                  int peer) {
  return ncclGetResourceBuffer(comm, handle).peerPtr(team, peer);
}

CCL_DEVICE void* ncclGetResourceBufferMultimemPointer(const ncclDevComm& comm, ncclDevResourceHandle handle,
                                                      ncclMultimemHandle multimem) {
  return ncclGetResourceBuffer(comm, handle).multimemPtr(multimem);
}

CCL_DEVICE void* ncclGetResourceBufferLsaMultimemPointer(const ncclDevComm& comm, ncclDevResourceHandle handle) {
  return ncclGetResourceBuffer(comm, handle).lsaMultimemPtr(comm);
}
