// What programs that were written for NCCL do around its headers.
#pragma once

#include "nccl.h"
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
#include "nccl_device.h"
#endif

#include <cstdio>
#include <cstdlib>

#if NCCL_MAJOR != 2 || NCCL_MINOR < 30 || NCCL_VERSION_CODE != NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH)
#error "the version macros disagree"
#endif
#if NCCL_VERSION(2, 7, 0) != 2700 || NCCL_VERSION(2, 9, 0) != 20900
#error "versions up to 2.8 have a shorter code"
#endif

// So that one binary also starts with an older library.
#pragma weak ncclAlltoAll
#pragma weak ncclCommWindowRegister
#pragma weak ncclCommWindowDeregister
#pragma weak ncclDevCommCreate
#pragma weak ncclDevCommDestroy
#pragma weak ncclCommQueryProperties
extern "C" char const* ncclGetLastError(ncclComm_t comm);

#if defined(WARP_SIZE) || defined(DIVUP) || defined(NCCLCHECK) || defined(CUDACHECK) || defined(NCCL_WEAK) || \
    defined(NCCL_DEVICE_CTA_COUNT) || defined(NCCL_DEVICE_THREADS_PER_CTA)
#error "the headers define a macro that belongs to programs"
#endif
#define WARP_SIZE 32
#define DIVUP(x, y) (((x) + (y)-1) / (y))
#define NCCL_DEVICE_CTA_COUNT 2
#define NCCL_DEVICE_THREADS_PER_CTA (2 * WARP_SIZE)
#define NCCLCHECK(call) require((call) == ncclSuccess, #call)
#define CUDACHECK(call) require((call) == GPU(Success), #call)

// As variables, these clash with anything of the same name in the headers.
inline int multimemLoadSum, multimemStore, vectorAdd, barrier, timer, Barrier;

// nccl.h brings the runtime's header.
#ifdef CUDART_VERSION
#define GPU(name) cuda##name
#else
#define GPU(name) hip##name
#endif

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "%s failed. %s\n", what, ncclGetLastError(nullptr));
  std::_Exit(1);
}

constexpr int kRanks = 2, kBlock = 100, kCount = kRanks * kBlock;

struct Rank {
  int device;
  ncclComm_t comm;
  ncclDevComm dev_comm;
  ncclWindow_t window;
  GPU(Stream_t) stream;
  float *shared, *plain;
};

/// Sums the first `count` elements of all ranks' windows into `plain`.
void launch_sum(const Rank& rank, int count);
ncclResult_t exchange(const Rank& rank);
