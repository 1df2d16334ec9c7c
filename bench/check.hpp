#pragma once

#include <hip/hip_runtime_api.h>
#include <nccl.h>

/// Ends the process, naming the call, unless it succeeds. Peers may be waiting for this rank, so it does not unwind.
#define BENCH_CHECK(call) bench::check(call, #call)

namespace bench {

void check(hipError_t error, const char* call);
void check(ncclResult_t result, const char* call);

}  // namespace bench
