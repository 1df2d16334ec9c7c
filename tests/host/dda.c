/* RCCL's DDA entry points: when they call themselves eligible, what they refuse, and what they compute. */
#include <ccl_host/alloc.h>
#include <stdlib.h>

#include "host/threads.h"
#include "support/shim.h"

enum entry { ALL_REDUCE = 1, REDUCE_SCATTER = 2, ALL_GATHER = 4, ALL_TO_ALL = 8, EVERY = 15 };

/* Nothing lies behind it, and it is aligned to no element. */
static void* const fake = (void*)0x1001;

/* The entry points whose predicates are true. */
static int eligible(ncclComm_t comm, size_t count, ncclDataType_t type, ncclRedOp_t op) {
  return ALL_REDUCE * ncclAllReduceDdaIpcEligible(comm, fake, fake, count, type, op) +
         REDUCE_SCATTER * ncclReduceScatterDdaIpcEligible(comm, fake, NULL, count, type, op) +
         ALL_GATHER * ncclAllGatherDdaIpcEligible(comm, NULL, fake, count, type) +
         ALL_TO_ALL * ncclAllToAllDdaIpcEligible(comm, NULL, NULL, count, type);
}

static ncclResult_t call(int entry, const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                         ncclComm_t comm, hipStream_t stream) {
  if (entry == ALL_REDUCE) return ncclAllReduceDdaIpc(send, recv, count, type, op, comm, stream);
  if (entry == REDUCE_SCATTER) return ncclReduceScatterDdaIpc(send, recv, count, type, op, comm, stream);
  if (entry == ALL_GATHER) return ncclAllGatherDdaIpc(send, recv, count, type, comm, stream);
  return ncclAllToAllDdaIpc(send, recv, count, type, comm, stream);
}

#define EXPECT_REFUSED(entries, count, type, op, result, words)                                               \
  for (int entry = 1; entry < EVERY; entry *= 2) {                                                            \
    if (entry & (entries)) EXPECT_ERROR(call(entry, fake, fake, count, type, op, comm, NULL), result, words); \
  }

static float input(int rank, size_t i) { return (float)(rank * 4099 + (int)(i % 4093)); }

static float output(int entry, const struct rank* self, size_t count, size_t i) {
  const size_t own_block = (size_t)self->rank * count;
  if (entry == ALL_GATHER) return input((int)(i / count), i % count);
  if (entry == ALL_TO_ALL) return input((int)(i / count), own_block + i % count);
  float sum = 0;
  for (int rank = 0; rank < self->size; rank++) sum += input(rank, entry == ALL_REDUCE ? i : own_block + i);
  return sum;
}

/* Runs the four entry points, and ncclAllReduce in their place if they are turned off. */
static void expect_results(const struct rank* self, size_t count, bool enabled) {
  const size_t all = count * (size_t)self->size;
  float* host = malloc(all * sizeof(float));
  float* memory = NULL;
  hipStream_t stream = NULL;
  EXPECT_OK(ncclMemAlloc((void**)&memory, 2 * all * sizeof(float)));
  EXPECT_HIP(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  for (size_t i = 0; i < all; i++) host[i] = input(self->rank, i);
  EXPECT_OK(cclMemcpy(memory, host, all, sizeof(float)));
  for (int entry = 1; entry <= (enabled ? ALL_TO_ALL : ALL_REDUCE); entry *= 2) {
    const size_t received = entry >= ALL_GATHER ? all : count;
    meet(self);
    EXPECT_OK(enabled ? call(entry, memory, memory + all, count, ncclFloat, ncclSum, self->comm, stream)
                      : ncclAllReduce(memory, memory + all, count, ncclFloat, ncclSum, self->comm, stream));
    EXPECT_HIP(hipStreamSynchronize(stream));
    meet(self);
    EXPECT_OK(cclMemcpy(host, memory + all, received, sizeof(float)));
    size_t wrong = 0;
    for (size_t i = 0; i < received; i++) wrong += host[i] != output(entry, self, count, i);
    EXPECT_EQ(wrong, 0);
  }
  EXPECT_HIP(hipStreamDestroy(stream));
  EXPECT_OK(ncclMemFree(memory));
  free(host);
}

static void use_the_defaults(struct rank* self) {
  ncclComm_t comm = self->comm;
  const size_t counts[] = {0, 2, 3, 4, 5, 131072, 131073, (8 << 20) / 8 / sizeof(float)};
  for (size_t i = 0; i < sizeof counts / sizeof counts[0]; i++) {
    EXPECT_EQ(eligible(comm, counts[i], ncclFloat, ncclSum), counts[i] >= 4 ? EVERY : 0);
  }
  EXPECT_EQ(eligible(comm, 7, ncclHalf, ncclSum), 0);
  EXPECT_EQ(eligible(comm, 8, ncclHalf, ncclSum), EVERY);
  EXPECT_EQ(eligible(comm, (8 << 20) / 2, ncclBfloat16, ncclSum) & (ALL_REDUCE | ALL_GATHER), ALL_REDUCE | ALL_GATHER);
  /* In bytes, these wrap to 16: by themselves, and with a block for each rank. */
  EXPECT_EQ(eligible(comm, SIZE_MAX / 4 + 5, ncclFloat, ncclSum), 0);
  EXPECT_EQ(eligible(comm, SIZE_MAX / 16 + 2, ncclHalf, ncclSum), 0);
  EXPECT_REFUSED(EVERY, SIZE_MAX / 4 + 5, ncclFloat, ncclSum, ncclInvalidArgument, "CCL_DDA_SCRATCH_BYTES");

  for (int type = -1; type <= ncclNumTypes; type++) {
    const bool served = type == ncclFloat32 || type == ncclFloat16 || type == ncclBfloat16;
    EXPECT_EQ(eligible(comm, 64, type, ncclSum), served ? EVERY : 0);
    EXPECT_REFUSED(served ? 0 : EVERY, 64, type, ncclSum, ncclInvalidArgument, "type");
  }
  for (int op = ncclProd; op <= ncclNumOps; op++) {
    EXPECT_EQ(eligible(comm, 64, ncclFloat, op), ALL_GATHER | ALL_TO_ALL);
    EXPECT_REFUSED(ALL_REDUCE | REDUCE_SCATTER, 64, ncclFloat, op, ncclInvalidArgument, "op");
  }
  expect_results(self, 5, true);
  expect_results(self, 131073, true);

  meet(self);
  if (self->rank == 0) {
    EXPECT_OK(ncclCommAbort(comm));
    self->comm = NULL;
  } else {
    EXPECT_EQ(await_error(comm), ncclRemoteError);
  }
  EXPECT_EQ(eligible(comm, 64, ncclFloat, ncclSum), 0);
}

TEST("eight ranks are eligible for DDA within RCCL's envelope, until they are stopped") {
  ncclComm_t comm = NULL;
  EXPECT_EQ(eligible(comm, 64, ncclFloat, ncclSum), 0);
  EXPECT_REFUSED(EVERY, 64, ncclFloat, ncclSum, ncclInvalidArgument, "NULL");
  run_ranks(8, use_the_defaults, NULL);
}

static void expect_eligible(struct rank* self) {
  EXPECT_EQ(eligible(self->comm, 64, ncclFloat, ncclSum), *(int*)self->context);
}

static void run_expecting(int ranks, int entries) { run_ranks(ranks, expect_eligible, &entries); }

TEST("RCCL_DDA_NRANKS_RELAX admits one LSA team of 2 to 8 ranks") {
#ifdef __HIP_PLATFORM_CPU__
  run_expecting(2, 0);
  run_expecting(7, 0);
  setenv("RCCL_DDA_NRANKS_RELAX", "1", 1);
  for (int ranks = 1; ranks <= 9; ranks++) run_expecting(ranks, ranks >= 2 && ranks <= 8 ? EVERY : 0);
  setenv("NCCL_LSA_TEAM_SIZE", "4", 1);
  run_expecting(8, 0);
  unsetenv("NCCL_LSA_TEAM_SIZE");
  unsetenv("RCCL_DDA_NRANKS_RELAX");
#else
  run_expecting(2, 0); /* An init on a GPU is slow, and the rule is the same. */
#endif
}

static void meet_the_limit(struct rank* self) {
  ncclComm_t comm = self->comm;
  EXPECT_EQ(eligible(comm, 125, ncclFloat, ncclSum), EVERY);
  EXPECT_EQ(eligible(comm, 126, ncclFloat, ncclSum), ALL_REDUCE | ALL_GATHER);
  EXPECT_EQ(eligible(comm, 500, ncclHalf, ncclSum), ALL_REDUCE | ALL_GATHER);
  EXPECT_EQ(eligible(comm, 501, ncclHalf, ncclSum), 0);
  EXPECT_REFUSED(REDUCE_SCATTER | ALL_TO_ALL, 126, ncclFloat, ncclSum, ncclInvalidArgument, "CCL_DDA_SCRATCH_BYTES");
  EXPECT_REFUSED(EVERY, 251, ncclFloat, ncclSum, ncclInvalidArgument, "CCL_DDA_SCRATCH_BYTES");
  expect_results(self, 125, true);
}

static void do_without_scratch(struct rank* self) {
  ncclComm_t comm = self->comm;
  EXPECT_EQ(eligible(comm, 4, ncclFloat, ncclSum), 0);
  EXPECT_REFUSED(EVERY, 4, ncclFloat, ncclSum, ncclInvalidArgument, "CCL_DDA_SCRATCH_BYTES");
  expect_results(self, 1000, false);
}

TEST("CCL_DDA_SCRATCH_BYTES bounds the DDA entry points alone") {
  setenv("RCCL_DDA_NRANKS_RELAX", "1", 1);
  setenv("CCL_DDA_SCRATCH_BYTES", "1000", 1);
  run_ranks(2, meet_the_limit, NULL);
  setenv("CCL_DDA_SCRATCH_BYTES", "0", 1);
  run_ranks(2, do_without_scratch, NULL);
  unsetenv("CCL_DDA_SCRATCH_BYTES");
  unsetenv("RCCL_DDA_NRANKS_RELAX");
}

static void be_turned_off(struct rank* self) {
  ncclComm_t comm = self->comm;
  const size_t huge = (size_t)1 << 50;
  EXPECT_EQ(eligible(comm, 64, ncclFloat, ncclSum), 0);
  EXPECT_REFUSED(EVERY, huge, ncclInt, ncclSum, ncclInvalidArgument, "type");
  EXPECT_REFUSED(ALL_REDUCE | REDUCE_SCATTER, huge, ncclFloat, ncclMax, ncclInvalidArgument, "op");
  EXPECT_REFUSED(EVERY, huge, ncclFloat, ncclSum, ncclInvalidUsage, "RCCL_DDA_ENABLE");
  expect_results(self, 1000, false);
}

TEST("RCCL_DDA_ENABLE=0 turns off the DDA entry points alone, and is checked between type and size") {
  setenv("RCCL_DDA_NRANKS_RELAX", "1", 1);
  setenv("RCCL_DDA_ENABLE", "0", 1);
  run_ranks(2, be_turned_off, NULL);
  unsetenv("RCCL_DDA_ENABLE");
  unsetenv("RCCL_DDA_NRANKS_RELAX");
}
