/*
 * Settings. An input is a setting's number and its text.
 *
 * Each agrees with a second reading that uses no conversion of the C library. A malformed one is named, and gives its
 * default.
 */
#include "base/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "fuzz/sockets.h"

static const char* variable;
static char text[256];
static bool is_valid;

char* __real_getenv(const char* name);

char* __wrap_getenv(const char* name) {
  if (variable) return strcmp(name, variable) == 0 ? text : NULL;
  return __real_getenv(name);
}

static bool read_number(const char* digits, int64_t least, int64_t most, int64_t* value) {
  while (isspace((unsigned char)*digits)) digits++;
  const int sign = *digits == '-' ? -1 : 1;
  digits += *digits == '-' || *digits == '+';
  *value = 0;
  do {
    if (!isdigit((unsigned char)*digits) || __builtin_mul_overflow(*value, 10, value) ||
        __builtin_add_overflow(*value, sign * (*digits - '0'), value)) {
      return false;
    }
  } while (*++digits);
  return *value >= least && *value <= most;
}

static bool read_again(enum ccl_setting setting, int64_t* value) {
  static const char* const levels[] = {"none", "version", "warn", "info", "abort", "trace"};
  switch (setting) {
    case CCL_SETTING_DEBUG:
      for (*value = 0; *value < (int64_t)(sizeof levels / sizeof levels[0]); ++*value) {
        if (strcasecmp(text, levels[*value]) == 0) return true;
      }
      return false;
    case CCL_SETTING_TIMEOUT_MS: return read_number(text, 1, INT_MAX, value);
    case CCL_SETTING_LSA_TEAM_SIZE: return read_number(text, 0, CCL_MAX_RANKS, value);
    case CCL_SETTING_CUMEM_ENABLE: return read_number(text, -2, 1, value);
    case CCL_SETTING_DDA_ENABLE:
    case CCL_SETTING_DDA_NRANKS_RELAX: return read_number(text, 0, 1, value);
    case CCL_SETTING_DDA_SCRATCH_BYTES: return read_number(text, 0, INT64_MAX, value);
    default: return read_number(text, -1, INT_MAX, value);
  }
}

static void check_value(enum ccl_setting setting, int64_t fallback) {
  int64_t expected = fallback;
  int64_t value;
  is_valid = !*text || read_again(setting, &expected);
  CHECK(ccl_setting_wide_value(setting, &value) == (is_valid ? ncclSuccess : ncclInvalidArgument));
  CHECK(value == (is_valid ? expected : fallback));
  CHECK((ccl_settings_check() == ncclSuccess) == is_valid);
}

static bool is_selected(const char* name) {
  char list[sizeof text];
  char* rest = memcpy(list, *text ? text : "=lo", *text ? sizeof text : sizeof "=lo");
  const bool excludes = *rest == '^';
  if (excludes) rest++;
  const bool whole = *rest == '=';
  if (whole) rest++;
  bool is_listed = false;
  for (const char* word; (word = strsep(&rest, ","));) {
    is_listed |= *word && (whole ? strcmp(name, word) == 0 : strstr(name, word) == name);
  }
  return is_listed != excludes;
}

static void check_interface(void) {
  int best = 0;
  while (best < INTERFACES && !is_selected(interface_names[best])) best++;
  is_valid = best < INTERFACES;
  union ccl_address address;
  char name[32];
  CHECK(ccl_address_choose(&address) == (is_valid ? ncclSuccess : ncclInvalidArgument));
  if (is_valid) CHECK(ccl_address_interface(&address, name) == ncclSuccess && strcmp(name, interface_names[best]) == 0);
}

void fuzz_run(struct input input) {
  const enum ccl_setting setting = take_8(&input) % CCL_SETTING_COUNT;
  int64_t fallback;
  variable = "";
  ccl_log_level(); /* It is read once, and must not come from an input. */
  CHECK(ccl_setting_wide_value(setting, &fallback) == ncclSuccess);
  variable = ccl_setting_name(setting);
  take(&input, text, sizeof text - 1);
  if (setting == CCL_SETTING_SOCKET_IFNAME) {
    check_interface();
  } else {
    check_value(setting, fallback);
  }
  if (!is_valid) CHECK(strstr(ccl_error_capture(ncclInvalidArgument).text, variable));
  variable = NULL;
}

static bool seed_setting(enum ccl_setting setting, const char* value) {
  seed_8(setting);
  seed_add(value, strlen(value));
  seed_run();
  return is_valid;
}

void fuzz_make_seeds(void) {
  for (int setting = 0; setting < CCL_SETTING_COUNT; setting++) {
    CHECK(seed_setting(setting, "") && !seed_setting(setting, "1x"));
  }
  CHECK(seed_setting(CCL_SETTING_DEBUG, "Warn"));
  CHECK(seed_setting(CCL_SETTING_TIMEOUT_MS, "2147483647") && !seed_setting(CCL_SETTING_TIMEOUT_MS, "2147483648"));
  CHECK(seed_setting(CCL_SETTING_ONE_SHOT_BYTES, "-1"));
  CHECK(seed_setting(CCL_SETTING_DDA_SCRATCH_BYTES, "9223372036854775807"));
  CHECK(!seed_setting(CCL_SETTING_DDA_SCRATCH_BYTES, "9223372036854775808"));
  CHECK(seed_setting(CCL_SETTING_SOCKET_IFNAME, "^=eth0,ib0") && seed_setting(CCL_SETTING_SOCKET_IFNAME, "x,eth1"));
}
