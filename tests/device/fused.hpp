// What the tests of the fused operations share.
#pragma once

#include <ccl_host/fused.h>

#include "device/host_model.hpp"
#include "device/host_reference.hpp"

namespace test::host {

inline float plus(float a, float b) { return combine(ncclSum, a, b); }
inline float times(float a, float b) { return combine(ncclProd, a, b); }

/// An element of the model of an array of any float type.
inline float get(modelled_job& ranks, int rank, const array& of, ncclDataType_t type, size_t index) {
  return with_type(type, [&](auto value) {
    std::memcpy(static_cast<void*>(&value), ranks.model(rank, of) + index * sizeof value, sizeof value);
    return static_cast<float>(widen(value));
  });
}

inline void set(modelled_job& ranks, int rank, const array& of, ncclDataType_t type, size_t index, float wide) {
  with_type(type, [&](auto zero) {
    const auto value = round_to<decltype(zero)>(wide);
    std::memcpy(ranks.model(rank, of) + index * sizeof value, &value, sizeof value);
  });
}

template <class T>
T* address_of(const modelled_job& ranks, int rank, const array& of) {
  return reinterpret_cast<T*>(ranks.address(rank, of));
}

inline float scale_for(float peak) { return std::max(peak / 448, 0x1p-126F); }

/// Requires that every rank's stream drains, and that its error has the `words`; and `error`, on `culprit`.
inline void require_stopped(const job& ranks, int culprit, ncclResult_t error, const std::string& words) {
  ranks.sync();
  for (int turn = 0; turn < ranks.size(); ++turn) {
    const int rank = (culprit + turn) % ranks.size();
    CAPTURE(rank, words);
    ncclResult_t found = ncclSuccess;
    REQUIRE(eventually(
        [&] { return ncclCommGetAsyncError(ranks.comm(rank), &found) == ncclSuccess && found != ncclSuccess; }));
    REQUIRE(last_error_has(words));
    if (rank == culprit) REQUIRE(found == error);
  }
}

/// A devComm for each rank with GIN and one resource, which `ask(rank, handle, node)` requests.
template <class Handle>
struct resourced {
  std::vector<Handle> handles;
  std::vector<ncclDevComm> dev_comms;

  template <class Ask>
  resourced(const job& ranks, Ask ask) : handles(ranks.size()), dev_comms(ranks.size()) {
    std::vector<ncclDevResourceRequirements> nodes(ranks.size());
    for (int rank = 0; rank < ranks.size(); ++rank) ask(rank, &handles[rank], &nodes[rank]);
    ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
    ncclGroupStart();
    for (int rank = 0; rank < ranks.size(); ++rank) {
      requirements.resourceRequirementsList = &nodes[rank];
      ncclDevCommCreate(ranks.comm(rank), &requirements, &dev_comms[rank]);
    }
    REQUIRE_OK(ncclGroupEnd());
  }
};

}  // namespace test::host
