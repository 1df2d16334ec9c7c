/* ccl-info. */
#include <ccl_host/error.h>
#include <ccl_host/info.h>
#include <stdlib.h>
#include <string.h>

#include "self_test.h"

static const char usage[] =
    "usage: ccl-info [--self-test]\n"
    "Prints ccl's version, backend, devices, network and settings, for a bug report.\n"
    "  --self-test  also runs a barrier and a fused all-reduce, with a rank on each device, and at least two\n"
    "The status is 1 if ccl cannot start here, or fails the test.\n";

int main(int argc, char** argv) {
  const bool tests = argc == 2 && strcmp(argv[1], "--self-test") == 0;
  if (argc > 1 && !tests) {
    const bool is_asked = argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0);
    fputs(usage, is_asked ? stdout : stderr);
    return is_asked ? 0 : 2;
  }
  if (cclPrintInfo(stdout) != ncclSuccess) {
    fprintf(stderr, "ccl-info: %s\n", ncclGetLastError(NULL));
    return 1;
  }
  if (!tests) return 0;
  setenv("CCL_TIMEOUT_MS", "30000", 0);
  return self_test() ? 0 : 1;
}
