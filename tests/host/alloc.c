/* The allocation calls. */
#include <ccl_host/alloc.h>
#include <stdlib.h>
#include <unistd.h>

#include "host/threads.h"
#include "support/shim.h"

static void allocate_and_free(void) {
  void* memory = &memory;
  EXPECT(EXPECT_OK(ncclMemAlloc(&memory, 0)) && memory == NULL);
  EXPECT_OK(ncclMemFree(NULL));
  EXPECT_ERROR(ncclMemAlloc(NULL, 1), ncclInvalidArgument, "ptr");
  EXPECT_ERROR(ncclMemAlloc(&memory, SIZE_MAX), ncclInvalidArgument, "more than any device has");
  EXPECT_ERROR(ncclMemAlloc(&memory, (size_t)1 << 46), ncclUnhandledCudaError, "cannot allocate");
  EXPECT_HIP(hipGetLastError());

  NEED(EXPECT_HIP(hipSetDevice(device_count() - 1)) && EXPECT_OK(ncclMemAlloc(&memory, 12345)));
  EXPECT_EQ((uintptr_t)memory % NCCL_WIN_REQUIRED_ALIGNMENT, 0);
  EXPECT_HIP(hipMemset(memory, 1, 12345));
  EXPECT_HIP(hipDeviceSynchronize());
  EXPECT_EQ(get_word((char*)memory + 12340), 0x01010101);
  EXPECT_HIP(hipSetDevice(0));
  EXPECT_ERROR(ncclMemFree((char*)memory + 4096), ncclInvalidArgument, "did not come from ncclMemAlloc");
  EXPECT_ERROR(ncclCuMemFree(memory), ncclInternalError, "did not come from ncclCuMemAlloc");
  EXPECT_OK(ncclMemFree(memory));
}

TEST("ncclMemAlloc works with the virtual memory API and without") {
  allocate_and_free();
  setenv("NCCL_CUMEM_ENABLE", "0", 1);
  allocate_and_free();
  void* memory;
  EXPECT_ERROR(ncclCuMemAlloc(&memory, NULL, 0, 64), ncclInternalError, "NCCL_CUMEM_ENABLE=0");
  EXPECT_ERROR(ncclCuMemAllocAddr(&memory, (hipMemGenericAllocationHandle_t*)8, 64), ncclInternalError, "CUMEM");
  EXPECT_ERROR(ncclCuMemHostAlloc(&memory, NULL, 64), ncclInternalError, "CUMEM");
  EXPECT_ERROR(ncclCuMemFree(NULL), ncclInternalError, "CUMEM");
  unsetenv("NCCL_CUMEM_ENABLE");
}

TEST("retained memory outlives its free, until its last release") {
  char* memory;
  bool retained = true;
  EXPECT(EXPECT_OK(cclMemRetain(&retained, &retained)) && !retained);
  NEED(EXPECT_OK(ncclMemAlloc((void**)&memory, 64)));
  EXPECT_ERROR(cclMemRetain(memory, NULL), ncclInvalidArgument, "retained");
  EXPECT_ERROR(cclMemRelease(memory), ncclInvalidArgument, "not retained");
  put_word(memory, 17);
  EXPECT(EXPECT_OK(cclMemRetain(memory, &retained)) && retained);
  EXPECT(EXPECT_OK(cclMemRetain(memory + 8, &retained)) && retained);
  EXPECT_OK(ncclMemFree(memory));
  EXPECT_OK(cclMemRelease(memory + 4));
  EXPECT_EQ(get_word(memory), 17);
  EXPECT_OK(cclMemRelease(memory));
  EXPECT(EXPECT_OK(cclMemRetain(memory, &retained)) && !retained);
  EXPECT_ERROR(cclMemRelease(memory), ncclInvalidArgument, "not retained");
}

TEST("ncclIbMalloc gives zeroed pages") {
  void* memory = &memory;
  EXPECT(EXPECT_OK(ncclIbMalloc(&memory, 0)) && memory == NULL);
  EXPECT_ERROR(ncclIbMalloc(&memory, SIZE_MAX), ncclSystemError, "cannot allocate");
  for (int repeat = 0; repeat < 2; repeat++) {
    NEED(EXPECT_OK(ncclIbMalloc(&memory, 5000)));
    EXPECT_EQ((uintptr_t)memory % (uintptr_t)sysconf(_SC_PAGESIZE), 0);
    int sum = 0;
    for (int i = 0; i < 5000; i++) sum += ((volatile unsigned char*)memory)[i]++;
    EXPECT_EQ(sum, 0);
    free(memory);
  }
}

TEST("cclMemcpy checks its arguments") {
  int word = 0;
  EXPECT_OK(cclMemcpy(NULL, NULL, 0, 4));
  EXPECT_ERROR(cclMemcpy(NULL, &word, 1, 4), ncclUnhandledCudaError, "dst");
  EXPECT_ERROR(cclMemcpy(&word, NULL, 1, 4), ncclUnhandledCudaError, "src");
  EXPECT_ERROR(cclMemcpy(&word, &word, SIZE_MAX / 2, 4), ncclInvalidArgument, "overflow");
}

TEST("a VMM allocation can be mapped twice, and each mapping has its own free") {
  void* first;
  void* second;
  hipMemGenericAllocationHandle_t handle;
  NEED(EXPECT_OK(ncclCuMemAlloc(&first, &handle, hipMemHandleTypePosixFileDescriptor, 1000)));
  NEED(EXPECT_OK(ncclCuMemAllocAddr(&second, &handle, 1000)));
  put_word(first, 31);
  EXPECT(first != second && get_word(second) == 31);
  EXPECT_ERROR(ncclCuMemFree(second), ncclInternalError, "did not come from");
  EXPECT_ERROR(ncclCuMemFreeAddr((void*)16), ncclInternalError, "did not come from");
  EXPECT_OK(ncclCuMemFreeAddr(second));
  EXPECT_EQ(get_word(first), 31);
  EXPECT_OK(ncclCuMemFree(first));
  EXPECT_ERROR(ncclCuMemFree(first), ncclInternalError, "free already");
}

TEST("VMM host memory serves the host and the device") {
  int* memory;
  NEED(EXPECT_OK(ncclCuMemHostAlloc((void**)&memory, NULL, 1000)));
  memory[0] = 17;
  EXPECT_HIP(hipMemset(memory + 1, 2, sizeof(int)));
  EXPECT_HIP(hipDeviceSynchronize());
  EXPECT(get_word(memory) == 17 && memory[1] == 0x02020202);
  EXPECT_OK(ncclCuMemHostFree(memory));
}
