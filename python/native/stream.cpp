// A communicator's own stream, and a wait that Ctrl-C ends.
#include <chrono>
#include <memory>

#include "call.hpp"

namespace devccl {
namespace {

struct Stream {
  explicit Stream(int device) {
    const WithoutGil unlocked;
    on_device(device, [&] { check(hipStreamCreateWithFlags(&handle, hipStreamNonBlocking), "make a stream"); });
  }
  Stream(const Stream&) = delete;
  ~Stream() {
    const WithoutGil unlocked;
    if (creator.is_this_process()) static_cast<void>(hipStreamDestroy(handle));
  }

  hipStream_t handle = nullptr;
  Creator creator;
};

std::future<void> mark(hipStream_t stream) {
  auto promise = std::make_unique<std::promise<void>>();
  std::future<void> passed = promise->get_future();
  const auto keep = [](void* argument) {
    std::unique_ptr<std::promise<void>>(static_cast<std::promise<void>*>(argument))->set_value();
  };
  check(hipLaunchHostFunc(stream, keep, promise.get()), "wait for the stream");
  static_cast<void>(promise.release());  // NOLINT(bugprone-unused-return-value): `keep` owns it now.
  return passed;
}

void wait(int device, Address address) {
  const auto stream = reinterpret_cast<hipStream_t>(address);
  std::future<void> passed;
  const auto has_passed = [&] {
    if (!passed.valid()) passed = mark(stream);
    const bool is_ready = passed.wait_for(std::chrono::milliseconds(100)) == std::future_status::ready;
    // Only this tells of a kernel's fault, after which a host function may never run.
    const hipError_t state = hipStreamQuery(stream);
    if (state != hipErrorNotReady) check(state, "wait for the stream");
    return is_ready;
  };
  const auto poll = [&] {
    const WithoutGil unlocked;
    return on_device(device, has_passed);
  };
  while (!poll()) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

}  // namespace

void bind_stream(nb::module_& module) {
  nb::class_<Stream>(module, "Stream").def(nb::init<int>()).def_prop_ro("handle", [](const Stream& stream) {
    return reinterpret_cast<Address>(stream.handle);
  });
  module.def("wait", wait);
}

}  // namespace devccl
