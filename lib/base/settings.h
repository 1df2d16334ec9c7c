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
  /* The rest must be alike on all ranks. */
  CCL_SETTING_ONE_SHOT_BYTES,
  CCL_SETTING_TWO_SHOT_BYTES,
  CCL_SETTING_REDUCE_SCATTER_BYTES,
  CCL_SETTING_BROADCAST_BYTES,
  CCL_SETTING_ALL_GATHER_BYTES,
  CCL_SETTING_ALL_TO_ALL_BYTES,
  CCL_SETTING_DDA_ENABLE,
  CCL_SETTING_DDA_NRANKS_RELAX,
  CCL_SETTING_DDA_SCRATCH_BYTES,
  CCL_SETTING_COUNT,
  CCL_SETTING_FIRST_SHARED = CCL_SETTING_ONE_SHOT_BYTES
};

enum ccl_log_level { CCL_LOG_NONE, CCL_LOG_VERSION, CCL_LOG_WARN, CCL_LOG_INFO };

const char* ccl_setting_name(enum ccl_setting setting);

bool ccl_setting_is_set(enum ccl_setting setting);

/* The setting as it is written, or its default. */
const char* ccl_setting_text(enum ccl_setting setting);

/* A number, or the position of a word in its list. A malformed value gives the default and ncclInvalidArgument. */
ncclResult_t ccl_setting_value(enum ccl_setting setting, int* value);
ncclResult_t ccl_setting_wide_value(enum ccl_setting setting, int64_t* value);

/* Fails on the first malformed setting. */
ncclResult_t ccl_settings_check(void);

/* NCCL_DEBUG as it was at the first call. */
enum ccl_log_level ccl_log_level(void);
