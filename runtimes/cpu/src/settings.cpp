#include "settings.hpp"

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "error.hpp"

namespace ccl::cpu {
namespace {

struct Environment {
  char problem[200] = "";
  Settings values{
      read("CCL_CPU_DEVICES", 8, "a number from 1 to 64", [](int n) { return n >= 1 && n <= kMaxDevices; }),
      read("CCL_CPU_WAVE_SIZE", 32, "32 or 64", [](int n) { return n == 32 || n == 64; }),
  };

  int read(const char* name, int fallback, const char* expected, bool (*valid)(int)) {
    const char* text = std::getenv(name);
    if (text == nullptr || *text == '\0') return fallback;
    const char* end = text + std::strlen(text);
    int value = 0;
    if (std::from_chars(text, end, value).ptr != end || !valid(value)) {
      std::snprintf(problem, sizeof problem, "%s is '%.80s'; it must be %s", name, text, expected);
    }
    return value;
  }
};

}  // namespace

const char* settings_problem() {
  const char* problem = immortal<Environment>().problem;
  return *problem != '\0' ? problem : nullptr;
}

const Settings& settings() {
  require(settings_problem() == nullptr, hipErrorNotInitialized);
  return immortal<Environment>().values;
}

}  // namespace ccl::cpu
