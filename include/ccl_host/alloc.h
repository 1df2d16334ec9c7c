/* Allocation helpers, under RCCL's names. All are local and thread-safe; ncclGetLastError describes a failure. */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

/** Zeroed, page-aligned host memory, released by `free`. Size 0 succeeds and gives NULL. */
CCL_EXPORT ncclResult_t ncclIbMalloc(void** ptr, size_t size) CCL_LINK_AS(IbMalloc);

/**
 * Copies `count` elements of `size` bytes in any direction, and returns when they have landed. It waits for no other
 * stream. A count of 0 succeeds; a NULL pointer gives ncclUnhandledCudaError.
 */
CCL_EXPORT ncclResult_t cclMemcpy(void* dst, const void* src, size_t count, size_t size);

/*
 * The rest use the virtual memory (VMM) API on the current device, and round sizes up to its granularity. They give
 * ncclInternalError where the runtime lacks it (ROCm before 7), with NCCL_CUMEM_ENABLE=0, and for a pointer that the
 * matching call did not hand out. Freeing NULL succeeds where allocating can. A free waits for the device's kernels.
 */

/**
 * Device memory that can be shared as `handleType`, a hipMemAllocationHandleType. `handleOut` is NULL, or points to
 * a hipMemGenericAllocationHandle_t that stays valid until the memory is freed.
 */
CCL_EXPORT ncclResult_t ncclCuMemAlloc(void** ptr, void* handleOut, int handleType, size_t size)
    CCL_LINK_AS(CuMemAlloc);
CCL_EXPORT ncclResult_t ncclCuMemFree(void* ptr) CCL_LINK_AS(CuMemFree);

/** Maps an existing allocation at a new address. The handle stays the caller's. */
CCL_EXPORT ncclResult_t ncclCuMemAllocAddr(void** ptr, hipMemGenericAllocationHandle_t* handle, size_t size)
    CCL_LINK_AS(CuMemAllocAddr);
CCL_EXPORT ncclResult_t ncclCuMemFreeAddr(void* ptr) CCL_LINK_AS(CuMemFreeAddr);

/** Host memory that the host and the current device both reach at `*ptr`. */
CCL_EXPORT ncclResult_t ncclCuMemHostAlloc(void** ptr, void* handleOut, size_t size) CCL_LINK_AS(CuMemHostAlloc);
CCL_EXPORT ncclResult_t ncclCuMemHostFree(void* ptr) CCL_LINK_AS(CuMemHostFree);

CCL_END_C

#ifdef __cplusplus
/** cclMemcpy for `n` elements of T. Always inlined, so that it leaves no symbol that RCCL's could replace. */
template <class T>
__attribute__((always_inline)) inline ncclResult_t ncclCudaMemcpy(T* dst, const T* src, size_t n) {
  return cclMemcpy(dst, src, n, sizeof(T));
}
#endif
