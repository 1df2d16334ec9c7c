/* Collective steps, and the split that is made of them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "bootstrap/member.h"

enum {
  ABORT_CHECK_MS = 20,
  /* The hub times steps out, and names who is absent. A member gives up by itself only if the hub stays silent. */
  HUB_GRACE_MS = 2000
};

int ccl_bootstrap_rank(const struct ccl_bootstrap* bootstrap) { return bootstrap->self.rank; }
int ccl_bootstrap_size(const struct ccl_bootstrap* bootstrap) { return bootstrap->self.nranks; }

/* The verdict on the current step, if it has come. Drops those on steps that this rank did not wait for. */
static struct ccl_verdict* find_verdict(struct ccl_bootstrap* member) {
  struct ccl_verdict* verdict;
  while ((verdict = STAILQ_FIRST(&member->verdicts)) && verdict->step != member->step) {
    if ((int32_t)(verdict->step - member->step) > 0) return NULL;
    STAILQ_REMOVE_HEAD(&member->verdicts, next);
    free(verdict->records);
    free(verdict);
  }
  return verdict;
}

/* Why the current step cannot succeed, or a success if it still can. The caller holds the lock. */
static struct ccl_error known_failure(struct ccl_bootstrap* member) {
  const struct ccl_verdict* verdict = find_verdict(member);
  if (verdict) return verdict->error;
  return *member->owner.aborting ? ccl_wire_abort(member->self.rank) : member->end;
}

ncclResult_t ccl_bootstrap_foresee(struct ccl_bootstrap* bootstrap) {
  pthread_mutex_lock(&bootstrap->lock);
  const struct ccl_error error = known_failure(bootstrap);
  pthread_mutex_unlock(&bootstrap->lock);
  bootstrap->foresaw = error.result != ncclSuccess;
  return ccl_error_raise(&error);
}

static ncclResult_t await_verdict(struct ccl_bootstrap* member, const char* call, size_t bytes, void* all) {
  const int64_t deadline = ccl_now_ms() + member->self.timeout_ms + HUB_GRACE_MS;
  struct ccl_error error;
  struct ccl_verdict* verdict = NULL;
  pthread_mutex_lock(&member->lock);
  while ((error = known_failure(member)).result == ncclSuccess && !(verdict = find_verdict(member))) {
    if (ccl_now_ms() >= deadline) {
      /* The hub may yet let the others pass, so this rank cannot count on being in step with them again. */
      member->end = ccl_error_make(ncclTimeout, "%s got no answer in %d ms (CCL_TIMEOUT_MS) from %s", call,
                                   member->self.timeout_ms,
                                   member->addresses ? "rank 0's process" : "the process that made the unique id");
    } else {
      ccl_cond_wait_ms(&member->changed, &member->lock, ABORT_CHECK_MS);
    }
  }
  if (verdict && verdict->length != bytes * (size_t)member->self.nranks) {
    error = ccl_error_make(ncclInternalError, "%s got a bootstrap message of the wrong size", call);
  } else if (verdict && all) {
    memcpy(all, &verdict->records, sizeof verdict->records);
    verdict->records = NULL;
  }
  pthread_mutex_unlock(&member->lock);
  return error.result == ncclSuccess ? ncclSuccess : ccl_fail(error.result, "%s", error.text);
}

ncclResult_t ccl_bootstrap_gather(struct ccl_bootstrap* bootstrap, const char* call, ncclResult_t mine,
                                  const void* record, size_t bytes, void* all) {
  ncclResult_t result = mine;
  if (mine != ncclSuccess && !bootstrap->foresaw) {
    const struct ccl_error error =
        ccl_error_make(mine, "%s failed on rank %d: %s", call, bootstrap->self.rank, ccl_error_capture(mine).text);
    ccl_member_send(bootstrap, CCL_FAILED, bootstrap->step, &error, sizeof error);
    ccl_error_raise(&error);
  } else if (mine == ncclSuccess && (result = ccl_bootstrap_foresee(bootstrap)) == ncclSuccess) {
    struct ccl_record message = {0};
    snprintf(message.call, sizeof message.call, "%s", call);
    if (bytes > 0) memcpy(message.data, record, bytes);
    ccl_member_send(bootstrap, CCL_RECORD, bootstrap->step, &message, sizeof message.call + bytes);
    result = await_verdict(bootstrap, call, bytes, all);
  }
  bootstrap->foresaw = false;
  bootstrap->step++;
  return result;
}

ncclResult_t ccl_bootstrap_gather_long(struct ccl_bootstrap* bootstrap, const char* call, const void* record,
                                       size_t bytes, size_t longest, char** gathered) {
  const size_t nranks = (size_t)bootstrap->self.nranks;
  char* all = calloc(nranks, longest);
  if (!all) return ccl_bootstrap_agree(bootstrap, call, ccl_fail_memory("the ranks' records"));
  char* mine = memcpy(all + (size_t)bootstrap->self.rank * longest, record, bytes);
  for (size_t at = 0; at < longest; at += CCL_MAX_RECORD_BYTES) {
    const size_t part = longest - at < CCL_MAX_RECORD_BYTES ? longest - at : CCL_MAX_RECORD_BYTES;
    char* parts = NULL;
    const ncclResult_t result = ccl_bootstrap_gather(bootstrap, call, ncclSuccess, mine + at, part, &parts);
    if (!parts) {
      free(all);
      return result;
    }
    for (size_t rank = 0; rank < nranks; rank++) memcpy(all + rank * longest + at, parts + rank * part, part);
    free(parts);
  }
  *gathered = all;
  return ncclSuccess;
}

struct application {
  int32_t color;
  int32_t key;
  int32_t parent_rank;
  union ccl_address address;
  /* The child uses its rank 0's. */
  struct ccl_secret secret;
};

static int by_key(const void* left, const void* right) {
  const struct application* a = left;
  const struct application* b = right;
  if (a->key != b->key) return a->key < b->key ? -1 : 1;
  return a->parent_rank - b->parent_rank;
}

/* Finds this rank's place among those of its colour, and joins their hub. */
static ncclResult_t settle(struct ccl_bootstrap* child, const struct application* mine, struct application* all,
                           int count) {
  int nranks = 0;
  for (int i = 0; i < count; i++) {
    if (all[i].parent_rank != i || (i == mine->parent_rank && all[i].color != mine->color)) {
      return ccl_fail(ncclInternalError, "the bootstrap has passed on a malformed record of rank %d", i);
    }
    if (all[i].color == mine->color) all[nranks++] = all[i];
  }
  qsort(all, (size_t)nranks, sizeof *all, by_key);
  child->addresses = calloc((unsigned)count, sizeof *child->addresses);
  if (!child->addresses) return ccl_fail_memory("the ranks' addresses");
  for (int rank = 0; rank < nranks; rank++) {
    child->addresses[rank] = all[rank].address;
    if (all[rank].parent_rank == mine->parent_rank) child->self.rank = rank;
  }
  child->self.nranks = nranks;
  child->self.secret = all[0].secret;
  return child->self.rank == 0 ? ccl_hub_start(child->listener, &child->self, NULL, &child->hub) : ncclSuccess;
}

ncclResult_t ccl_bootstrap_split(struct ccl_bootstrap* parent, const char* call, ncclResult_t mine, int color, int key,
                                 const struct ccl_bootstrap_owner* owner, struct ccl_bootstrap** created) {
  struct application application = {.color = color, .key = key, .parent_rank = parent->self.rank};
  struct ccl_bootstrap* child = NULL;
  application.address = parent->local;
  ncclResult_t result = mine;
  if (result == ncclSuccess && color >= 0) result = ccl_member_new(0, 0, owner, &child);
  if (result == ncclSuccess && child) result = ccl_listen(&application.address, &child->listener);
  if (result == ncclSuccess && child) result = ccl_random(&application.secret, sizeof application.secret);

  /* The parent vouches for each stage, so that no rank dials a hub that failed to start, or waits for one that did. */
  struct application* all = NULL;
  result = ccl_bootstrap_gather(parent, call, result, &application, sizeof application, &all);
  if (result == ncclSuccess) {
    if (child && all) result = settle(child, &application, all, parent->self.nranks);
    result = ccl_bootstrap_agree(parent, call, result);
  }
  if (result == ncclSuccess) {
    if (child) result = ccl_member_connect(child, &child->addresses[0], parent->owner.aborting);
    result = ccl_bootstrap_agree(parent, call, result);
  }
  free(all);
  if (result == ncclSuccess) {
    *created = child;
  } else {
    ccl_bootstrap_close(child);
  }
  return result;
}
