/* The local call that takes a window from a communicator. */
#include "api/batch.h"
#include "base/device.h"
#include "comm/window.h"
#include "gin/gin.h"

struct deregistration {
  ncclComm_t comm;
  ncclWindow_t handle;
};

static ncclResult_t deregister(void* argument) {
  const struct deregistration* request = argument;
  struct ccl_window* window;
  CCL_TRY(ccl_window_find(request->comm, request->handle, &window));
  if (!window->internal) return ccl_window_deregister(request->comm, window);
  return ccl_fail(ncclInvalidArgument, "%p is a devComm's resource window, which goes with ncclDevCommDestroy",
                  (void*)request->handle);
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win) {
  if (win && ccl_batch_uses(comm)) {
    return ccl_fail(ncclInvalidUsage,
                    "the open group has calls that may use this window; deregister it after ncclGroupEnd");
  }
  CCL_TRY(ccl_comm_acquire_ready(comm));
  struct deregistration request = {comm, win};
  ccl_gin_settle(comm);
  pthread_mutex_lock(&comm->lock);
  const ncclResult_t result = win ? ccl_on_device(comm->device, deregister, &request) : ncclSuccess;
  pthread_mutex_unlock(&comm->lock);
  ccl_gin_settle(comm);
  ccl_comm_release(comm);
  return result;
}
