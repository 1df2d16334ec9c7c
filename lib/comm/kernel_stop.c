/* Puts a kernel's reason for a stop into words, and tells the other ranks. */
#include <stdio.h>
#include <string.h>

#include "base/names.h"
#include "comm/comm.h"

struct call {
  unsigned long long count;
  unsigned kind, type, op, root, algorithm, sizes;
  char text[128];
};

static unsigned field(const struct cclCall* call, enum cclCallField first, enum cclCallField end) {
  return (unsigned)(call->fields >> first & ((UINT64_C(1) << (end - first)) - 1));
}

static struct call unpack(const struct cclCall* packed) {
  struct call call = {.count = packed->count,
                      .kind = field(packed, CCL_KIND_AT, CCL_TYPE_AT),
                      .type = field(packed, CCL_TYPE_AT, CCL_OP_AT),
                      .op = field(packed, CCL_OP_AT, CCL_ROOT_AT),
                      .root = field(packed, CCL_ROOT_AT, CCL_ALGORITHM_AT),
                      .algorithm = field(packed, CCL_ALGORITHM_AT, CCL_SIZES_AT),
                      .sizes = field(packed, CCL_SIZES_AT, CCL_SHARE_AT)};
  const bool reduces = ccl_kind_reduces(call.kind);
  char root[16] = "";
  if (ccl_kind_has_root(call.kind)) snprintf(root, sizeof root, ", root %u", call.root);
  if (call.kind == cclRowsKind) {
    snprintf(call.text, sizeof call.text, "%s (%llu of %llu elements, %s)", ccl_kind_name(call.kind),
             call.count >> CCL_ROW_WIDTH_BITS, call.count % (1U << CCL_ROW_WIDTH_BITS), ccl_type_name(call.type));
    return call;
  }
  snprintf(call.text, sizeof call.text, "%s (count %llu, %s%s%s%s)", ccl_kind_name(call.kind), call.count,
           ccl_type_name(call.type), reduces ? ", " : "", reduces ? ccl_op_name(call.op) : "", root);
  return call;
}

static const char* difference(const struct call* a, const struct call* b) {
  if (a->kind != b->kind && a->kind != cclRecvKind) return "kind";
  if (a->count != b->count) return "count";
  if (a->type != b->type || a->sizes != b->sizes) return "type";
  if (a->op != b->op) return "op";
  if (a->root != b->root) return a->kind == cclRowsKind ? "outputs" : "root";
  return a->kind == cclRowsKind ? "blocks' rows or columns" : "share of the count";
}

static struct ccl_error explain_mismatch(int rank, const struct call* mine, int peer, const struct call* theirs) {
  /* No other call leaves the algorithm automatic. */
  static const char* const algorithms[] = {"that of all_reduce_row", "one_shot", "two_shot", "direct"};
  if (mine->algorithm != theirs->algorithm && strcmp(mine->text, theirs->text) == 0) {
    return ccl_error_make(ncclInvalidUsage,
                          "the ranks' calls differ in their algorithm: for %s, rank %d took %s, and rank %d %s",
                          mine->text, rank, algorithms[mine->algorithm], peer, algorithms[theirs->algorithm]);
  }
  return ccl_error_make(ncclInvalidUsage, "the ranks' calls differ in their %s: rank %d called %s, and rank %d %s",
                        difference(mine, theirs), rank, mine->text, peer, theirs->text);
}

static struct ccl_error explain_complaint(int rank, const struct cclStopSlot* slot) {
  struct ccl_error error = ccl_error_make(ccl_is_failure(slot->result) ? (ncclResult_t)slot->result : ncclInvalidUsage,
                                          "on rank %d, ", rank);
  _Static_assert(
      sizeof "on rank 4095, " + CCL_COMPLAINT_BYTES + CCL_COMPLAINT_NUMBERS * sizeof "-9223372036854775808" <=
          sizeof error.text,
      "any complaint fits");
  size_t used = strlen(error.text);
  const char* rest = slot->text;
  const char* gap;
  for (int i = 0; i < CCL_COMPLAINT_NUMBERS && (gap = strstr(rest, "{}")); i++, rest = gap + 2) {
    used += (size_t)snprintf(error.text + used, sizeof error.text - used, "%.*s%lld", (int)(gap - rest), rest,
                             (long long)slot->numbers[i]);
  }
  snprintf(error.text + used, sizeof error.text - used, "%s", rest);
  return error;
}

static struct ccl_error explain(ncclComm_t comm, uint32_t reason, const struct cclStopSlot* slot) {
  const struct call mine = unpack(&slot->mine);
  const struct call theirs = unpack(&slot->theirs);
  switch (reason) {
    case CCL_STOPPED_BY_ABSENCE:
      return ccl_error_make(ncclTimeout, "rank %d's %s waited %d ms (CCL_TIMEOUT_MS) in vain for rank %d", comm->rank,
                            mine.text, comm->timeout_ms, slot->peer);
    case CCL_STOPPED_BY_MISMATCH: return explain_mismatch(comm->rank, &mine, slot->peer, &theirs);
    case CCL_STOPPED_BY_COMPLAINT: return explain_complaint(comm->rank, slot);
    case CCL_STOPPED_BY_SESSION:
      return ccl_error_make(ncclInvalidUsage,
                            "a kernel of rank %d used the wrong session for its workspace: a team within the LSA team "
                            "needs ccl::dda::session, and any other ccl::dda::gin_session",
                            comm->rank);
    default:
      return ccl_error_make(ncclInvalidUsage,
                            "a kernel of rank %d used GIN on a devComm that was destroyed; let kernels end first",
                            comm->rank);
  }
}

void ccl_comm_heed_kernels(ncclComm_t comm) {
  if (!comm->ready) return;
  const struct cclStopSlot* slot = comm->stop_slot;
  const uint32_t reason = __atomic_load_n(&slot->reason, __ATOMIC_ACQUIRE);
  if (reason <= CCL_STOPPED_BY_HOST || comm->stopped) return;
  const struct ccl_error cause = explain(comm, reason, slot);
  /* No one rank is to blame for calls that differ. */
  const bool is_shared =
      reason == CCL_STOPPED_BY_MISMATCH || (reason == CCL_STOPPED_BY_COMPLAINT && cause.result == ncclInvalidUsage);
  ccl_bootstrap_stop(comm->bootstrap, &cause, is_shared ? cause.result : ncclRemoteError);
}
