/* The collective calls that give a communicator windows and devComms, and the one that stands in for them. */
#include "api/call.h"
#include "comm/window.h"
#include "devcomm/dev_comm.h"

static ncclResult_t run_window(const struct ccl_call* call, ncclResult_t mine) {
  struct ccl_window* window;
  CCL_TRY(ccl_window_register(call->comm, call->name, mine, call->window.buffer, call->window.size, &window));
  *call->window.out = window->handle;
  return ncclSuccess;
}

static ncclResult_t check_window(const void* buff, size_t size, const ncclWindow_t* win, int flags) {
  if (!win || !buff) return ccl_fail_null(win ? "buff" : "win");
  if (size == 0) return ccl_fail(ncclInvalidArgument, "a window's size must be above 0");
  if ((flags & ~(NCCL_WIN_COLL_SYMMETRIC | NCCL_WIN_STRICT_ORDERING)) == 0) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "winFlags is %#x, which has a bit that is none of NCCL_WIN_*", (unsigned)flags);
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win, int winFlags) {
  if (win) *win = NULL;
  CCL_TRY(ccl_comm_acquire_ready(comm));
  ccl_comm_release(comm);
  struct ccl_call call = {
      .name = "ncclCommWindowRegister", .comm = comm, .run = run_window, .window = {buff, size, win}};
  return ccl_submit(&call, check_window(buff, size, win, winFlags));
}

static ncclResult_t run_dev_comm(const struct ccl_call* call, ncclResult_t mine) {
  return ccl_dev_comm_create(call->comm, call->name, mine, call->plan, call->dev_comm);
}

ncclResult_t ccl_submit_dev_comm(const char* name, ncclComm_t comm, ncclResult_t checked,
                                 const ncclDevCommRequirements_t* requirements, struct ccl_plan_layer layer,
                                 ncclDevComm_t* dev_comm) {
  CCL_TRY(ccl_comm_acquire_ready(comm));
  const struct ccl_plan_teams teams = {comm->nranks, comm->lsa_size};
  ccl_comm_release(comm);
  struct ccl_call call = {.name = name, .comm = comm, .run = run_dev_comm, .dev_comm = dev_comm};
  if (checked == ncclSuccess) checked = ccl_plan_make(requirements, &teams, &call.plan);
  if (call.plan) call.plan->summary.layer = layer;
  return ccl_submit(&call, checked);
}

ncclResult_t ncclDevCommCreate(ncclComm_t comm, const ncclDevCommRequirements_t* requirements, ncclDevComm_t* devComm) {
  const ncclResult_t checked =
      requirements && devComm ? ncclSuccess : ccl_fail_null(devComm ? "requirements" : "devComm");
  return ccl_submit_dev_comm(__func__, comm, checked, requirements, (struct ccl_plan_layer){0}, devComm);
}

static ncclResult_t run_failure(const struct ccl_call* call, ncclResult_t mine) {
  return ccl_bootstrap_agree(call->comm->bootstrap, call->name, mine);
}

ncclResult_t cclCommFailSetup(ncclComm_t comm, ncclResult_t result, const char* reason) {
  CCL_TRY(ccl_comm_acquire_ready(comm));
  ccl_comm_release(comm);
  struct ccl_call call = {.name = "a set-up call", .comm = comm, .run = run_failure};
  return ccl_submit(&call, ccl_fail_for_user(result, reason));
}
