/*
 * UCX, loaded when the first proxy starts. Loading it patches the C library's mmap and mremap.
 * A program that stays within one LSA team is spared that, and runs where UCX is not installed.
 */
#pragma once

#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

#include "base/error.h"

/* clang-format off */
#define CCL_UCX_FUNCTIONS(F) \
  F(ucp_am_data_release) F(ucp_am_recv_data_nbx) F(ucp_am_send_nbx) F(ucp_cleanup) F(ucp_config_modify) \
  F(ucp_config_read) F(ucp_config_release) F(ucp_context_print_info) F(ucp_ep_close_nbx) F(ucp_ep_create) \
  F(ucp_get_version_string) F(ucp_init_version) \
  F(ucp_request_check_status) F(ucp_request_free) F(ucp_worker_arm) F(ucp_worker_create) F(ucp_worker_destroy) \
  F(ucp_worker_flush_nbx) F(ucp_worker_get_address) F(ucp_worker_get_efd) F(ucp_worker_progress) \
  F(ucp_worker_release_address) F(ucp_worker_set_am_recv_handler) F(ucp_worker_signal) F(ucs_log_push_handler) \
  F(ucs_status_string)
/* clang-format on */

#define CCL_UCX_POINTER(name) __typeof__(name)*(name);

/* Valid once ccl_ucx_load has succeeded. */
extern struct ccl_ucx { CCL_UCX_FUNCTIONS(CCL_UCX_POINTER) } ucx;

ncclResult_t ccl_ucx_load(void);

/* UCX prints its errors, where ccl prints nothing unasked. While a thread sets this, they go to ccl's log instead. */
extern _Thread_local bool ccl_ucx_is_quiet;
