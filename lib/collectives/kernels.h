/* The library's kernels, and what they are given. */
#pragma once

#include <ccl_host/workspace.h>

CCL_BEGIN_C

/* Stores `lsa_rank + 1` into 32-bit word `lsa_rank` of every member's part of the window. */
hipError_t ccl_launch_greeting(ncclWindow_t window, int lsa_rank, int lsa_size, hipStream_t stream);

/* On cpu each thread is a fiber, and more of them only add switches. */
#if defined(__HIP_PLATFORM_CPU__)
enum { CCL_MOST_THREADS = 32, CCL_MOST_BLOCKS = 3 };
#else
enum { CCL_MOST_THREADS = 512, CCL_MOST_BLOCKS = 64 };
#endif

/* As in ccl::dda::algorithm. */
enum ccl_algorithm { CCL_ONE_SHOT = 1, CCL_TWO_SHOT, CCL_DIRECT };

struct ccl_array {
  void* address;
  /* NULL if it lies in none. */
  ncclWindow_t window;
  size_t offset;
};

/* A collective. Each block takes `share` elements. */
struct ccl_work {
  struct ccl_array send;
  struct ccl_array recv;
  size_t count;
  /* 0 makes the kernel do nothing. */
  size_t share;
  cclKind_t kind;
  int root;
  ncclDataType_t type;
  /* ncclNumOps stands for a sum of the inputs times the scalar, which is at `scalar_address` unless that is NULL. */
  ncclRedOp_t op;
  const void* scalar_address;
  uint64_t scalar;
  enum ccl_algorithm algorithm;
  bool admits_next;
};

/* These give a kernel that takes an ncclDevComm, a cclWorkspaceHandle and a struct ccl_work. */

/* Sums of the three usual float types in one LSA team have a kernel for each algorithm. NULL for the other types. */
const void* ccl_sum_kernel(ncclDataType_t type, enum ccl_algorithm algorithm);
const void* ccl_integer_kernel(ncclDataType_t type, bool through_gin);
const void* ccl_float_kernel(ncclDataType_t type, bool through_gin);
/* For the kinds that do not reduce. */
const void* ccl_move_kernel(size_t element_bytes, enum ccl_algorithm algorithm, bool through_gin);

/*
 * Sends and receives. Each ordered pair of ranks has lanes, and each lane has CCL_PORT_SLOTS slots at the receiver. A
 * slot begins with a line that says which send fills it. With several LSA teams the sender has the same slots again.
 */
enum { CCL_PORT_SLOTS = 2, CCL_MOST_TRANSFERS = 128 };

struct ccl_ports {
  ncclDevResourceHandle_t slots;
  /* For each peer and lane: how many slots it has filled here, and how many of this rank's it has emptied. */
  ncclGinSignal_t signals;
  uint32_t lanes;
  /* With the first line. */
  uint32_t slot_bytes;
};

struct ccl_transfer {
  char* address;
  size_t count;
  int16_t peer;
  uint8_t type;
  uint8_t element_bytes;
  /* Lane l is served by the l-th block after this one. */
  uint8_t first_block;
  bool sends;
  /* Whether it comes after the one before it, to or from the same peer. */
  bool follows;
};

struct ccl_transfers {
  int count;
  struct ccl_transfer at[CCL_MOST_TRANSFERS];
};

/* It takes an ncclDevComm, a struct ccl_ports and a struct ccl_transfers. */
const void* ccl_transfer_kernel(void);

/* Whether, on the current device, a kernel can start before the one ahead of it has ended. */
bool ccl_kernel_overlaps(const void* kernel);

hipError_t ccl_launch(const void* kernel, int blocks, int threads, void** arguments, bool overlaps, hipStream_t stream);

CCL_END_C
