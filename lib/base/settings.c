#include "base/settings.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>

#include "base/error.h"

static const char* const log_levels[] = {"NONE", "VERSION", "WARN", "INFO", "ABORT", "TRACE", NULL};

static const char threshold_help[] = "the largest call of an algorithm: 0 to 2147483647 bytes, or -1 for the default";

/* A setting is one of `words`; or a number from `least` to `most`; or, with neither, any text. */
static const struct setting {
  const char* name;
  const char* fallback;
  const char* const* words;
  int64_t least;
  int64_t most;
  const char* help;
} settings[CCL_SETTING_COUNT] = {
    [CCL_SETTING_DEBUG] = {"NCCL_DEBUG", "NONE", log_levels, 0, 0,
                           "what to print to stderr: NONE, VERSION, WARN, INFO or TRACE"},
    [CCL_SETTING_TIMEOUT_MS] = {"CCL_TIMEOUT_MS", "600000", NULL, 1, INT_MAX,
                                "how long a collective call waits for a rank: 1 to 2147483647 milliseconds"},
    [CCL_SETTING_LSA_TEAM_SIZE] = {"NCCL_LSA_TEAM_SIZE", "0", NULL, 0, CCL_MAX_RANKS,
                                   "a number that the LSA teams' size must divide: 1 to 4096, or 0 for any"},
    [CCL_SETTING_CUMEM_ENABLE] = {"NCCL_CUMEM_ENABLE", "1", NULL, -2, 1,
                                  "whether to allocate through the virtual memory API: 0 for no, 1 or -2 for yes"},
    [CCL_SETTING_SOCKET_IFNAME] = {"NCCL_SOCKET_IFNAME", "=lo", NULL, 0, 0,
                                   "the network interface on which ranks meet"},
    [CCL_SETTING_ONE_SHOT_BYTES] = {"CCL_ONE_SHOT_BYTES", "-1", NULL, -1, INT_MAX, threshold_help},
    [CCL_SETTING_TWO_SHOT_BYTES] = {"CCL_TWO_SHOT_BYTES", "-1", NULL, -1, INT_MAX, threshold_help},
    [CCL_SETTING_REDUCE_SCATTER_BYTES] = {"CCL_REDUCE_SCATTER_BYTES", "-1", NULL, -1, INT_MAX, threshold_help},
    [CCL_SETTING_BROADCAST_BYTES] = {"CCL_BROADCAST_BYTES", "-1", NULL, -1, INT_MAX, threshold_help},
    [CCL_SETTING_ALL_GATHER_BYTES] = {"CCL_ALL_GATHER_BYTES", "-1", NULL, -1, INT_MAX, threshold_help},
    [CCL_SETTING_ALL_TO_ALL_BYTES] = {"CCL_ALL_TO_ALL_BYTES", "-1", NULL, -1, INT_MAX, threshold_help},
    [CCL_SETTING_DDA_ENABLE] = {"RCCL_DDA_ENABLE", "1", NULL, 0, 1, "whether RCCL's DDA entry points work: 0 or 1"},
    [CCL_SETTING_DDA_NRANKS_RELAX] = {"RCCL_DDA_NRANKS_RELAX", "0", NULL, 0, 1,
                                      "whether RCCL's DDA entry points are eligible below 8 ranks: 0 or 1"},
    [CCL_SETTING_DDA_SCRATCH_BYTES] = {"CCL_DDA_SCRATCH_BYTES", "67108864", NULL, 0, INT64_MAX,
                                       "the largest call that RCCL's DDA entry points take: 0 or more bytes"},
};

static bool parse(const struct setting* setting, const char* text, int64_t* value) {
  if (setting->words) {
    for (*value = 0; setting->words[*value]; ++*value) {
      if (strcasecmp(text, setting->words[*value]) == 0) return true;
    }
    return false;
  }
  char* end;
  errno = 0;
  *value = strtoll(text, &end, 10);
  const bool is_number = *end == '\0' && errno != ERANGE;
  return setting->least == setting->most || (is_number && *value >= setting->least && *value <= setting->most);
}

const char* ccl_setting_name(enum ccl_setting setting) { return settings[setting].name; }

bool ccl_setting_is_set(enum ccl_setting setting) { return ccl_setting_text(setting) != settings[setting].fallback; }

const char* ccl_setting_text(enum ccl_setting setting) {
  const char* text = getenv(settings[setting].name);
  return text && *text ? text : settings[setting].fallback;
}

ncclResult_t ccl_setting_wide_value(enum ccl_setting setting, int64_t* value) {
  const struct setting* row = &settings[setting];
  const char* text = ccl_setting_text(setting);
  if (parse(row, text, value)) return ncclSuccess;
  parse(row, row->fallback, value);
  return ccl_fail(ncclInvalidArgument, "%s=%.64s is not valid; it says %s", row->name, text, row->help);
}

ncclResult_t ccl_setting_value(enum ccl_setting setting, int* value) {
  int64_t wide;
  const ncclResult_t result = ccl_setting_wide_value(setting, &wide);
  *value = (int)wide;
  return result;
}

ncclResult_t ccl_settings_check(void) {
  for (int setting = 0; setting < CCL_SETTING_COUNT; setting++) {
    int value;
    CCL_TRY(ccl_setting_value(setting, &value));
  }
  return ncclSuccess;
}

static int64_t log_level;

static void read_log_level(void) {
  if (!parse(&settings[CCL_SETTING_DEBUG], ccl_setting_text(CCL_SETTING_DEBUG), &log_level)) log_level = CCL_LOG_NONE;
}

enum ccl_log_level ccl_log_level(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_log_level);
  return log_level < CCL_LOG_INFO ? (enum ccl_log_level)log_level : CCL_LOG_INFO;
}
