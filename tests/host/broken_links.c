/* Devices that cannot reach each other, or only claim to. The CPU runtime's calls are interposed to make them so. */
#include <dlfcn.h>
#include <stdatomic.h>

#include "host/threads.h"
#include "support/shim.h"

#ifdef __HIP_PLATFORM_CPU__

static atomic_bool device_0_loses_stores, only_pairs_are_linked;

hipError_t hipLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
                           hipStream_t stream) {
  int device = -1;
  if (device_0_loses_stores && hipGetDevice(&device) == hipSuccess && device == 0) return hipSuccess;
  hipError_t (*real)(const void*, dim3, dim3, void**, size_t, hipStream_t);
  *(void**)&real = dlsym(RTLD_NEXT, "cclHipLaunchKernel");
  return real(kernel, grid, block, arguments, shared, stream);
}

hipError_t hipDeviceCanAccessPeer(int* can, int device, int peer) {
  hipError_t (*real)(int*, int, int);
  *(void**)&real = dlsym(RTLD_NEXT, "cclHipDeviceCanAccessPeer");
  const hipError_t error = real(can, device, peer);
  if (only_pairs_are_linked && device / 2 != peer / 2) *can = 0;
  return error;
}

static void fail_to_init(struct rank* self) {
  ncclComm_t comm;
  EXPECT_ERROR(ncclCommInitRank(&comm, self->size, self->id, self->rank), ncclSystemError,
               "stores from rank 0 do not arrive at rank");
}

static void expect_team(struct rank* self) {
  EXPECT_EQ(ncclTeamLsa(self->comm).nRanks, *(const int*)self->context);
  expect_usable(self->comm);
}

static void lose_stores(void) {
  device_0_loses_stores = true;
  run_threads(3, fail_to_init, NULL);
  device_0_loses_stores = false;
  run_ranks(3, expect_team, &(int){3});
}

static void link_only_pairs(void) {
  only_pairs_are_linked = true;
  run_ranks(4, expect_team, &(int){2});
  only_pairs_are_linked = false;
}

#else

static void lose_stores(void) { shim_skip("only the CPU runtime's devices can be made to fail"); }
static void link_only_pairs(void) { lose_stores(); }

#endif

TEST("stores that are lost in spite of peer access fail the init on all ranks") { lose_stores(); }
TEST("devices with no peer access fall into separate LSA teams") { link_only_pairs(); }
