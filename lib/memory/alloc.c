/* The public allocation calls. */
#include <ccl_host/alloc.h>
#include <ccl_host/window.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/device.h"
#include "base/error.h"
#include "base/system.h"
#include "memory/region.h"

struct order {
  enum ccl_region_use use;
  size_t size;
  int handle_type;
  hipMemGenericAllocationHandle_t existing;
  struct ccl_region* region;
};

static ncclResult_t try_order(struct order* order) {
  switch (order->use) {
    case CCL_USE_MEM_ALLOC: return ccl_region_alloc(order->use, order->size, &order->region);
    case CCL_USE_CUMEM_ADDR: return ccl_region_map(order->existing, order->size, &order->region);
    default: return ccl_region_alloc_vmm(order->use, order->size, order->handle_type, &order->region);
  }
}

static ncclResult_t fill_order(void* order) {
  const ncclResult_t result = try_order(order);
  if (result != ncclUnhandledCudaError) return result;
  ccl_release_retired_now();
  return try_order(order);
}

static ncclResult_t allocate(struct order order, void** ptr, void* handle_out) {
  if (order.use != CCL_USE_MEM_ALLOC) CCL_TRY(ccl_require_vmm());
  if (!ptr) return ccl_fail_null("ptr");
  if (order.size > 0) CCL_TRY(ccl_on_current_device(fill_order, &order));
  if (order.region && order.use == CCL_USE_MEM_ALLOC) ccl_region_forbid_from(order.region, order.size);
  *ptr = order.region ? order.region->base : NULL;
  if (handle_out)
    *(hipMemGenericAllocationHandle_t*)handle_out = order.region ? order.region->segments[0].handle : NULL;
  return ncclSuccess;
}

static ncclResult_t release_if_safe(void* unused) {
  (void)unused;
  ccl_release_retired(0);
  return ncclSuccess;
}

static ncclResult_t give_back(void* ptr, enum ccl_region_use use, const char* allocator) {
  if (use != CCL_USE_MEM_ALLOC && !ptr) CCL_TRY(ccl_require_vmm());
  if (!ptr) return ncclSuccess;
  struct ccl_region* region = ccl_region_take_back(ptr, use);
  if (!region) {
    return ccl_fail(use == CCL_USE_MEM_ALLOC ? ncclInvalidArgument : ncclInternalError,
                    "%p did not come from %s, or is free already", ptr, allocator);
  }
  const int device = region->device;
  ccl_region_retire(region);
  return ccl_on_device(device, release_if_safe, NULL);
}

ncclResult_t ncclMemAlloc(void** ptr, size_t size) {
  return allocate((struct order){.use = CCL_USE_MEM_ALLOC, .size = size}, ptr, NULL);
}

ncclResult_t ncclMemFree(void* ptr) { return give_back(ptr, CCL_USE_MEM_ALLOC, "ncclMemAlloc"); }

ncclResult_t cclMemRetain(const void* ptr, bool* retained) {
  if (!retained) return ccl_fail_null("retained");
  *retained = ccl_region_retain(ptr);
  return ncclSuccess;
}

static ncclResult_t release_if_unused(void* unused) {
  (void)unused;
  ccl_release_retired_if_unused();
  return ncclSuccess;
}

ncclResult_t cclMemRelease(void* ptr) {
  int device;
  CCL_TRY(ccl_region_release(ptr, &device));
  return ccl_on_device(device, release_if_unused, NULL);
}

ncclResult_t ncclCuMemAlloc(void** ptr, void* handleOut, int handleType, size_t size) {
  return allocate((struct order){.use = CCL_USE_CUMEM, .size = size, .handle_type = handleType}, ptr, handleOut);
}

ncclResult_t ncclCuMemFree(void* ptr) { return give_back(ptr, CCL_USE_CUMEM, "ncclCuMemAlloc"); }

ncclResult_t ncclCuMemAllocAddr(void** ptr, hipMemGenericAllocationHandle_t* handle, size_t size) {
  CCL_TRY(ccl_require_vmm());
  if (!handle || !*handle) return ccl_fail_null("handle");
  return allocate((struct order){.use = CCL_USE_CUMEM_ADDR, .size = size, .existing = *handle}, ptr, NULL);
}

ncclResult_t ncclCuMemFreeAddr(void* ptr) { return give_back(ptr, CCL_USE_CUMEM_ADDR, "ncclCuMemAllocAddr"); }

ncclResult_t ncclCuMemHostAlloc(void** ptr, void* handleOut, size_t size) {
  const struct order order = {
      .use = CCL_USE_CUMEM_HOST, .size = size, .handle_type = hipMemHandleTypePosixFileDescriptor};
  return allocate(order, ptr, handleOut);
}

ncclResult_t ncclCuMemHostFree(void* ptr) { return give_back(ptr, CCL_USE_CUMEM_HOST, "ncclCuMemHostAlloc"); }

ncclResult_t ncclIbMalloc(void** ptr, size_t size) {
  if (!ptr) return ccl_fail_null("ptr");
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  const size_t whole_pages = ccl_round_up(size, page);
  void* memory = NULL;
  if (size > 0 && (size > SIZE_MAX / 2 || !(memory = aligned_alloc(page, whole_pages)))) {
    return ccl_fail(ncclSystemError, "cannot allocate %zu bytes of host memory", size);
  }
  *ptr = memory ? memset(memory, 0, whole_pages) : NULL;
  return ncclSuccess;
}

static ncclResult_t copy_once(void* copy) { return ccl_copy_in_order(copy, 1); }

ncclResult_t cclMemcpy(void* dst, const void* src, size_t count, size_t size) {
  struct ccl_copy copy = {dst, src, 0};
  if (__builtin_mul_overflow(count, size, &copy.bytes)) {
    return ccl_fail(ncclInvalidArgument, "%zu elements of %zu bytes overflow a size", count, size);
  }
  if (copy.bytes == 0) return ncclSuccess;
  if (!dst || !src) return ccl_fail(ncclUnhandledCudaError, "cannot copy: `%s` is NULL", dst ? "src" : "dst");
  return ccl_on_current_device(copy_once, &copy);
}
