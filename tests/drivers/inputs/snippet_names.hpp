// The names that the manual's C++ snippets use without declaring them. A snippet may declare its own over these.
#include <nccl_device.h>

extern int nranks, rank, peer, next, blocks, threads;
extern size_t n, i, bytes, offset, byte_offset, shared_bytes, elements;
extern float scale, partial, partial_loss, *x, *out, *residual, *src, *dst, *pointer;
extern int* flag;
extern const void* kernel;

extern ncclDevComm dev_comm;
extern ncclDevCommRequirements requirements;
extern ncclDevResourceRequirements node;
extern cclWorkspaceHandle workspace;
extern ncclWindow_t window, inbox, outbox;
extern ncclTeam team, world;
extern ncclCoopCta block, coop;
extern ncclGin gin;
extern ncclLsaBarrierSession<ncclCoopCta> barrier;
extern cuda::memory_order order;
extern ccl::sum op;
extern ccl::dda::unchanged epilogue;
