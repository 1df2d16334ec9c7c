// Allocation, copies, pointer queries and virtual memory.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "device/runtime_support.hpp"

using namespace runtime_test;

#define CHECK_REFUSED(call)      \
  do {                           \
    CHECK((call) != hipSuccess); \
    (void)hipGetLastError();     \
  } while (0)

namespace {

hipMemoryType type_of(const void* pointer) {
  hipPointerAttribute_t attributes{};
  REQUIRE_OK(hipPointerGetAttributes(&attributes, pointer));
  return attributes.type;
}

unsigned long long id_of(void* pointer) {
  unsigned long long id = 0;
  REQUIRE_OK(hipPointerGetAttribute(&id, HIP_POINTER_ATTRIBUTE_BUFFER_ID, pointer));
  return id;
}

int byte_at(const void* pointer) {
  unsigned char byte = 0;
  REQUIRE_OK(hipMemcpy(&byte, pointer, 1, hipMemcpyDeviceToHost));
  return byte;
}

/// Granules of device 0.
struct Granules {
  hipMemAllocationProp properties{};
  size_t bytes = 0;

  explicit Granules(hipMemAllocationHandleType type) {
    properties.type = hipMemAllocationTypePinned;
    properties.requestedHandleType = type;
    properties.location.type = hipMemLocationTypeDevice;
    REQUIRE_OK(hipSetDevice(0));
    REQUIRE_OK(hipMemGetAllocationGranularity(&bytes, &properties, hipMemAllocationGranularityMinimum));
  }

  hipMemGenericAllocationHandle_t create() const {
    hipMemGenericAllocationHandle_t handle{};
    REQUIRE_OK(hipMemCreate(&handle, bytes, &properties, 0));
    return handle;
  }

  char* reserve(size_t count) const {
    void* base = nullptr;
    REQUIRE_OK(hipMemAddressReserve(&base, count * bytes, 0, nullptr, 0));
    return static_cast<char*>(base);
  }

  void map(char* address, hipMemGenericAllocationHandle_t handle) const {
    hipMemAccessDesc access{};
    access.location = properties.location;
    access.flags = hipMemAccessFlagsProtReadWrite;
    REQUIRE_OK(hipMemMap(address, bytes, 0, handle, 0));
    REQUIRE_OK(hipMemSetAccess(address, bytes, &access, 1));
  }
};

hipError_t import_handle(hipMemGenericAllocationHandle_t* handle, int descriptor) {
  void* value = reinterpret_cast<void*>(static_cast<intptr_t>(descriptor));
  return hipMemImportFromShareableHandle(handle, value, hipMemHandleTypePosixFileDescriptor);
}

}  // namespace

TEST_CASE("runtime: pointers tell their kind, range and identity", "[runtime]") {
  const Pinned<char> pinned;
  char* device = nullptr;
  void* managed = nullptr;
  void* pooled = nullptr;
  REQUIRE_OK(hipMalloc(&device, 4096));
  REQUIRE_OK(hipMallocManaged(&managed, 4096, hipMemAttachGlobal));
  REQUIRE_OK(hipMallocAsync(&pooled, 4096, nullptr));
  CHECK(type_of(&device) == hipMemoryTypeUnregistered);
  CHECK(type_of(pinned.get()) == hipMemoryTypeHost);
  CHECK(type_of(device + 100) == hipMemoryTypeDevice);
  CHECK(type_of(managed) == hipMemoryTypeManaged);

  void* pool = nullptr;
  REQUIRE_OK(hipPointerGetAttribute(&pool, HIP_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, pooled));
  CHECK(pool != nullptr);

  hipDeviceptr_t base = nullptr;
  size_t bytes = 0;
  REQUIRE_OK(hipMemGetAddressRange(&base, &bytes, device + 4095));
  CHECK(base == static_cast<void*>(device));
  CHECK(bytes == 4096);

  const unsigned long long id = id_of(device);
  CHECK(id_of(device + 1) == id);
  REQUIRE_OK(hipFree(device));
  REQUIRE_OK(hipMalloc(&device, 4096));
  CHECK(id_of(device) != id);

  REQUIRE_OK(hipFree(device));
  REQUIRE_OK(hipFree(managed));
  REQUIRE_OK(hipFreeAsync(pooled, nullptr));
  finish();
}

TEST_CASE("runtime: asynchronous copies and fills run in stream order", "[runtime]") {
  const Stream stream;
  char* device = nullptr;
  REQUIRE_OK(hipMalloc(&device, 8));
  const char input[] = "abcd";
  char output[9] = {};
  REQUIRE_OK(hipMemcpyAsync(device, input, 4, hipMemcpyHostToDevice, stream));
  REQUIRE_OK(hipMemcpyAsync(device + 4, device, 4, hipMemcpyDeviceToDevice, stream));
  REQUIRE_OK(hipMemsetAsync(device + 1, '-', 2, stream));
  REQUIRE_OK(hipMemcpyAsync(output, device, 8, hipMemcpyDefault, stream));
  REQUIRE_OK(hipStreamSynchronize(stream));
  CHECK(std::string(output) == "a--dabcd");
  REQUIRE_OK(hipFree(device));
}

TEST_CASE("runtime: fresh memory is not zero, and a large allocation works", "[runtime]") {
  ONLY_ON_CPU("a GPU's fresh memory may hold anything, zeros too");
  for (const size_t bytes : {size_t{1}, size_t{5000}, size_t{3} << 30}) {
    char* memory = nullptr;
    REQUIRE_OK(hipMalloc(&memory, bytes));
    CHECK(byte_at(memory) != 0);
    CHECK(byte_at(memory + bytes - 1) != 0);
    REQUIRE_OK(hipFree(memory));
  }
}

TEST_CASE("runtime: a large fill with zeros covers its range and no more", "[runtime]") {
  constexpr size_t kBytes = 1 << 20, kFirst = 1001, kEnd = kBytes - 777;
  std::vector<char> expected(kBytes, 7), seen(kBytes);
  std::fill(expected.begin() + kFirst, expected.begin() + kEnd, 0);
  char* memory = nullptr;
  REQUIRE_OK(hipMalloc(&memory, kBytes));
  REQUIRE_OK(hipMemset(memory, 7, kBytes));
  REQUIRE_OK(hipMemset(memory + kFirst, 0, kEnd - kFirst));
  REQUIRE_OK(hipMemcpy(seen.data(), memory, kBytes, hipMemcpyDeviceToHost));
  CHECK((seen == expected));
  REQUIRE_OK(hipFree(memory));
}

TEST_CASE("runtime: wrong pointers, sizes and devices are refused", "[runtime]") {
  ONLY_ON_CPU("GPU runtimes may crash on these");
  const Pinned<char> pinned(200);
  char local[200] = {};
  char* device = nullptr;
  void* managed = nullptr;
  void* opened = nullptr;
  CHECK_REFUSED(hipMalloc(&device, SIZE_MAX));
  CHECK_REFUSED(hipSetDevice(-1));
  CHECK_REFUSED(hipSetDevice(64));
  REQUIRE_OK(hipMalloc(&device, 100));
  REQUIRE_OK(hipMallocManaged(&managed, 100, hipMemAttachGlobal));
  CHECK_REFUSED(hipMemcpy(device, local, 101, hipMemcpyDefault));
  CHECK_REFUSED(hipMemcpy(local, pinned.get(), 1, hipMemcpyHostToDevice));
  CHECK_REFUSED(hipMemset(device + 99, 0, 2));
  CHECK_REFUSED(hipFree(device + 1));
  CHECK_REFUSED(hipFree(pinned.get()));
  CHECK_REFUSED(hipHostFree(device));

  hipMemGenericAllocationHandle_t physical{};
  hipIpcMemHandle_t handle{};
  CHECK_REFUSED(hipMemRetainAllocationHandle(&physical, device));
  CHECK_REFUSED(hipIpcOpenMemHandle(&opened, handle, hipIpcMemLazyEnablePeerAccess));
  CHECK_REFUSED(hipIpcGetMemHandle(&handle, pinned.get()));
  CHECK_REFUSED(hipIpcGetMemHandle(&handle, managed));
  REQUIRE_OK(hipIpcGetMemHandle(&handle, device));
  CHECK_REFUSED(hipIpcOpenMemHandle(&opened, handle, hipIpcMemLazyEnablePeerAccess));
  CHECK_REFUSED(hipIpcCloseMemHandle(device));

  REQUIRE_OK(hipFree(managed));
  REQUIRE_OK(hipFree(device));
  CHECK_REFUSED(hipFree(device));
}

TEST_CASE("runtime: mappings of one handle are the same memory, and outlive its release", "[runtime]") {
  const Granules granules(hipMemHandleTypeNone);
  const hipMemGenericAllocationHandle_t handle = granules.create();
  char* const first = granules.reserve(2);
  char* const second = first + granules.bytes;
  granules.map(first, handle);
  granules.map(second, handle);
  REQUIRE_OK(hipMemRelease(handle));
  REQUIRE_OK(hipMemset(first + 5, 42, 1));
  CHECK(byte_at(second + 5) == 42);
  CHECK(id_of(first) != id_of(second));

  hipMemGenericAllocationHandle_t retained{};
  REQUIRE_OK(hipMemRetainAllocationHandle(&retained, second + 5));
  CHECK(retained == handle);
  REQUIRE_OK(hipMemRelease(retained));
  unsigned long long access = 0;
  REQUIRE_OK(hipMemGetAccess(&access, &granules.properties.location, second));
  CHECK(access == hipMemAccessFlagsProtReadWrite);

  REQUIRE_OK(hipMemUnmap(first, granules.bytes));
  CHECK(byte_at(second + 5) == 42);
  REQUIRE_OK(hipMemUnmap(second, granules.bytes));
  REQUIRE_OK(hipMemAddressFree(first, 2 * granules.bytes));
}

TEST_CASE("runtime: an exported descriptor alone keeps memory alive", "[runtime]") {
#ifdef __HIP_PLATFORM_AMD__
  SKIP_BECAUSE("how ROCm takes the descriptor depends on its version");
#endif
  const Granules granules(hipMemHandleTypePosixFileDescriptor);
  hipMemGenericAllocationHandle_t handle = granules.create();
  char* const base = granules.reserve(1);
  granules.map(base, handle);
  REQUIRE_OK(hipMemset(base, 17, granules.bytes));
  finish();
  int descriptor = -1;
  REQUIRE_OK(hipMemExportToShareableHandle(&descriptor, handle, hipMemHandleTypePosixFileDescriptor, 0));
  REQUIRE_OK(hipMemUnmap(base, granules.bytes));
  REQUIRE_OK(hipMemRelease(handle));

  REQUIRE_OK(import_handle(&handle, descriptor));
  REQUIRE(close(descriptor) == 0);
  REQUIRE_OK(hipMemRelease(granules.create()));  // A chance to reclaim the memory wrongly.
  granules.map(base, handle);
  CHECK(byte_at(base + granules.bytes - 1) == 17);
  REQUIRE_OK(hipMemUnmap(base, granules.bytes));
  REQUIRE_OK(hipMemRelease(handle));
  REQUIRE_OK(hipMemAddressFree(base, granules.bytes));
}

TEST_CASE("runtime: misuse of virtual memory is refused", "[runtime]") {
  ONLY_ON_CPU("GPU runtimes may crash on these");
  const Granules granules(hipMemHandleTypeNone);
  const hipMemGenericAllocationHandle_t handle = granules.create();
  char* const base = granules.reserve(1);
  granules.map(base, handle);

  hipMemGenericAllocationHandle_t other{};
  hipIpcMemHandle_t ipc{};
  int descriptor = -1;
  CHECK_REFUSED(hipMemCreate(&other, granules.bytes + 1, &granules.properties, 0));
  CHECK_REFUSED(hipMemExportToShareableHandle(&descriptor, handle, hipMemHandleTypePosixFileDescriptor, 0));
  CHECK_REFUSED(hipIpcGetMemHandle(&ipc, base));
  CHECK_REFUSED(hipMemMap(base, granules.bytes, 0, handle, 0));
  CHECK_REFUSED(hipMemMap(base + granules.bytes, granules.bytes, 0, handle, 0));
  CHECK_REFUSED(hipMemUnmap(base, granules.bytes / 2));
  CHECK_REFUSED(hipMemAddressFree(base, granules.bytes));
  CHECK_REFUSED(hipFree(base));
  descriptor = open("/dev/zero", O_RDWR);
  CHECK_REFUSED(import_handle(&other, descriptor));
  close(descriptor);

  REQUIRE_OK(hipMemUnmap(base, granules.bytes));
  REQUIRE_OK(hipMemRelease(handle));
  CHECK_REFUSED(hipMemRelease(handle));
  REQUIRE_OK(hipMemAddressFree(base, granules.bytes));
}
