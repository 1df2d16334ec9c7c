// Where and how a coop's collectives run.
#pragma once

#include <ccl_host/call.h>
#include <ccl_host/workspace.h>

#include <ccl_device/arch/launch.hpp>
#include <ccl_device/check.hpp>
#include <ccl_device/wait.hpp>

namespace ccl::dda {

enum class algorithm {
  /// By size, as if each of the workspace's indices were given as much.
  automatic,
  /// Flag-in-data: each value travels with its flag, so there is one trip and no fence.
  one_shot,
  /// Flag-in-data, with each member reducing a share for all. It is `one_shot` but in all_reduce and reduce_to.
  two_shot,
  /// Loads and stores between barriers: on the members' windows, or else on copies in the workspace. Through GIN it is
  /// `two_shot`.
  direct
};

/// One index of a workspace from cclWorkspaceCreateRequirement. A cheap value, which any thread may build.
///
/// Callers:  one coop at a time uses an index.
/// Reuse:    any calls may follow each other for ever, across kernels and graph replays. Nothing needs a reset.
template <bool Gin, bool Timed>
struct CCL_ABI basic_session {
  static constexpr bool kGin = Gin, kTimed = Timed;

  const ncclDevComm& comm;
  const cclWorkspaceHandle& workspace;
  uint32_t index;
  /// The same on every member.
  dda::algorithm algorithm;
  /// Promises that `src` was written before this kernel's launch, which can spare a direct call a fence.
  bool inputs_predate_launch = false;
  /// For a kernel that is launched to overlap the one before it, and touches no memory before its first call. That
  /// call then prepares itself, and waits for the earlier kernel.
  bool overlaps_previous_kernel = false;
  /// Each call then lets a kernel that is launched to overlap this one start.
  bool admits_next_kernel = false;
  /// For a kernel whose calls stand for a larger one: what members compare, and what an error quotes. While `count` is
  /// SIZE_MAX, all three come from the call.
  struct {
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    bool of_rows = false;
  } label = {SIZE_MAX, ncclNumTypes, ncclNumOps, false};
  budget timeout = budget::unlimited();

  /// `dev_comm` and `handle` must outlive the session.
  CCL_DEVICE basic_session(const ncclDevComm& dev_comm, const cclWorkspaceHandle& handle, uint32_t workspace_index,
                           dda::algorithm choice = algorithm::automatic)
      : comm(dev_comm), workspace(handle), index(workspace_index), algorithm(choice) {
    detail::check_below("a workspace's index", index, handle.count);
  }

  /// The same session for calls that give ncclTimeout once they have waited for members for `allowed`.
  ///
  /// Such a call leaves a record for `ccl::last_failure`, and stays open. Repeat it, in this or a later kernel and with
  /// the same arrays, until it succeeds: it goes on where it stopped. Until then peers may use the arrays.
  CCL_DEVICE basic_session<Gin, true> within(budget allowed) const {
    basic_session<Gin, true> timed{comm, workspace, index, algorithm};
    timed.inputs_predate_launch = inputs_predate_launch;
    timed.overlaps_previous_kernel = overlaps_previous_kernel;
    timed.label = {label.count, label.type, label.op, label.of_rows};
    timed.admits_next_kernel = admits_next_kernel;
    timed.timeout = allowed;
    return timed;
  }

  /// Whether a call has timed out and has not been repeated with success. Any thread of the coop may ask.
  CCL_DEVICE bool is_open() const { return arch::load_nearby(&state()->announced) != 0; }

  // The rest is private.

  CCL_DEVICE void await_launch() const {
    if (overlaps_previous_kernel) arch::await_previous_kernel();
    if (admits_next_kernel) arch::admit_next_kernel();
  }

  CCL_DEVICE size_t offset_of(size_t any_index) const {
    return size_t{workspace.bufHandle} * CCL_LINE_BYTES + any_index * workspace.bytes;
  }
  CCL_DEVICE size_t offset() const { return offset_of(index); }
  CCL_DEVICE cclWorkspaceState* state() const {
    return reinterpret_cast<cclWorkspaceState*>(arch::in_global_memory(comm.ccl.resources) + offset());
  }

  /// From cclWorkspaceReserveRows. That of index `workspace.count` is the end of the last.
  CCL_DEVICE float* room_of(uint32_t any_index) const {
    const size_t rooms_at = offset_of(static_cast<size_t>(workspace.count));
    return reinterpret_cast<float*>(comm.ccl.resources + rooms_at) + size_t{any_index} * workspace.rowFloats;
  }
};

/// For a team within the LSA team. A call with the wrong one of the two stops the communicator: the workspace's
/// `usesGin` tells which is right.
using session = basic_session<false, false>;

/// For any other team. It uses the devComm's GIN context 0.
using gin_session = basic_session<true, false>;

}  // namespace ccl::dda
