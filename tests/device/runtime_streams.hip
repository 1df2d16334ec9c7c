// Streams, events, capture and graphs.
#include <ccl_device/arch/memory.hpp>
#include <chrono>
#include <future>
#include <thread>

#include "device/runtime_support.hpp"

using namespace runtime_test;

namespace {

/// Holds up a stream until it is opened.
class Gate {
 public:
  explicit Gate(hipStream_t stream) {
    const auto wait = [](void* data) {
      const std::unique_ptr<std::future<void>> opened(static_cast<std::future<void>*>(data));
      opened->wait_for(std::chrono::seconds(30));
    };
    REQUIRE_OK(hipLaunchHostFunc(stream, wait, new std::future<void>(promise_.get_future())));
  }

  void open() { promise_.set_value(); }

 private:
  std::promise<void> promise_;
};

/// Appends a decimal digit, so that the number tells the order of the kernels.
__global__ void append(long long* number, int digit) { *number = *number * 10 + digit; }

__global__ void rendezvous(unsigned* arrived, unsigned* met) {
  atomicAdd(arrived, 1U);
  if (spin_until(arrived, 2)) atomicAdd(met, 1U);
}

/// Reads `data` once `flag` is set.
__global__ void read_after_flag(unsigned* flag, const volatile long long* data, long long* seen) {
  if (!spin_until(flag, 1)) return;
  static_cast<void>(ccl::arch::load_acquire(flag));  // ThreadSanitizer would not see a fence.
  *seen = *data;
}

void replay(hipGraph_t graph, hipStream_t stream, int times) {
  hipGraphExec_t exec = nullptr;
  REQUIRE_OK(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  REQUIRE_OK(hipGraphDestroy(graph));
  for (int i = 0; i < times; ++i) REQUIRE_OK(hipGraphLaunch(exec, stream));
  REQUIRE_OK(hipStreamSynchronize(stream));
  REQUIRE_OK(hipGraphExecDestroy(exec));
}

void order(hipStream_t first, hipStream_t second) {
  const Event event(hipEventDisableTiming);
  REQUIRE_OK(hipEventRecord(event, first));
  REQUIRE_OK(hipStreamWaitEvent(second, event, 0));
}

/// A first launch may wait for the whole GPU, and so for a gate.
void warm_up() {
  const Pinned<long long> unused;
  append<<<1, 1>>>(unused.get(), 0);
  finish();
}

}  // namespace

TEST_CASE("runtime: a stream is asynchronous, and an event orders another stream after it", "[runtime]") {
  warm_up();
  const Pinned<long long> number;
  const Stream first;
  const Stream second;
  const Event start;
  const Event stop;
  REQUIRE_OK(hipEventRecord(start, first));
  Gate gate(first);
  append<<<1, 1, 0, first>>>(number.get(), 1);
  REQUIRE_OK(hipEventRecord(stop, first));
  REQUIRE_OK(hipStreamWaitEvent(second, stop, 0));
  append<<<1, 1, 0, second>>>(number.get(), 2);

  float milliseconds = -1;
  CHECK_FAILS(hipStreamQuery(second), hipErrorNotReady);
  CHECK_FAILS(hipEventQuery(stop), hipErrorNotReady);
  CHECK_FAILS(hipEventElapsedTime(&milliseconds, start, stop), hipErrorNotReady);
  gate.open();
  REQUIRE_OK(hipStreamSynchronize(second));
  CHECK(number[0] == 12);
  REQUIRE_OK(hipEventSynchronize(stop));
  REQUIRE_OK(hipEventElapsedTime(&milliseconds, start, stop));
  CHECK(milliseconds > 0);
}

TEST_CASE("runtime: a stream writes a value after its earlier work", "[runtime]") {
  constexpr uint64_t kValue = 0x0123456789abcdef;
  const Pinned<uint64_t> word;
  const Stream stream;
  Gate gate(stream);
  REQUIRE_OK(hipStreamWriteValue64(stream, word.get(), kValue, 0));
  CHECK_FAILS(hipStreamQuery(stream), hipErrorNotReady);
  CHECK(word[0] == 0);
  gate.open();
  REQUIRE_OK(hipStreamSynchronize(stream));
  CHECK(word[0] == kValue);
}

TEST_CASE("runtime: a spinning kernel sees a stream's copy once it sees the value written after it", "[runtime]") {
  const Pinned<long long> host(2);
  const Stream spinner;
  const Stream writer;
  long long* device = nullptr;
  REQUIRE_OK(hipMalloc(&device, 2 * sizeof *device));
  REQUIRE_OK(hipMemset(device, 0, 2 * sizeof *device));
  finish();
  host[0] = 42;
  read_after_flag<<<1, 1, 0, spinner>>>(reinterpret_cast<unsigned*>(&device[0]), &device[1], &host[1]);
  REQUIRE_OK(hipMemcpyAsync(&device[1], &host[0], sizeof *device, hipMemcpyHostToDevice, writer));
  REQUIRE_OK(hipStreamWriteValue64(writer, &device[0], 1, 0));
  finish();
  CHECK(host[1] == 42);
  REQUIRE_OK(hipFree(device));
}

TEST_CASE("runtime: a stream writes no value to pageable or misaligned memory", "[runtime]") {
  ONLY_ON_CPU("GPU runtimes differ in what they refuse");
  const Pinned<char> pinned(16);
  uint64_t pageable = 0;
  CHECK_FAILS(hipStreamWriteValue64(nullptr, &pageable, 1, 0), hipErrorInvalidValue);
  CHECK_FAILS(hipStreamWriteValue64(nullptr, &pinned[4], 1, 0), hipErrorInvalidValue);
  CHECK_FAILS(hipStreamWriteValue64(nullptr, pinned.get(), 1, 1), hipErrorInvalidValue);
}

TEST_CASE("runtime: the null stream is ordered with blocking streams", "[runtime]") {
  warm_up();
  const Pinned<long long> number;
  const Stream first(hipStreamDefault);
  const Stream second(hipStreamDefault);
  Gate gate(first);
  append<<<1, 1, 0, first>>>(number.get(), 1);
  append<<<1, 1>>>(number.get(), 2);
  append<<<1, 1, 0, second>>>(number.get(), 3);
  CHECK_FAILS(hipStreamQuery(second), hipErrorNotReady);
  gate.open();
  finish();
  CHECK(number[0] == 123);
}

TEST_CASE("runtime: the null stream holds up neither a non-blocking stream nor another device", "[runtime]") {
  ONLY_ON_CPU("needs two devices");
  const Pinned<long long> number;
  const Stream stream;
  Gate gate(nullptr);
  append<<<1, 1, 0, stream>>>(number.get(), 1);
  REQUIRE_OK(hipStreamSynchronize(stream));
  REQUIRE_OK(hipSetDevice(1));
  append<<<1, 1>>>(number.get(), 2);
  finish();
  REQUIRE_OK(hipSetDevice(0));
  CHECK(number[0] == 12);
  CHECK_FAILS(hipStreamQuery(nullptr), hipErrorNotReady);
  gate.open();
}

TEST_CASE("runtime: a destroyed stream finishes its work, and hipFree waits for it", "[runtime]") {
  ONLY_ON_CPU("ROCm may wait in hipStreamDestroy");
  const Pinned<long long> number;
  void* memory = nullptr;
  REQUIRE_OK(hipMalloc(&memory, 1));
  hipStream_t stream = nullptr;
  REQUIRE_OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  Gate gate(stream);
  append<<<1, 1, 0, stream>>>(number.get(), 7);
  REQUIRE_OK(hipStreamDestroy(stream));
  CHECK_FAILS(hipStreamSynchronize(stream), hipErrorInvalidHandle);

  auto freed = std::async(std::launch::async, [&] { return hipFree(memory); });
  CHECK(freed.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout);
  gate.open();
  REQUIRE_OK(freed.get());
  CHECK(number[0] == 7);
}

TEST_CASE("runtime: a graph replays what was captured across streams", "[runtime]") {
  const Pinned<long long> number(2);
  const Stream origin;
  const Stream branch;
  REQUIRE_OK(hipStreamBeginCapture(origin, hipStreamCaptureModeGlobal));
  append<<<1, 1, 0, origin>>>(number.get(), 1);
  order(origin, branch);
  append<<<1, 1, 0, branch>>>(number.get(), 2);
  order(branch, origin);
  append<<<1, 1, 0, origin>>>(number.get(), 3);
  REQUIRE_OK(hipMemcpyAsync(&number[1], &number[0], sizeof(long long), hipMemcpyDefault, origin));

  hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
  REQUIRE_OK(hipStreamIsCapturing(branch, &status));
  CHECK(status == hipStreamCaptureStatusActive);
  hipGraph_t graph = nullptr;
  REQUIRE_OK(hipStreamEndCapture(origin, &graph));
  REQUIRE_OK(hipStreamIsCapturing(branch, &status));
  CHECK(status == hipStreamCaptureStatusNone);
  finish();
  CHECK(number[0] == 0);

  replay(graph, branch, 3);
  CHECK(number[1] == 123123123);
}

TEST_CASE("runtime: the branches of a graph run at the same time", "[runtime]") {
  ONLY_ON_CPU("a GPU may run them one after the other");
  const Pinned<unsigned> words(2);
  const Stream origin;
  const Stream branch;
  REQUIRE_OK(hipStreamBeginCapture(origin, hipStreamCaptureModeThreadLocal));
  order(origin, branch);
  rendezvous<<<1, 1, 0, origin>>>(&words[0], &words[1]);
  rendezvous<<<1, 1, 0, branch>>>(&words[0], &words[1]);
  order(branch, origin);
  hipGraph_t graph = nullptr;
  REQUIRE_OK(hipStreamEndCapture(origin, &graph));
  replay(graph, origin, 1);
  CHECK(words[1] == 2);
}

TEST_CASE("runtime: in relaxed mode, allocating and freeing leave a capture intact", "[runtime]") {
  const Pinned<long long> number;
  const Stream stream;
  REQUIRE_OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  append<<<1, 1, 0, stream>>>(number.get(), 5);
  hipStreamCaptureMode mode = hipStreamCaptureModeRelaxed;
  REQUIRE_OK(hipThreadExchangeStreamCaptureMode(&mode));
  void* memory = nullptr;
  REQUIRE_OK(hipMalloc(&memory, 64));
  REQUIRE_OK(hipFree(memory));
  REQUIRE_OK(hipThreadExchangeStreamCaptureMode(&mode));
  hipGraph_t graph = nullptr;
  REQUIRE_OK(hipStreamEndCapture(stream, &graph));
  replay(graph, stream, 2);
  CHECK(number[0] == 55);
}

TEST_CASE("runtime: what a capture forbids makes it fail, and the stream recovers", "[runtime]") {
  ONLY_ON_CPU("the codes differ between GPU runtimes");
  const Pinned<long long> number;
  const Stream stream(hipStreamDefault);
  const Stream other;
  hipError_t verdict = hipErrorStreamCaptureInvalidated;
  void* memory = nullptr;
  REQUIRE_OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  SECTION("an allocation") { CHECK(hipMalloc(&memory, 1) != hipSuccess); }
  SECTION("an allocation on another thread") {
    CHECK(std::async(std::launch::async, [&] { return hipMalloc(&memory, 1); }).get() != hipSuccess);
  }
  SECTION("a wait for the stream") { CHECK(hipStreamSynchronize(stream) != hipSuccess); }
  SECTION("a wait for the device") { CHECK(hipDeviceSynchronize() != hipSuccess); }
  SECTION("the null stream") { CHECK(hipMemsetAsync(number.get(), 0, 1, nullptr) != hipSuccess); }
  SECTION("an event from outside") {
    const Event event;
    REQUIRE_OK(hipEventRecord(event, other));
    CHECK(hipStreamWaitEvent(stream, event, 0) != hipSuccess);
  }
  SECTION("a branch that does not rejoin") {
    order(stream, other);
    append<<<1, 1, 0, other>>>(number.get(), 1);
#ifdef __HIP_PLATFORM_CPU__
    verdict = hipErrorStreamCaptureUnjoined;
#endif
  }
  hipGraph_t graph = nullptr;
  CHECK_FAILS(hipStreamEndCapture(stream, &graph), verdict);
  append<<<1, 1, 0, stream>>>(number.get(), 4);
  finish();
  CHECK(number[0] == 4);
}
