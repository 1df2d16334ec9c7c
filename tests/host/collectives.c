/* What the data calls refuse, and what they leave alone. tests/device/host_*.hip check their results in depth. */
#include <stdlib.h>

#include "host/threads.h"
#include "support/shim.h"

enum { BYTES = 2 << 20, WORDS = BYTES / sizeof(int) };

/* Two ranks that one thread drives. */
struct pair {
  ncclComm_t comms[2];
  hipStream_t streams[2];
  int* memory[2];
};

static bool open_pair(struct pair* pair, int first_device, int second_device) {
  const int devices[] = {first_device, second_device};
  for (int rank = 0; rank < 2; rank++) {
    EXPECT_HIP(hipSetDevice(devices[rank]));
    EXPECT_HIP(hipStreamCreateWithFlags(&pair->streams[rank], hipStreamNonBlocking));
    EXPECT_HIP(hipMalloc((void**)&pair->memory[rank], BYTES));
  }
  return EXPECT_OK(ncclCommInitAll(pair->comms, 2, devices));
}

static void close_pair(const struct pair* pair) {
  for (int rank = 0; rank < 2; rank++) {
    EXPECT_HIP(hipStreamDestroy(pair->streams[rank]));
    EXPECT_OK(ncclCommFinalize(pair->comms[rank]));
    EXPECT_OK(ncclCommDestroy(pair->comms[rank]));
    EXPECT_HIP(hipFree(pair->memory[rank]));
  }
}

/* Sums `count` words in place, and checks the last. A call that had been enqueued on one rank alone would show. */
static void expect_sum(const struct pair* pair, size_t count) {
  for (int rank = 0; rank < 2; rank++) put_word(pair->memory[rank] + count - 1, 20 + rank);
  for (int rank = 0; rank < 2; rank++) {
    int* words = pair->memory[rank];
    NEED(EXPECT_OK(ncclAllReduce(words, words, count, ncclInt, ncclSum, pair->comms[rank], pair->streams[rank])));
  }
  for (int rank = 0; rank < 2; rank++) {
    ncclResult_t error = ncclInternalError;
    EXPECT_HIP(hipStreamSynchronize(pair->streams[rank]));
    EXPECT_EQ(get_word(pair->memory[rank] + count - 1), 41);
    EXPECT_OK(ncclCommGetAsyncError(pair->comms[rank], &error));
    EXPECT_OK(error);
  }
}

enum entry {
  ALL_REDUCE = 1 << 0,
  REDUCE = 1 << 1,
  REDUCE_SCATTER = 1 << 2,
  BROADCAST = 1 << 3,
  BCAST = 1 << 4,
  ALL_GATHER = 1 << 5,
  GATHER = 1 << 6,
  SCATTER = 1 << 7,
  ALL_TO_ALL = 1 << 8,
  SEND = 1 << 9,
  RECV = 1 << 10,
  EVERY = (1 << 11) - 1,
  WITH_OP = ALL_REDUCE | REDUCE | REDUCE_SCATTER,
  WITH_ROOT = REDUCE | BROADCAST | BCAST | GATHER | SCATTER,
  WITH_SEND = EVERY & ~(BCAST | RECV),
  WITH_RECV = EVERY & ~SEND,
  SENDS_BLOCKS = REDUCE_SCATTER | SCATTER | ALL_TO_ALL,
  RECEIVES_BLOCKS = ALL_GATHER | GATHER | ALL_TO_ALL
};

struct arguments {
  void* send;
  void* recv;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  /* Or the peer. */
  int root;
  ncclComm_t comm;
  hipStream_t stream;
};

static ncclResult_t call(int entry, struct arguments a) {
  /* clang-format off */
  switch (entry) {
    case ALL_REDUCE: return ncclAllReduce(a.send, a.recv, a.count, a.type, a.op, a.comm, a.stream);
    case REDUCE: return ncclReduce(a.send, a.recv, a.count, a.type, a.op, a.root, a.comm, a.stream);
    case REDUCE_SCATTER: return ncclReduceScatter(a.send, a.recv, a.count, a.type, a.op, a.comm, a.stream);
    case BROADCAST: return ncclBroadcast(a.send, a.recv, a.count, a.type, a.root, a.comm, a.stream);
    case BCAST: return ncclBcast(a.recv, a.count, a.type, a.root, a.comm, a.stream);
    case ALL_GATHER: return ncclAllGather(a.send, a.recv, a.count, a.type, a.comm, a.stream);
    case GATHER: return ncclGather(a.send, a.recv, a.count, a.type, a.root, a.comm, a.stream);
    case SCATTER: return ncclScatter(a.send, a.recv, a.count, a.type, a.root, a.comm, a.stream);
    case ALL_TO_ALL: return ncclAlltoAll(a.send, a.recv, a.count, a.type, a.comm, a.stream);
    case SEND: return ncclSend(a.send, a.count, a.type, a.root, a.comm, a.stream);
    default: return ncclRecv(a.recv, a.count, a.type, a.root, a.comm, a.stream);
  }
  /* clang-format on */
}

static struct arguments good_arguments(const struct pair* pair, int rank) {
  int* words = pair->memory[rank];
  return (struct arguments){words, words + WORDS / 2, 8, ncclInt, ncclSum, 0, pair->comms[rank], pair->streams[rank]};
}

/* Each of `entries` refuses `usual` with one field changed. The caller has that name in scope. */
#define EXPECT_REFUSED(entries, field, value, words)                                     \
  for (int entry = 1; entry < EVERY; entry *= 2) {                                       \
    struct arguments odd = usual;                                                        \
    odd.field = (value);                                                                 \
    if (entry & (entries)) EXPECT_ERROR(call(entry, odd), ncclInvalidArgument, (words)); \
  }

static void refuse_bad_values(struct arguments usual) {
  EXPECT_REFUSED(EVERY, type, (ncclDataType_t)-1, "type");
  EXPECT_REFUSED(EVERY, type, ncclNumTypes, "type");
  EXPECT_REFUSED(WITH_OP, op, (ncclRedOp_t)-1, "op");
  EXPECT_REFUSED(WITH_OP, op, ncclNumOps, "op");
  EXPECT_REFUSED(WITH_OP, op, ncclMaxRedOp, "op");
  EXPECT_REFUSED(WITH_ROOT, root, -1, "root");
  EXPECT_REFUSED(WITH_ROOT, root, 2, "root");
  EXPECT_REFUSED(SEND | RECV, root, -1, "peer");
  EXPECT_REFUSED(SEND | RECV, root, 2, "peer");
  EXPECT_REFUSED(EVERY, comm, NULL, "NULL");
}

static void refuse_bad_buffers(struct arguments usual) {
  static int pageable[16];
  EXPECT_REFUSED(WITH_SEND, send, NULL, "NULL");
  EXPECT_REFUSED(WITH_RECV, recv, NULL, "NULL");
  EXPECT_REFUSED(WITH_SEND, send, (char*)usual.send + 2, "aligned");
  EXPECT_REFUSED(WITH_RECV, recv, (char*)usual.recv + 1, "aligned");
  EXPECT_REFUSED(WITH_SEND, send, pageable, "not device memory");
  EXPECT_REFUSED(WITH_RECV, recv, pageable, "not device memory");

  EXPECT_REFUSED(WITH_SEND & WITH_RECV, recv, (int*)usual.send + 1, "overlap");
  EXPECT_REFUSED(WITH_SEND & WITH_RECV, send, (int*)usual.recv + 7, "overlap");
  /* These would be in place on rank 1. */
  EXPECT_REFUSED(SENDS_BLOCKS, recv, (int*)usual.send + 8, "overlap");
  EXPECT_REFUSED(RECEIVES_BLOCKS, send, (int*)usual.recv + 8, "overlap");

  /* In bytes, these wrap to 4 and, with a block for each rank, to 8. */
  EXPECT_REFUSED(EVERY, count, SIZE_MAX / 4 + 2, "count");
  EXPECT_REFUSED(SENDS_BLOCKS | RECEIVES_BLOCKS, count, SIZE_MAX / 8 + 2, "count");
  EXPECT_REFUSED(EVERY, count, SIZE_MAX, "count");
}

/* Past the end of a hipMalloc there may lie another, so this maps half of a reserved range. */
static void refuse_short_buffers(struct arguments usual) {
  const hipMemAllocationProp properties = {.type = hipMemAllocationTypePinned,
                                           .location = {hipMemLocationTypeDevice, 0}};
  const hipMemAccessDesc access = {properties.location, hipMemAccessFlagsProtReadWrite};
  hipMemGenericAllocationHandle_t handle;
  void* range;
  NEED(EXPECT_HIP(hipMemAddressReserve(&range, 2 * BYTES, 0, NULL, 0)));
  NEED(EXPECT_HIP(hipMemCreate(&handle, BYTES, &properties, 0)));
  NEED(EXPECT_HIP(hipMemMap(range, BYTES, 0, handle, 0)));
  NEED(EXPECT_HIP(hipMemSetAccess(range, BYTES, &access, 1)));
  int* const end = (int*)range + WORDS;
  EXPECT_REFUSED(WITH_SEND, send, end - 7, "past the end");
  EXPECT_REFUSED(WITH_RECV, recv, end - 7, "past the end");
  EXPECT_REFUSED(SENDS_BLOCKS, send, end - 15, "past the end");
  EXPECT_REFUSED(RECEIVES_BLOCKS, recv, end - 15, "past the end");
  EXPECT_HIP(hipMemUnmap(range, BYTES));
  EXPECT_HIP(hipMemRelease(handle));
  EXPECT_HIP(hipMemAddressFree(range, 2 * BYTES));
}

static void refuse_bad_ops(struct arguments usual, ncclComm_t other) {
  int scalar = 3;
  ncclRedOp_t op;
  ncclComm_t comm = usual.comm;
  const ncclScalarResidence_t host = ncclScalarHostImmediate;
  EXPECT_ERROR(ncclRedOpCreatePreMulSum(NULL, &scalar, ncclInt, host, comm), ncclInvalidArgument, "NULL");
  EXPECT_ERROR(ncclRedOpCreatePreMulSum(&op, NULL, ncclInt, host, comm), ncclInvalidArgument, "scalar");
  EXPECT_ERROR(ncclRedOpCreatePreMulSum(&op, &scalar, ncclNumTypes, host, comm), ncclInvalidArgument, "type");
  EXPECT_ERROR(ncclRedOpCreatePreMulSum(&op, &scalar, ncclInt, 2, comm), ncclInvalidArgument, "residence");
  EXPECT_ERROR(ncclRedOpCreatePreMulSum(&op, &scalar, ncclInt, ncclScalarDevice, comm), ncclInvalidArgument, "scalar");
  EXPECT_ERROR(ncclRedOpCreatePreMulSum(&op, &scalar, ncclInt, host, NULL), ncclInvalidArgument, "NULL");
  EXPECT_ERROR(ncclRedOpDestroy(ncclSum, comm), ncclInvalidArgument, "op");

  NEED(EXPECT_OK(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat, host, comm)));
  EXPECT(op > ncclNumOps);
  EXPECT_REFUSED(WITH_OP, op, op, "type");
  EXPECT_ERROR(ncclRedOpDestroy(op, other), ncclInvalidArgument, "op");
  EXPECT_OK(ncclRedOpDestroy(op, comm));
  EXPECT_ERROR(ncclRedOpDestroy(op, comm), ncclInvalidArgument, "op");
  usual.type = ncclFloat;
  EXPECT_REFUSED(WITH_OP, op, op, "op");
}

/* The group's good calls are dropped too, or they would leave one rank a call ahead. */
static void refuse_a_group(const struct pair* pair) {
  const struct arguments usual = good_arguments(pair, 1);
  EXPECT_OK(ncclGroupStart());
  EXPECT_OK(call(ALL_REDUCE, good_arguments(pair, 0)));
  EXPECT_REFUSED(ALL_REDUCE, send, NULL, "NULL");
  EXPECT_OK(call(SEND, usual));
  EXPECT_ERROR(ncclGroupEnd(), ncclInvalidArgument, "NULL");
}

TEST("a data call refuses each bad argument, and the communicator stays usable") {
  struct pair pair;
  NEED(open_pair(&pair, 0, 1 % device_count()));
  struct arguments usual = good_arguments(&pair, 0);
  refuse_bad_values(usual);
  refuse_bad_buffers(usual);
  refuse_short_buffers(usual);
  refuse_bad_ops(usual, pair.comms[1]);
  refuse_a_group(&pair);
  expect_sum(&pair, 8);

  ncclWindow_t windows[2];
  ncclGroupStart();
  for (int rank = 0; rank < 2; rank++) {
    EXPECT_OK(ncclCommWindowRegister(pair.comms[rank], pair.memory[rank], BYTES, &windows[rank], 0));
  }
  for (int rank = 0; rank < 2; rank++) EXPECT_OK(call(ALL_REDUCE, good_arguments(&pair, rank)));
  EXPECT_OK(ncclGroupEnd());
  for (int rank = 0; rank < 2; rank++) EXPECT_HIP(hipStreamSynchronize(pair.streams[rank]));
  EXPECT_EQ(get_word((int*)usual.recv + 7), 2 * 41);
  refuse_bad_buffers(usual);
  expect_sum(&pair, WORDS);
  EXPECT_OK(ncclCommWindowDeregister(pair.comms[0], windows[0]));
  expect_sum(&pair, WORDS);

  struct arguments empty = usual;
  empty.count = 0;
  refuse_bad_values(empty);

  close_pair(&pair);
  EXPECT_REFUSED(EVERY, comm, pair.comms[0], "destroyed");
}

TEST("buffers may be pinned or managed, and NULL if they are empty") {
  struct pair pair;
  NEED(open_pair(&pair, 0, 1 % device_count()));
  for (int entry = 1; entry < SEND; entry *= 2) {
    for (int rank = 0; rank < 2; rank++) {
      EXPECT_OK(call(entry, (struct arguments){.comm = pair.comms[rank], .stream = pair.streams[rank]}));
    }
  }
  for (int rank = 0; rank < 2; rank++) EXPECT_HIP(hipStreamSynchronize(pair.streams[rank]));
  struct pair other = pair;
  NEED(EXPECT_HIP(hipHostMalloc((void**)&other.memory[0], BYTES, hipHostMallocPortable | hipHostMallocMapped)));
  NEED(EXPECT_HIP(hipMallocManaged((void**)&other.memory[1], BYTES, hipMemAttachGlobal)));
  expect_sum(&other, 8);
  expect_sum(&other, WORDS);
  EXPECT_HIP(hipHostFree(other.memory[0]));
  EXPECT_HIP(hipFree(other.memory[1]));
  close_pair(&pair);
}

TEST("ranks of one process on one device need a stream each") {
  struct pair pair;
  NEED(open_pair(&pair, 0, 0));
  struct arguments first = good_arguments(&pair, 0);
  struct arguments second = good_arguments(&pair, 1);
  second.stream = NULL;
  EXPECT_ERROR(call(ALL_REDUCE, second), ncclInvalidUsage, "null stream");
  EXPECT_ERROR(call(RECV, second), ncclInvalidUsage, "null stream");

  EXPECT_OK(call(ALL_REDUCE, first));
  second.stream = first.stream;
  EXPECT_ERROR(call(ALL_REDUCE, second), ncclInvalidUsage, "stream");
  EXPECT_OK(call(ALL_REDUCE, good_arguments(&pair, 1)));
  for (int rank = 0; rank < 2; rank++) EXPECT_HIP(hipStreamSynchronize(pair.streams[rank]));

  /* With nothing pending, they may trade streams. */
  struct pair traded = pair;
  for (int rank = 0; rank < 2; rank++) traded.streams[rank] = pair.streams[1 - rank];
  expect_sum(&traded, 8);
  close_pair(&pair);
}

TEST("a stream of another device is refused, in a group too") {
  if (device_count() < 2) {
    shim_skip("it needs two devices");
    return;
  }
  struct pair pair;
  NEED(open_pair(&pair, 0, 1));
  struct arguments usual = good_arguments(&pair, 1);
  EXPECT_REFUSED(EVERY, stream, pair.streams[0], "stream");
  expect_sum(&pair, 8);

  EXPECT_OK(ncclGroupStart());
  EXPECT_OK(call(ALL_REDUCE, good_arguments(&pair, 0)));
  EXPECT_REFUSED(ALL_REDUCE, stream, pair.streams[0], "stream");
  EXPECT_ERROR(ncclGroupEnd(), ncclInvalidArgument, "stream");
  expect_sum(&pair, 8);
  close_pair(&pair);
}

TEST("a group that fails when a part of it is enqueued stops the communicator") {
  struct pair pair;
  struct pair other;
  NEED(open_pair(&pair, 0, 0));
  NEED(open_pair(&other, 0, 0));
  /* Rank 0's first call is pending on its stream, which only the group's end finds unfit for rank 1. */
  struct arguments first = good_arguments(&pair, 0), second = good_arguments(&pair, 1);
  EXPECT_OK(call(ALL_REDUCE, first));
  second.stream = first.stream;
  EXPECT_OK(ncclGroupStart());
  EXPECT_OK(call(ALL_REDUCE, good_arguments(&other, 0)));
  EXPECT_OK(call(ALL_REDUCE, second));
  EXPECT_OK(call(ALL_REDUCE, good_arguments(&other, 1)));
  EXPECT_ERROR(ncclGroupEnd(), ncclInvalidUsage, "share a device and a stream");

  EXPECT_ERROR(call(ALL_REDUCE, good_arguments(&other, 1)), ncclInvalidUsage, "only a part of a group");
  EXPECT_HIP(hipStreamSynchronize(other.streams[0]));
  EXPECT_HIP(hipStreamSynchronize(pair.streams[0]));
  for (int rank = 0; rank < 2; rank++) {
    EXPECT_OK(ncclCommAbort(pair.comms[rank]));
    EXPECT_OK(ncclCommAbort(other.comms[rank]));
  }
  for (int rank = 0; rank < 4; rank++) {
    EXPECT_HIP(hipStreamDestroy((rank < 2 ? pair : other).streams[rank % 2]));
    EXPECT_HIP(hipFree((rank < 2 ? pair : other).memory[rank % 2]));
  }
}

static void scale_and_sum(struct rank* self) {
  enum { OPS = 100 };
  int* words;
  hipStream_t stream;
  ncclRedOp_t ops[OPS];
  NEED(EXPECT_OK(ncclMemAlloc((void**)&words, (OPS + 1) * sizeof(int))));
  NEED(EXPECT_HIP(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking)));
  put_word(words + OPS, 1 + self->rank);
  for (int i = 0; i < OPS; i++) {
    int scalar = i + self->rank;
    EXPECT_OK(ncclRedOpCreatePreMulSum(&ops[i], &scalar, ncclInt, ncclScalarHostImmediate, self->comm));
  }
  meet(self);
  for (int i = 0; i < OPS; i++) {
    EXPECT_OK(ncclAllReduce(words + OPS, words + i, 1, ncclInt, ops[i], self->comm, stream));
    if (i % 2 == 0) EXPECT_OK(ncclRedOpDestroy(ops[i], self->comm)); /* The communicator takes the rest with it. */
  }
  EXPECT_HIP(hipStreamSynchronize(stream));
  meet(self);
  for (int i = 0; i < OPS; i++) EXPECT_EQ(get_word(words + i), i + 2 * (i + 1));
  EXPECT_HIP(hipStreamDestroy(stream));
  EXPECT_OK(ncclMemFree(words));
}

TEST("ranks on threads keep many ops at once") { run_ranks(2, scale_and_sum, NULL); }

#ifdef __HIP_PLATFORM_CPU__
static bool touched_device_0(void) { return cclCpuDeviceTouched(0); }
#else
static bool touched_device_0(void) { return false; }
#endif

static void* open_on_devices_1_and_2(void* pair) { return open_pair(pair, 1, 2) ? pair : NULL; }

static void call_on_devices_1_and_2(void) {
  if (device_count() < 3 || touched_device_0()) {
    shim_skip("it needs three devices, and a process that has not used the first");
    return;
  }
  struct pair pair;
  pthread_t thread;
  void* opened;
  NEED(EXPECT_EQ(pthread_create(&thread, NULL, open_on_devices_1_and_2, &pair), 0));
  pthread_join(thread, &opened);
  NEED(opened);
  for (int entry = 1; entry < RECV; entry *= 2) {
    for (int grouped = 0; grouped < 2; grouped++) {
      if (grouped) ncclGroupStart();
      for (int rank = 0; rank < 2; rank++) {
        struct arguments arguments = good_arguments(&pair, rank);
        if (grouped) arguments.stream = NULL;
        if (entry == SEND) arguments.root = 1 - rank;
        EXPECT_OK(call(entry == SEND && rank == 1 ? RECV : entry, arguments));
      }
      if (grouped) EXPECT_OK(ncclGroupEnd());
    }
  }
  for (int rank = 0; rank < 2; rank++) EXPECT_OK(ncclCommDestroy(pair.comms[rank]));
  int current = -1;
  EXPECT(EXPECT_HIP(hipGetDevice(&current)) && current == 0);
  EXPECT(!touched_device_0());
  for (int rank = 0; rank < 2; rank++) {
    EXPECT_HIP(hipStreamDestroy(pair.streams[rank]));
    EXPECT_HIP(hipFree(pair.memory[rank]));
  }
}

TEST("data calls on devices 1 and 2 leave device 0, and the caller's choice, alone") { call_on_devices_1_and_2(); }

TEST("the proxies of ranks on devices 1 and 2 leave device 0 alone") {
  if (!CCL_TEST_UCX) {
    shim_skip("the proxy needs UCX, which this build lacks: install libucx-dev");
    return;
  }
  setenv("NCCL_LSA_TEAM_SIZE", "1", 1);
  call_on_devices_1_and_2();
  unsetenv("NCCL_LSA_TEAM_SIZE");
}

TEST("a threshold or a DDA setting that is malformed is refused by name") {
  const char* const settings[][2] = {
      {"CCL_ONE_SHOT_BYTES", "-2"},     {"CCL_TWO_SHOT_BYTES", "2147483648"}, {"CCL_REDUCE_SCATTER_BYTES", "1K"},
      {"CCL_ALL_GATHER_BYTES", "many"}, {"CCL_ALL_TO_ALL_BYTES", "1.5"},      {"CCL_BROADCAST_BYTES", "0x10"},
      {"RCCL_DDA_ENABLE", "yes"},       {"RCCL_DDA_NRANKS_RELAX", "on"},      {"CCL_DDA_SCRATCH_BYTES", "-1"}};
  for (size_t i = 0; i < sizeof settings / sizeof settings[0]; i++) {
    ncclComm_t comm;
    setenv(settings[i][0], settings[i][1], 1);
    EXPECT_ERROR(ncclCommInitAll(&comm, 1, NULL), ncclInvalidArgument, settings[i][0]);
    unsetenv(settings[i][0]);
  }
}
