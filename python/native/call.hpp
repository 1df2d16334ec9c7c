// Calling the library from Python: errors, the GIL and the device. Pointers and handles cross as integers.
#pragma once

#include <ccl_host/error.h>
#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <stdexcept>
#include <string>

namespace devccl {

namespace nb = nanobind;
using Address = uintptr_t;

void bind_data_calls(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_setup(nb::module_& module);
void bind_stream(nb::module_& module);

/// Becomes one of the exceptions in errors.py.
struct Failure : std::runtime_error {
  Failure(ncclResult_t failed, const std::string& text) : runtime_error(text), result(failed) {}
  ncclResult_t result;
};

inline void check(ncclResult_t result) {
  if (result != ncclSuccess) throw Failure(result, ncclGetLastError(nullptr));
}

inline void check(hipError_t error, const std::string& task) {
  if (error == hipSuccess) return;
  static_cast<void>(hipGetLastError());
  throw Failure(ncclUnhandledCudaError, "cannot " + task + ": " + hipGetErrorString(error));
}

/// Gives up the GIL for its lifetime. Unlike nanobind's, it lets a daemon thread come back while Python shuts down.
class WithoutGil {
 public:
  static inline std::atomic<int> threads{0};

  WithoutGil() : state_(PyEval_SaveThread()) { ++threads; }
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
      --threads;
    } catch (abi::__forced_unwind&) {
      for (;;) pause();  // Python ends such a thread with pthread_exit, and to unwind from here would abort.
    }
  }

 private:
  PyThreadState* state_;
};

inline int current_device() {
  int device = 0;
  check(hipGetDevice(&device), "find a device");
  return device;
}

/// Runs `work` with `device` current. To switch the caller's own device and back would open a context on that one.
template <class Work>
auto on_device(int device, Work work) {
  if (current_device() == device) return work();
  const auto there = [&] {
    check(hipSetDevice(device), "use device " + std::to_string(device));
    return work();
  };
  return std::async(std::launch::async, there).get();
}

template <class T>
using FromPython = std::conditional_t<std::is_pointer_v<T>, Address, std::conditional_t<std::is_enum_v<T>, int, T>>;

/// A C function as it is, but that it raises, and runs without the GIL.
template <class... Parameters>
auto plainly(ncclResult_t (*function)(Parameters...)) {
  return [function](FromPython<Parameters>... arguments) {
    const WithoutGil unlocked;
    check(function((Parameters)arguments...));
  };
}

/// A forked child shares its parent's device objects, and must not free them.
class Creator {
 public:
  [[nodiscard]] bool is_this_process() const { return process_ == getpid(); }

 private:
  pid_t process_ = getpid();
};

}  // namespace devccl
