// The record of a failed wait. It lies in host memory, so that the host can read it while kernels run.
#pragma once

#include <ccl_device/team.hpp>
#include <ccl_device/wait.hpp>

namespace ccl {
namespace detail {

CCL_DEVICE uint32_t* failure_version(const ncclDevComm& comm) {
  return &reinterpret_cast<cclDevCommState*>(comm.ccl.resources)->failureVersion;
}

/// Where a wait failed.
struct failure_site {
  cclPrimitive_t primitive;
  uint32_t index;
  uint32_t round;
  int slot;
  /// The members of `team` that were not heard from, a bit each.
  uint64_t missing;
  ncclTeam team;
};

/// Records a failed wait, and returns its result. One thread calls it. If another is recording just then, that one's
/// record serves as the latest: nobody waits here. `is_missing(member)` stands in for the site's bits.
template <class Missing>
CCL_DEVICE ncclResult_t record_failure(const ncclDevComm& comm, const failure_site& site, Missing is_missing) {
  const ncclResult_t result = stopped(comm) ? ncclRemoteError : ncclTimeout;
  uint32_t* lock = failure_version(comm);
  const uint32_t version = arch::load_relaxed(lock);
  if (version % 2 != 0 || !arch::compare_exchange(lock, version, version + 1)) return result;

  // The fenced stores pair with the acquire loads in last_failure and cclDevCommLastFailure.
  cclFailure_t& record = comm.ccl.failure->failure;
  arch::store_relaxed(&comm.ccl.failure->version, version + 1);
  arch::fence_release();
  arch::store_fenced(reinterpret_cast<int*>(&record.primitive), static_cast<int>(site.primitive));
  arch::store_fenced(reinterpret_cast<int*>(&record.result), static_cast<int>(result));
  arch::store_fenced(&record.index, site.index);
  arch::store_fenced(&record.round, site.round);
  arch::store_fenced(&record.slot, site.slot);
  int count = 0;
  CCL_NO_UNROLL
  for (int member = 0; member < site.team.nRanks; ++member) {
    if (!is_missing(member) || count++ >= CCL_FAILURE_MAX_RANKS) continue;
    arch::store_fenced(&record.missing[count - 1], ncclTeamRankToWorld(comm, site.team, member));
  }
  arch::store_fenced(&record.nMissing, count);
  arch::fence_release();
  arch::store_fenced(&comm.ccl.failure->version, version + 2);
  arch::fence_release();  // The next writer's odd version must not be overtaken by this even one.
  arch::store_fenced(lock, version + 2);
  return result;
}

CCL_DEVICE ncclResult_t record_failure(const ncclDevComm& comm, const failure_site& site) {
  return record_failure(comm, site, [&](int member) { return (site.missing >> member & 1) != 0; });
}

}  // namespace detail

/// The latest failed wait on this rank's `comm`, by any block of this or an earlier kernel. If there was none,
/// `primitive` is cclPrimitiveNone.
///
/// Callers:  any thread. It reads host memory, so it takes several microseconds.
/// Ordering: the record is whole, and no older than a failure that a wait has returned to the caller.
CCL_DEVICE cclFailure_t last_failure(const ncclDevComm& comm) {
  const cclFailure_t& record = comm.ccl.failure->failure;
  for (;; arch::pause()) {
    const uint32_t version = arch::load_acquire(detail::failure_version(comm));
    cclFailure_t copy = {};
    copy.primitive = static_cast<cclPrimitive_t>(arch::load_acquire(reinterpret_cast<const int*>(&record.primitive)));
    copy.result = static_cast<ncclResult_t>(arch::load_acquire(reinterpret_cast<const int*>(&record.result)));
    copy.index = arch::load_acquire(&record.index);
    copy.round = arch::load_acquire(&record.round);
    copy.slot = arch::load_acquire(&record.slot);
    copy.nMissing = arch::load_acquire(&record.nMissing);
    for (int i = 0; i < copy.nMissing && i < CCL_FAILURE_MAX_RANKS; ++i) {
      copy.missing[i] = arch::load_acquire(&record.missing[i]);
    }
    if (version % 2 == 0 && arch::load_acquire(detail::failure_version(comm)) == version) return copy;
  }
}

}  // namespace ccl
