/* The unique id: where a job's ranks meet, and the secret that lets them in. */
#include <ccl_host/comm.h>
#include <string.h>

#include "base/system.h"
#include "bootstrap/member.h"

/* This never changes, so that a rank of any version can reach the hub and learn that their versions differ. */
struct invitation {
  uint64_t magic;
  uint64_t host;
  struct ccl_secret secret;
  union ccl_address address;
  uint32_t zero;
  /* Over all of the above: a damaged id must not send the secret to some other address. */
  uint64_t checksum;
};

_Static_assert(sizeof(struct invitation) <= NCCL_UNIQUE_ID_BYTES, "the invitation must fit a unique id");

static uint64_t checksum_of(const struct invitation* invitation) {
  return ccl_hash(0, invitation, offsetof(struct invitation, checksum));
}

static bool is_intact(const struct invitation* invitation) {
  const sa_family_t family = invitation->address.any.sa_family;
  return invitation->magic == CCL_WIRE_MAGIC && invitation->checksum == checksum_of(invitation) &&
         (family == AF_INET || family == AF_INET6);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  if (!id) return ccl_fail_null("id");
  struct invitation invitation = {.magic = CCL_WIRE_MAGIC};
  struct ccl_identity identity;
  int listener;
  CCL_TRY(ccl_identify(&identity));
  CCL_TRY(ccl_random(&invitation.secret, sizeof invitation.secret));
  CCL_TRY(ccl_address_choose(&invitation.address));
  CCL_TRY(ccl_listen(&invitation.address, &listener));
  const ncclResult_t result = ccl_hub_start_meeting(listener, &invitation.secret);
  if (result != ncclSuccess) {
    ccl_close(&listener);
    return result;
  }
  invitation.host = identity.host;
  invitation.checksum = checksum_of(&invitation);
  memset(id, 0, sizeof *id);
  memcpy(id->internal, &invitation, sizeof invitation);
  ccl_info("ranks will meet at %s", ccl_address_format(&invitation.address).text);
  return ncclSuccess;
}

ncclResult_t ccl_bootstrap_meet(const ncclUniqueId* id, int rank, int nranks, const struct ccl_bootstrap_owner* owner,
                                struct ccl_bootstrap** meeting) {
  struct invitation invitation;
  memcpy(&invitation, id->internal, sizeof invitation);
  if (!is_intact(&invitation)) {
    return ccl_fail(ncclInvalidArgument,
                    "rank %d's unique id is damaged, or did not come from ccl's ncclGetUniqueId; pass on all %d bytes",
                    rank, NCCL_UNIQUE_ID_BYTES);
  }
  struct ccl_identity identity;
  if (ccl_address_is_loopback(&invitation.address) && ccl_identify(&identity) == ncclSuccess &&
      identity.host != invitation.host) {
    return ccl_fail(ncclInvalidUsage,
                    "rank %d is on another host or network namespace than the unique id, which listens on loopback; "
                    "set NCCL_SOCKET_IFNAME where ncclGetUniqueId is called",
                    rank);
  }

  /* The meeting's end, once the ranks have moved on, is no stop. */
  const struct ccl_bootstrap_owner guest = {.timeout_ms = owner->timeout_ms, .aborting = owner->aborting};
  struct ccl_bootstrap* member;
  CCL_TRY(ccl_member_new(rank, nranks, &guest, &member));
  member->self.secret = invitation.secret;
  const ncclResult_t result = ccl_member_connect(member, &invitation.address, owner->aborting);
  if (result == ncclSuccess) {
    *meeting = member;
  } else {
    ccl_bootstrap_close(member);
  }
  return result;
}
