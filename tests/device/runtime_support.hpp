// What the tests of the HIP runtime share. They use nothing of ccl itself.
#pragma once

#include <hip/hip_runtime.h>

#include <cstring>

#include "support/catch.hpp"

/// Also clears the thread's last error, for the test cases that follow in the same process.
#define CHECK_FAILS(call, error) \
  do {                           \
    CHECK((call) == (error));    \
    (void)hipGetLastError();     \
  } while (0)

#define ONLY_ON_CPU(why) \
  if (!runtime_test::is_cpu()) SKIP_BECAUSE(why)

namespace runtime_test {

inline bool is_cpu() {
#ifdef __HIP_PLATFORM_CPU__
  return true;
#else
  return false;
#endif
}

/// Zeroed memory that both the host and kernels use directly.
template <class T>
class Pinned {
 public:
  explicit Pinned(size_t count = 1) {
    REQUIRE_OK(hipHostMalloc(reinterpret_cast<void**>(&data_), count * sizeof(T), hipHostMallocCoherent));
    std::memset(static_cast<void*>(data_), 0, count * sizeof(T));
  }
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  ~Pinned() { (void)hipHostFree(data_); }

  T* get() const { return data_; }
  T& operator[](size_t index) const { return data_[index]; }

 private:
  T* data_ = nullptr;
};

class Stream {
 public:
  explicit Stream(unsigned flags = hipStreamNonBlocking) { REQUIRE_OK(hipStreamCreateWithFlags(&stream_, flags)); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { (void)hipStreamDestroy(stream_); }

  operator hipStream_t() const { return stream_; }

 private:
  hipStream_t stream_ = nullptr;
};

class Event {
 public:
  explicit Event(unsigned flags = hipEventDefault) { REQUIRE_OK(hipEventCreateWithFlags(&event_, flags)); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { (void)hipEventDestroy(event_); }

  operator hipEvent_t() const { return event_; }

 private:
  hipEvent_t event_ = nullptr;
};

inline int device_attribute(hipDeviceAttribute_t attribute) {
  int value = 0;
  REQUIRE_OK(hipDeviceGetAttribute(&value, attribute, 0));
  return value;
}

inline void finish() {
  REQUIRE_OK(hipGetLastError());
  REQUIRE_OK(hipDeviceSynchronize());
}

/// Spins until the counter reaches `target`. False after some 30 s, so that a broken runtime fails instead of hanging.
__device__ inline bool spin_until(unsigned* counter, unsigned target) {
  const long long start = clock64();
  while (atomicAdd(counter, 0U) < target) {
    if (clock64() - start > 30'000'000'000) return false;
  }
  return true;
}

}  // namespace runtime_test
