#include "collectives/operand.h"

#include "base/device.h"
#include "base/names.h"

static bool is_reachable(const char* address) {
  hipPointerAttribute_t attributes;
  return ccl_hip_ok(hipPointerGetAttributes(&attributes, address)) && attributes.type != hipMemoryTypeUnregistered;
}

struct buffer {
  const char* name;
  char* address;
  size_t bytes;
};

/* A buffer may span several VMM allocations, so one that runs on into a neighbour has to pass. */
static ncclResult_t check_reach(void* argument) {
  const struct buffer* buffer = argument;
  hipDeviceptr_t base;
  size_t size;
  if (ccl_hip_ok(hipMemGetAddressRange(&base, &size, (hipDeviceptr_t)buffer->address)) &&
      buffer->bytes <= size - ((uintptr_t)buffer->address - (uintptr_t)base)) {
    return ncclSuccess;
  }
  if (!is_reachable(buffer->address)) {
    return ccl_fail(ncclInvalidArgument, "`%s`, at %p, is not device memory, nor pinned host memory", buffer->name,
                    (void*)buffer->address);
  }
  if (is_reachable(buffer->address + buffer->bytes - 1)) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "`%s` needs %zu bytes at %p, which run past the end of its memory", buffer->name,
                  buffer->bytes, (void*)buffer->address);
}

void ccl_find_window(ncclComm_t comm, struct ccl_array* array, size_t bytes) {
  struct ccl_span span;
  if (!ccl_directory_around(&comm->directory, array->address, bytes, &span)) return;
  array->window = span.window;
  array->offset = (uintptr_t)array->address - (uintptr_t)span.base;
}

ncclResult_t ccl_check_array(ncclComm_t comm, const char* name, struct ccl_array* array, size_t count,
                             ncclDataType_t type, bool is_used) {
  const size_t size = ccl_type_size(type);
  ccl_find_window(comm, array, count * size);
  if (!is_used || count == 0) return ncclSuccess;
  if (!array->address) return ccl_fail_null(name);
  if ((uintptr_t)array->address % size != 0) {
    return ccl_fail(ncclInvalidArgument, "`%s`, at %p, is not aligned to its type, %s", name, array->address,
                    ccl_type_name(type));
  }
  if (array->window) return ncclSuccess;
  return ccl_on_device(comm->device, check_reach, &(struct buffer){name, array->address, count * size});
}

ncclResult_t ccl_check_memory(ncclComm_t comm, const char* name, const void* address, size_t count,
                              ncclDataType_t type) {
  return ccl_check_array(comm, name, &(struct ccl_array){.address = (void*)address}, count, type, true);
}

static uintptr_t end_of(const struct ccl_operand* operand) {
  return (uintptr_t)operand->address + operand->count * ccl_type_size(operand->type);
}

static ncclResult_t check_apart(const struct ccl_operand* a, const struct ccl_operand* b) {
  const bool may_be_one = a->may_be_in_place && b->may_be_in_place && a->is_written != b->is_written;
  if ((!a->is_written && !b->is_written) || a->count == 0 || b->count == 0 || end_of(a) <= (uintptr_t)b->address ||
      end_of(b) <= (uintptr_t)a->address || (may_be_one && a->address == b->address)) {
    return ncclSuccess;
  }
  return ccl_fail(ncclInvalidArgument, "`%s`, at %p, and `%s`, at %p, overlap%s", a->name, a->address, b->name,
                  b->address, may_be_one ? "; in place, they must be equal" : "");
}

ncclResult_t ccl_check_operands(ncclComm_t comm, const struct ccl_operand* operands, size_t count) {
  for (const struct ccl_operand* each = operands; each < operands + count; each++) {
    CCL_TRY(ccl_check_memory(comm, each->name, each->address, each->count, each->type));
    if (each->count > 0 && each->alignment > 0 && (uintptr_t)each->address % each->alignment != 0) {
      return ccl_fail(ncclInvalidArgument, "`%s`, at %p, is not aligned to %zu bytes", each->name, each->address,
                      each->alignment);
    }
    for (const struct ccl_operand* other = operands; other < each; other++) CCL_TRY(check_apart(other, each));
  }
  return ncclSuccess;
}
