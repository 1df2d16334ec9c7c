#include "support/shim.h"

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <vector>

#include "support/catch.hpp"

namespace {

// Catch2 may be called by one thread only, so checks are collected and reported when the case ends.
std::mutex lock;
std::vector<std::string> failures;
int checks = 0;
bool skipped = false;

class invoker : public Catch::ITestInvoker {
 public:
  explicit invoker(void (*body)()) : body_(body) {}

  void invoke() const override {
    failures.clear();
    checks = 0;
    skipped = false;
    body_();
    for (const std::string& failure : failures) FAIL_CHECK(failure);
    CHECK((checks > 0 || skipped));
  }

 private:
  void (*body_)();
};

}  // namespace

void shim_register(void (*body)(), const char* name, const char* file, int line) {
  const Catch::SourceLineInfo where(file, static_cast<size_t>(line));
#if CCL_CATCH2_VERSION == 2
  const Catch::AutoReg registered(new invoker(body), where, "", {name, ""});
#else
  const Catch::AutoReg registered(Catch::Detail::make_unique<invoker>(body), where, "", {name, ""});
#endif
}

bool shim_check(bool passed, const char* file, int line, const char* format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  const std::lock_guard<std::mutex> guard(lock);
  ++checks;
  if (passed) return true;
  failures.push_back(std::string(file) + ":" + std::to_string(line) + ": " + text);
  std::fprintf(stderr, "%s\n", failures.back().c_str());  // At once, in case the test now hangs.
  return false;
}

bool shim_equal(long long actual, long long expected, const char* text, const char* file, int line) {
  return shim_check(actual == expected, file, line, "%s is %lld, not %lld", text, actual, expected);
}

bool shim_result(int actual, int expected, const char* words, const char* text, const char* file, int line) {
  const char* message = ncclGetLastError(nullptr);
  return shim_check(actual == expected && std::strstr(message, words) != nullptr, file, line,
                    R"(%s gave %d "%s", not %d with "%s")", text, actual, message, expected, words);
}

void shim_skip(const char* reason) {
  skipped = true;
  test::note_skip(reason);
}
