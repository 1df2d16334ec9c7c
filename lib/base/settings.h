/* The environment variables that the library reads. Each is read when it is needed, and an empty one counts as unset.
 */
#pragma once

#include <ccl_host/types.h>

enum ccl_setting {
  CCL_SETTING_DEBUG,
  CCL_SETTING_TIMEOUT_MS,
  CCL_SETTING_LSA_TEAM_SIZE,
  CCL_SETTING_CUMEM_ENABLE,
  CCL_SETTING_SOCKET_IFNAME,
  CCL_SETTING_COUNT
};

enum ccl_log_level { CCL_LOG_NONE, CCL_LOG_VERSION, CCL_LOG_WARN, CCL_LOG_INFO };

/* The setting as it is written, or its default. */
const char* ccl_setting_text(enum ccl_setting setting);

/* A number, or the position of a word in its list. A malformed value gives the default and ncclInvalidArgument. */
ncclResult_t ccl_setting_value(enum ccl_setting setting, int* value);

/* Fails on the first malformed setting. */
ncclResult_t ccl_settings_check(void);

/* NCCL_DEBUG as it was at the first call. */
enum ccl_log_level ccl_log_level(void);
