#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "device/host_model.hpp"
#include "device/host_reference.hpp"

namespace test::host {

namespace {

// Inputs repeat after a prime number of elements, so that a long reduction is cheap to model.
constexpr size_t kPeriod = 509;
constexpr size_t kGuardBytes = 256;
constexpr const char* kAll = "2147483647";

__global__ void wait_for(uint64_t nanoseconds, unsigned* gate) {
  const auto now = [] { return ccl::arch::read_clock(ccl::arch::time_unit::nanoseconds); };
  for (const uint64_t start = now(); now() - start < nanoseconds; ccl::arch::pause()) {
    if (gate != nullptr && cuda::atomic_ref<unsigned, cuda::thread_scope_system>(*gate).load() != 0) return;
  }
}

// The runtime's own copies and fills are kernels too, but there is no telling which to launch beforehand.
__global__ void overwrite(char* to, const char* from, size_t bytes) {
  for (size_t i = threadIdx.x; i < bytes; i += blockDim.x) to[i] = from == nullptr ? '\xff' : from[i];
}
constexpr int kOverwriters = kOnCpu ? 1 : 1024;

void repeat_period(char* data, ncclDataType_t type, size_t count) {
  const size_t period = kPeriod * size_of(type), bytes = count * size_of(type);
  for (size_t at = period; at < bytes; at += period) std::memcpy(data + at, data, std::min(period, bytes - at));
}

bool sends_blocks(kind what) {
  return what == kind::reduce_scatter || what == kind::scatter || what == kind::all_to_all;
}
bool receives_blocks(kind what) { return what == kind::all_gather || what == kind::gather || what == kind::all_to_all; }
bool reduces(kind what) { return what == kind::all_reduce || what == kind::reduce || what == kind::reduce_scatter; }

bool sends(const collective& call, int rank) {
  return rank == call.root || (call.what != kind::broadcast && call.what != kind::scatter);
}
bool receives(const collective& call, int rank) {
  return rank == call.root || (call.what != kind::reduce && call.what != kind::gather);
}

ncclResult_t dispatch(const collective& call, const void* send, void* recv, ncclRedOp_t op, ncclComm_t comm,
                      hipStream_t stream) {
  switch (call.what) {
    case kind::all_reduce: return ncclAllReduce(send, recv, call.count, call.type, op, comm, stream);
    case kind::reduce: return ncclReduce(send, recv, call.count, call.type, op, call.root, comm, stream);
    case kind::reduce_scatter: return ncclReduceScatter(send, recv, call.count, call.type, op, comm, stream);
    case kind::broadcast:
      if (send == recv) return ncclBcast(recv, call.count, call.type, call.root, comm, stream);
      return ncclBroadcast(send, recv, call.count, call.type, call.root, comm, stream);
    case kind::all_gather: return ncclAllGather(send, recv, call.count, call.type, comm, stream);
    case kind::gather: return ncclGather(send, recv, call.count, call.type, call.root, comm, stream);
    case kind::scatter: return ncclScatter(send, recv, call.count, call.type, call.root, comm, stream);
    default: return ncclAlltoAll(send, recv, call.count, call.type, comm, stream);
  }
}

settings thresholds(const char* one_shot, const char* others) {
  return {{"CCL_ONE_SHOT_BYTES", one_shot}, {"CCL_TWO_SHOT_BYTES", others},   {"CCL_REDUCE_SCATTER_BYTES", others},
          {"CCL_ALL_GATHER_BYTES", others}, {"CCL_ALL_TO_ALL_BYTES", others}, {"CCL_BROADCAST_BYTES", others}};
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const collective& call) {
  constexpr const char* kNames[] = {"all-reduce", "reduce", "reduce-scatter", "broadcast",
                                    "all-gather", "gather", "scatter",        "all-to-all"};
  out << kNames[int(call.what)] << " of " << call.count << ", type " << call.type << ", op " << call.op << ", root "
      << call.root << (call.residence ? ", with scalars" : "") << (call.in_place ? ", in place" : "");
  if (call.recv.empty()) return out;
  return out << ", for rank 0 from area " << int(call.send[0].in) << " + " << call.send[0].offset << " to area "
             << int(call.recv[0].in) << " + " << call.recv[0].offset;
}

size_t size_of(ncclDataType_t type) {
  return with_type(type, [](auto value) { return sizeof value; });
}

settings one_shot_only() { return thresholds(kAll, kAll); }
settings two_shot_only() { return thresholds("0", kAll); }
settings no_flag_in_data() { return thresholds("0", "0"); }

environment::environment(settings chosen) : chosen_(std::move(chosen)) {
  for (const auto& setting : chosen_) setenv(setting.first, setting.second, 1);
}

environment::~environment() {
  for (const auto& setting : chosen_) unsetenv(setting.first);
}

modelled_job::modelled_job(layout shape, size_t capacity, const settings& chosen)
    : team_setting(shape.team_size),
      environment(chosen),
      job(shape.ranks),
      capacity_(capacity),
      memory_{make_window(capacity).memory, make_window(capacity).memory, std::vector<char*>(shape.ranks)},
      models_(shape.ranks),
      gate_(make_shared<unsigned>(1)) {
  for (int rank = 0; rank < size(); ++rank) {
    select(rank);
    REQUIRE_OK(hipMalloc(&memory_[int(area::plain)][rank], capacity));
    launch(rank, wait_for, 1, 1, 0, nullptr);
    launch(rank, overwrite, 1, 1, nullptr, nullptr, 0);
  }
  sync();
}

// A free waits for kernels, and only the abort ends those that a failed test has left waiting.
modelled_job::~modelled_job() {
  release();
  for (int rank = 0; rank < size(); ++rank) abort(rank);
  for (hipStream_t second : second_streams_) CHECK(failure_of(hipStreamDestroy(second)) == "");
  for (char* plain : memory_[int(area::plain)]) CHECK(failure_of(hipFree(plain)) == "");
}

array modelled_job::make_output(ncclDataType_t type, size_t count, const placer& where) {
  array made;
  std::array<bool, kAreas> used{};
  for (int rank = 0; rank < size(); ++rank) {
    const spot chosen = where(rank);
    made.push_back({chosen.in, models_[0][int(chosen.in)].size() + kGuardBytes + chosen.shift * size_of(type)});
    used[int(chosen.in)] = true;
  }
  for (int in = 0; in < kAreas; ++in) {
    if (!used[in]) continue;
    const size_t end = models_[0][in].size() + (count * size_of(type) / kGuardBytes + 3) * kGuardBytes;
    REQUIRE(end <= capacity_);
    for (auto& areas : models_) areas[in].resize(end, static_cast<char>(kPoison));
  }
  return made;
}

array modelled_job::make_input(ncclDataType_t type, size_t count, const placer& where) {
  array made = make_output(type, count, where);
  randomize(made, type, count);
  return made;
}

void modelled_job::randomize(const array& input, ncclDataType_t type, size_t count) {
  for (int rank = 0; rank < size(); ++rank) {
    char* data = model(rank, input);
    with_type(type, [&](auto value) {
      for (size_t i = 0; i < std::min(count, kPeriod); ++i) {
        value = random_value<decltype(value)>(random_);
        std::memcpy(data + i * sizeof value, &value, sizeof value);
      }
    });
    repeat_period(data, type, count);
  }
}

collective modelled_job::lay_out(collective call, const placer& send, const placer& recv) {
  const size_t sent = call.count * (sends_blocks(call.what) ? size() : 1);
  const size_t received = call.count * (receives_blocks(call.what) ? size() : 1);
  if (call.in_place) {
    call.send = call.recv = make_output(call.type, std::max(sent, received), send);
    array& inner = sent < received ? call.send : call.recv;
    for (int rank = 0; rank < size() && sent != received; ++rank) {
      inner[rank].offset += rank * call.count * size_of(call.type);
    }
  } else {
    call.send = make_output(call.type, sent, send);
    call.recv = make_output(call.type, received, recv);
  }
  randomize(call.send, call.type, sent);
  if (call.residence) call.scalars = make_input(call.type, 1, in_plain);
  return call;
}

transfer modelled_job::lay_out_transfer(transfer call, const placer& both) {
  call.send = make_input(call.type, call.count, both);
  call.recv = make_output(call.type, call.count, both);
  return call;
}

std::vector<char> modelled_job::reduce(const collective& call, size_t count) {
  std::vector<char> result(count * size_of(call.type));
  with_type(call.type, [&](auto value) {
    using T = decltype(value);
    const auto column = [&](const array& of, size_t i) {
      std::vector<T> values(of.size());
      for (size_t rank = 0; rank < of.size(); ++rank) {
        std::memcpy(static_cast<void*>(&values[rank]), model(rank, of) + i * sizeof(T), sizeof(T));
      }
      return values;
    };
    const std::vector<T> scalars = column(call.scalars, 0);
    for (size_t i = 0; i < std::min(count, kPeriod); ++i) {
      value = reduction_of(call.op, column(call.send, i), scalars);
      std::memcpy(&result[i * sizeof(T)], &value, sizeof(T));
    }
  });
  repeat_period(result.data(), call.type, count);
  return result;
}

void modelled_job::expect(const collective& call) {
  const size_t block = call.count * size_of(call.type);
  if (block == 0) return;
  std::vector<char> reduced;
  if (reduces(call.what)) reduced = reduce(call, call.count * (sends_blocks(call.what) ? size() : 1));
  for (int to = 0; to < size(); ++to) {
    if (!receives(call, to)) continue;
    const size_t skipped = sends_blocks(call.what) ? to * block : 0;
    for (int from = 0; from < (receives_blocks(call.what) ? size() : 1); ++from) {
      const int sender = receives_blocks(call.what) ? from : call.root;
      const char* source = reduces(call.what) ? reduced.data() : model(sender, call.send);
      std::memmove(model(to, call.recv) + from * block, source + skipped, block);
    }
  }
}

void modelled_job::expect(const transfer& call) {
  std::memmove(model(call.to, call.recv), model(call.from, call.send), call.count * size_of(call.type));
}

void modelled_job::upload() {
  for (int rank = 0; rank < size(); ++rank) {
    select(rank);
    for (int in = 0; in < kAreas; ++in) {
      const std::vector<char>& bytes = models_[rank][in];
      if (bytes.empty()) continue;
      REQUIRE_OK(hipMemcpyAsync(memory_[in][rank], bytes.data(), bytes.size(), hipMemcpyDefault, stream(rank)));
    }
  }
  sync();
}

template <class Call>
ncclResult_t modelled_job::from_another_device(int rank, Call call) {
  int before = -1, after = -2;
  select((rank + 1) % size());
  REQUIRE_OK(hipGetDevice(&before));
  const ncclResult_t result = call();
  REQUIRE_OK(hipGetDevice(&after));
  REQUIRE(after == before);
  return result;
}

ncclResult_t modelled_job::issue(const collective& call, int rank, hipStream_t on) {
  return from_another_device(rank, [&] {
    ncclRedOp_t op = call.op;
    if (call.residence) {
      uint64_t immediate = 0;
      std::memcpy(&immediate, model(rank, call.scalars), size_of(call.type));
      void* scalar = *call.residence == ncclScalarDevice ? static_cast<void*>(address(rank, call.scalars)) : &immediate;
      REQUIRE_OK(ncclRedOpCreatePreMulSum(&op, scalar, call.type, *call.residence, comm(rank)));
      *static_cast<volatile uint64_t*>(&immediate) = 0;
    }
    const void* send = call.omits_unused && !sends(call, rank) ? nullptr : address(rank, call.send);
    void* recv = call.omits_unused && !receives(call, rank) ? nullptr : address(rank, call.recv);
    const ncclResult_t result = dispatch(call, send, recv, op, comm(rank), on);
    if (call.residence) REQUIRE_OK(ncclRedOpDestroy(op, comm(rank)));
    return result;
  });
}

ncclResult_t modelled_job::send(const transfer& call, std::optional<hipStream_t> on) {
  const int rank = call.from;
  return from_another_device(rank, [&] {
    return ncclSend(address(rank, call.send), call.count, call.type, call.to, comm(rank), on.value_or(stream(rank)));
  });
}

ncclResult_t modelled_job::receive(const transfer& call, std::optional<hipStream_t> on) {
  const int rank = call.to;
  return from_another_device(rank, [&] {
    return ncclRecv(address(rank, call.recv), call.count, call.type, call.from, comm(rank), on.value_or(stream(rank)));
  });
}

void modelled_job::run(const collective& call, const std::vector<hipStream_t>& streams) {
  for (int rank = 0; rank < size(); ++rank)
    REQUIRE_OK(issue(call, rank, streams.empty() ? stream(rank) : streams[rank]));
  expect(call);
}

void modelled_job::spoil(int rank, const array& which, size_t bytes) {
  launch(rank, overwrite, 1, kOverwriters, address(rank, which), nullptr, bytes);
  std::memset(model(rank, which), 0xff, bytes);
}

void modelled_job::assign(int rank, const array& to, const array& from, size_t bytes) {
  launch(rank, overwrite, 1, kOverwriters, address(rank, to), address(rank, from), bytes);
  std::memcpy(model(rank, to), model(rank, from), bytes);
}

void modelled_job::delay(int rank, hipStream_t on, int microseconds) {
  select(rank);
  hipLaunchKernelGGL(wait_for, dim3(1), dim3(1), 0, on, uint64_t{1000} * microseconds, static_cast<unsigned*>(nullptr));
  REQUIRE_OK(hipGetLastError());
}

void modelled_job::hold(int rank) {
  __atomic_store_n(gate_, 0, __ATOMIC_SEQ_CST);
  launch(rank, wait_for, 1, 1, 30'000'000'000, gate_);
}

void modelled_job::release() { __atomic_store_n(gate_, 1, __ATOMIC_SEQ_CST); }

std::vector<hipStream_t>& modelled_job::second_streams() {
  for (int rank = static_cast<int>(second_streams_.size()); rank < size(); ++rank) {
    select(rank);
    REQUIRE_OK(hipStreamCreateWithFlags(&second_streams_.emplace_back(), hipStreamNonBlocking));
  }
  return second_streams_;
}

void modelled_job::compare() {
  sync();
  for (hipStream_t second : second_streams_) {
    REQUIRE(eventually([&] { return hipStreamQuery(second) == hipSuccess; }));
    REQUIRE_OK(hipStreamSynchronize(second));
  }
  std::vector<char> found;
  for (int rank = 0; rank < size(); ++rank) {
    select(rank);
    for (int in = 0; in < kAreas; ++in) {
      const std::vector<char>& wanted = models_[rank][in];
      if (wanted.empty()) continue;
      found.resize(wanted.size());
      REQUIRE_OK(hipMemcpyAsync(found.data(), memory_[in][rank], found.size(), hipMemcpyDefault, stream(rank)));
      REQUIRE_OK(hipStreamSynchronize(stream(rank)));
      if (std::memcmp(found.data(), wanted.data(), found.size()) == 0) continue;
      const size_t at = std::mismatch(found.begin(), found.end(), wanted.begin()).first - found.begin();
      FAIL("rank " << rank << " has " << (found[at] & 0xff) << " for " << (wanted[at] & 0xff) << " at area " << in
                   << " + " << at << "; its async error is '" << (comm(rank) ? failure_of(async_error(rank)) : "")
                   << "'");
    }
  }
}

void modelled_job::verify() {
  compare();
  for (int rank = 0; rank < size(); ++rank) REQUIRE_OK(async_error(rank));
}

void modelled_job::check(const std::vector<collective>& calls) {
  std::ostringstream story;
  for (const collective& call : calls) story << call << '\n';
  INFO(story.str());
  upload();
  for (const collective& call : calls) run(call);
  verify();
  forget_arrays();
}

void modelled_job::forget_arrays() {
  for (auto& areas : models_) {
    for (std::vector<char>& bytes : areas) bytes.clear();
  }
}

ncclResult_t modelled_job::async_error(int rank) const {
  ncclResult_t error = ncclInternalError;
  REQUIRE_OK(ncclCommGetAsyncError(comm(rank), &error));
  return error;
}

graphs::graphs(const job& ranks, hipStreamCaptureMode mode, const std::function<void()>& record)
    : ranks_(ranks), graphs_(ranks.size()) {
  for (int rank = 0; rank < ranks.size(); ++rank) REQUIRE_OK(hipStreamBeginCapture(ranks.stream(rank), mode));
  record();
  std::vector<hipGraph_t> captured(ranks.size());
  for (int rank = 0; rank < ranks.size(); ++rank) REQUIRE_OK(hipStreamEndCapture(ranks.stream(rank), &captured[rank]));
  for (int rank = 0; rank < ranks.size(); ++rank) {
    ranks.select(rank);
    REQUIRE_OK(hipGraphInstantiateWithFlags(&graphs_[rank], captured[rank], 0));
    REQUIRE_OK(hipGraphDestroy(captured[rank]));
  }
}

graphs::~graphs() {
  for (hipGraphExec_t graph : graphs_) CHECK(failure_of(hipGraphExecDestroy(graph)) == "");
}

void graphs::launch() const {
  for (int rank = 0; rank < ranks_.size(); ++rank) REQUIRE_OK(hipGraphLaunch(graphs_[rank], ranks_.stream(rank)));
}

}  // namespace test::host
