#include "base/version.h"

#include <string.h>

#include "base/error.h"

ncclResult_t ccl_check_version(const void* object, size_t size, const char* type, const char* initializer,
                               ncclResult_t refusal) {
  struct {
    size_t size;
    unsigned int magic;
    unsigned int version;
  } head;
  memcpy(&head, object, sizeof head);
  if (head.magic != NCCL_API_MAGIC) {
    return ccl_fail(refusal, "this %s was not initialized (it has version %u, the library %u); start from %s", type,
                    head.version, NCCL_VERSION_CODE, initializer);
  }
  if (head.version != NCCL_VERSION_CODE || head.size != size) {
    return ccl_fail(refusal,
                    "this %s has version %u and %zu bytes, but the library's has version %u and %zu bytes; "
                    "compile with the headers of ccl " CCL_VERSION_STRING,
                    type, head.version, head.size, NCCL_VERSION_CODE, size);
  }
  return ncclSuccess;
}

ncclResult_t ncclGetVersion(int* version) {
  if (!version) return ccl_fail_null("version");
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}
