#if CCL_CATCH2_VERSION == 2
#define CATCH_CONFIG_RUNNER
#else
#include <catch2/catch_session.hpp>
#endif

#include <cstdio>

#include "support/catch.hpp"

namespace {
constexpr int kSkipped = 77;
bool skipped = false;
}  // namespace

void test::note_skip(const std::string& reason) {
  std::printf("skipped: %s\n", reason.c_str());
  skipped = true;
}

int main(int argc, char** argv) {
  const int status = Catch::Session().run(argc, argv);
  if (status != 0) return 1;  // Catch2's own status counts failures, and so could be the code for a skip.
  return skipped ? kSkipped : 0;
}
