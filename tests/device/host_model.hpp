// Ranks for a test of the host's data calls, beside a model of their memory.
//
// A test lays out arrays, uploads them, and issues calls, which it also applies to the model. `verify` then compares
// every byte: so outputs are exact, and inputs, unused outputs and the guards around each array are intact.
#pragma once

#include <array>
#include <optional>
#include <random>
#include <string>

#include "support/gin_job.hpp"

namespace test::host {

/// On a GPU, a rank's init takes far longer than its calls: so long lists of communicators are for the CPU alone.
#ifdef __HIP_PLATFORM_CPU__
constexpr bool kOnCpu = true;
#else
constexpr bool kOnCpu = false;
#endif

enum class kind { all_reduce, reduce, reduce_scatter, broadcast, all_gather, gather, scatter, all_to_all };
constexpr kind kKinds[] = {kind::all_reduce, kind::reduce, kind::reduce_scatter, kind::broadcast,
                           kind::all_gather, kind::gather, kind::scatter,        kind::all_to_all};

enum class area { window, other_window, plain };

/// Where a rank's array is to lie: `shift` elements, fewer than 16, after an aligned address.
struct spot {
  area in;
  size_t shift = 0;
};
using placer = std::function<spot(int rank)>;

inline spot in_window(int) { return {area::window}; }
inline spot in_plain(int) { return {area::plain}; }

struct place {
  area in;
  size_t offset;
};

/// A place for each rank.
using array = std::vector<place>;

struct collective {
  kind what;
  size_t count;
  ncclDataType_t type = ncclFloat32;
  ncclRedOp_t op = ncclSum;
  int root = 0;
  /// Makes a sum a PreMulSum.
  std::optional<ncclScalarResidence_t> residence = {};
  bool in_place = false;
  /// Whether ranks pass NULL for a buffer that is ignored.
  bool omits_unused = false;
  array send = {}, recv = {}, scalars = {};
};

struct transfer {
  int from, to;
  size_t count;
  ncclDataType_t type = ncclFloat32;
  array send = {}, recv = {};
};

std::ostream& operator<<(std::ostream& out, const collective& call);

size_t size_of(ncclDataType_t type);

using settings = std::vector<std::pair<const char*, const char*>>;

/// The settings that give every size to one algorithm.
settings one_shot_only();
settings two_shot_only();
settings no_flag_in_data();

/// Applies settings for its lifetime.
class environment {
 public:
  explicit environment(settings chosen);
  ~environment();
  environment(const environment&) = delete;
  environment& operator=(const environment&) = delete;

 private:
  settings chosen_;
};

class modelled_job : private team_setting, private environment, public job {
 public:
  /// Each area gets `capacity` bytes.
  explicit modelled_job(layout shape, size_t capacity = 1 << 20, const settings& chosen = {});
  ~modelled_job();

  /// These change the model alone.
  array make_input(ncclDataType_t type, size_t count, const placer& where);
  array make_output(ncclDataType_t type, size_t count, const placer& where);
  void randomize(const array& input, ncclDataType_t type, size_t count);
  collective lay_out(collective call, const placer& send, const placer& recv);
  collective lay_out(const collective& call, const placer& both = in_plain) { return lay_out(call, both, both); }
  transfer lay_out_transfer(transfer call, const placer& both = in_plain);
  void expect(const collective& call);
  void expect(const transfer& call);
  char* model(int rank, const array& of) { return models_[rank][int(of[rank].in)].data() + of[rank].offset; }

  /// Copies the model to the devices, which must be idle.
  void upload();

  /// These change the devices alone. The current device is another rank's, and must stay so.
  ncclResult_t issue(const collective& call, int rank, hipStream_t on);
  ncclResult_t issue(const collective& call, int rank) { return issue(call, rank, stream(rank)); }
  ncclResult_t send(const transfer& call, std::optional<hipStream_t> on = {});
  ncclResult_t receive(const transfer& call, std::optional<hipStream_t> on = {});
  char* address(int rank, const array& of) const { return memory_[int(of[rank].in)][rank] + of[rank].offset; }

  /// Issues on each rank's own stream, or on `streams`, and expects.
  void run(const collective& call, const std::vector<hipStream_t>& streams = {});

  /// Fills a rank's array with 0xff, which is NaN in every float: on its stream, and in the model.
  void spoil(int rank, const array& which, size_t bytes);

  /// Copies one of a rank's arrays to another: on its stream, and in the model.
  void assign(int rank, const array& to, const array& from, size_t bytes);

  /// Keeps a stream busy for a time, or until `release`.
  void delay(int rank, hipStream_t on, int microseconds);
  void hold(int rank);
  void release();

  /// A further stream for each rank. The job destroys those that are still in the list.
  std::vector<hipStream_t>& second_streams();

  /// Waits for the ranks' own and second streams, and requires that memory matches the model.
  void compare();

  /// The same, and requires that no rank has an async error.
  void verify();

  /// Uploads, runs, verifies, and forgets all arrays.
  void check(const std::vector<collective>& calls);
  void forget_arrays();

  ncclResult_t async_error(int rank) const;

 private:
  static constexpr int kAreas = 3;

  template <class Call>
  ncclResult_t from_another_device(int rank, Call call);
  std::vector<char> reduce(const collective& call, size_t count);

  size_t capacity_;
  std::array<std::vector<char*>, kAreas> memory_;
  std::vector<std::array<std::vector<char>, kAreas>> models_;
  std::vector<hipStream_t> second_streams_;
  std::mt19937_64 random_;
  unsigned* gate_;
};

/// What `record` issues on the ranks' own streams, as a graph for each rank.
class graphs {
 public:
  graphs(const job& ranks, hipStreamCaptureMode mode, const std::function<void()>& record);
  ~graphs();
  graphs(const graphs&) = delete;
  graphs& operator=(const graphs&) = delete;

  void launch() const;

 private:
  const job& ranks_;
  std::vector<hipGraphExec_t> graphs_;
};

/// Whether ncclGetLastError contains `words`.
inline bool last_error_has(const std::string& words) {
  const std::string message = ncclGetLastError(nullptr);
  UNSCOPED_INFO("the message is: " << message);
  return message.find(words) != std::string::npos;
}

}  // namespace test::host
