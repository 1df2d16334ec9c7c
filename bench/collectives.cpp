// The host collectives, with the flags and columns of nccl-tests. One communicator and one allocation serve all rows.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <set>
#include <stdexcept>

#include "collective_timing.hpp"

namespace bench {
namespace {

constexpr size_t kVectorBytes = 16;

struct row {
  /// Of the rows that share a heading.
  std::string series;
  call made;
  bool windows;

  [[nodiscard]] std::string name() const { return series + ", " + std::to_string(made.bytes()) + " B"; }
};

/// At least 1. Blocks that divide a buffer are whole vectors where they can be, so that they all stay aligned.
size_t count_for(size_t bytes, const collective& what, const element_type& type, const collective_options& chosen) {
  if ((what.sends_blocks || what.receives_blocks) && !chosen.per_block) {
    bytes /= chosen.ranks;
    if (bytes > kVectorBytes) bytes -= bytes % kVectorBytes;
  }
  return std::max<size_t>(bytes / type.bytes, 1);
}

std::vector<row> plan(const collective_options& chosen) {
  std::vector<row> rows;
  std::set<std::string> names;
  const auto add_sizes = [&](const collective& what, const element_type& type, reduction op, buffer_kind buffers) {
    if (!what.reduces) op = {"none", ncclSum};
    const std::string series =
        std::to_string(chosen.ranks) + " ranks, " + what.name + ", " + type.name + ", " + op.name + ", " + buffers.name;
    for (const size_t bytes : chosen.sizes) {
      const call made{what, type, op, chosen.ranks, chosen.root, count_for(bytes, what, type, chosen), false};
      const row next{series, made, buffers.windows};
      if (names.insert(next.name()).second) rows.push_back(next);
    }
  };
  for (const collective& what : chosen.collectives) {
    for (const element_type& type : chosen.types) {
      for (const reduction& op : chosen.ops) {
        for (const buffer_kind& buffers : chosen.buffers) add_sizes(what, type, op, buffers);
      }
    }
  }
  return rows;
}

/// What a link carries, over what the call's larger buffer holds.
double bus_factor(const call& made) {
  const double others = (made.ranks - 1.0) / made.ranks;
  if (made.what.id == kind::all_reduce) return 2 * others;
  return made.what.sends_blocks || made.what.receives_blocks ? others : 1;
}

void give_up(int) {
  constexpr char kText[] = "the set-up, or the next row, did not end in the time that -T allows\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kText, sizeof kText - 1);
  _exit(1);
}

void print_columns(const std::string& series) {
  std::printf("# %s\n#%53s%-35s%s\n", series.c_str(), "", "out-of-place", "in-place");
  std::printf("#%11s %12s %9s %6s %5s", "size", "count", "type", "redop", "root");
  for (int i = 0; i < 2; ++i) std::printf(" %10s %8s %7s %6s", "time", "algbw", "busbw", "#wrong");
  std::printf(" %7s %8s\n#%11s %12s %22s", "spread", "host", "(B)", "(elements)", "");
  for (int i = 0; i < 2; ++i) std::printf(" %10s %8s %7s %6s", "(us)", "(GB/s)", "(GB/s)", "");
  std::printf(" %7s %8s\n", "(%)", "(us)");
}

double gigabytes_a_second(const call& made, const measurement& result) {
  return static_cast<double>(made.bytes()) / result.time.median / 1e3;
}

/// `results` are those out of place and, if it was run, in place.
void print_row(const call& made, const std::vector<measurement>& results, bool checked) {
  std::printf("%12zu %12zu %9s %6s %5d", made.bytes(), made.count, made.type.name, made.op.name,
              made.what.has_root ? made.root : -1);
  double spread = 0;
  for (const measurement& each : results) {
    const double algbw = gigabytes_a_second(made, each);
    std::printf(" %10.2f %8.2f %7.2f %6s", each.time.median, algbw, algbw * bus_factor(made),
                checked ? std::to_string(each.wrong).c_str() : "N/A");
    spread = std::max(spread, (each.time.max - each.time.min) / each.time.median);
  }
  if (results.size() == 1) std::printf(" %10s %8s %7s %6s", "N/A", "N/A", "N/A", "N/A");
  std::printf(" %7.1f %8.2f\n", 100 * spread, results[0].host.median);
}

/// Two buffers for each rank, of each kind that `rows` use.
class arena {
 public:
  arena(const std::vector<row>& rows, int count) : job(count, windows_for(rows)), windows_(count), plain_(count) {
    const size_t plain_bytes = most_bytes(rows, false);
    job.each([&](const rank& self) {
      if (!self.buffers.empty()) {
        windows_[self.index] = {static_cast<char*>(self.buffers[0].address),
                                static_cast<char*>(self.buffers[1].address)};
      }
      if (plain_bytes == 0) return;
      BENCH_CHECK(hipMalloc(&plain_[self.index].send, plain_bytes));
      BENCH_CHECK(hipMalloc(&plain_[self.index].recv, plain_bytes));
    });
  }

  ~arena() {
    job.synchronize();
    for (const operands& each : plain_) {
      BENCH_CHECK(hipFree(each.send));
      BENCH_CHECK(hipFree(each.recv));
    }
  }

  [[nodiscard]] const std::vector<operands>& memory_for(const row& each) const {
    return each.windows ? windows_ : plain_;
  }

  const ranks job;

 private:
  static size_t most_bytes(const std::vector<row>& rows, bool windows) {
    constexpr size_t kUnit = NCCL_WIN_REQUIRED_ALIGNMENT;
    size_t most = 0;
    for (const row& each : rows) {
      if (each.windows == windows) most = std::max(most, each.made.bytes());
    }
    return (most + kUnit - 1) / kUnit * kUnit;
  }

  static resources windows_for(const std::vector<row>& rows) {
    const size_t bytes = most_bytes(rows, true);
    return {0, 0, bytes == 0 ? 0 : 2, bytes};
  }

  std::vector<operands> windows_, plain_;
};

void benchmark(const collective_options& chosen) {
  const std::vector<row> rows = plan(chosen);
  report results({false, chosen.samples, "", chosen.json, chosen.ranks}, "collectives", "host", rows.size());
  results.print_heading();
  std::printf("# time: %s; spread: (max - min) / median; host: until an eager call returns\n",
              chosen.replays == 0 ? "eager calls" : "calls in a graph");
  alarm(2 * chosen.patience_seconds);
  const arena shared(rows, chosen.ranks);

  size_t wrong = 0, cells = 0;
  double busbw = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i == 0 || rows[i].series != rows[i - 1].series) print_columns(rows[i].series);
    alarm(chosen.patience_seconds);
    call made = rows[i].made;
    std::vector<measurement> measured;
    for (const bool in_place : {false, true}) {
      if (in_place && (chosen.out_of_place_only || !made.what.works_in_place)) break;
      made.in_place = in_place;
      const measurement& last = measured.emplace_back(measure(shared.job, shared.memory_for(rows[i]), made, chosen));
      cell saved{rows[i].name() + (in_place ? ", in place" : ""), last.time, last.host, made.bytes()};
      saved.figures.emplace_back("eager us", last.eager.median);
      if (chosen.checks != 0) saved.figures.emplace_back("wrong", static_cast<double>(last.wrong));
      results.save(std::move(saved));
      wrong += last.wrong;
      busbw += gigabytes_a_second(made, last) * bus_factor(made);
      ++cells;
    }
    alarm(0);
    print_row(made, measured, chosen.checks != 0);
  }
  if (chosen.checks != 0) std::printf("# Out of bounds values : %zu %s\n", wrong, wrong == 0 ? "OK" : "FAILED");
  std::printf("# Avg bus bandwidth    : %g\n", busbw / static_cast<double>(cells));
  if (wrong != 0) throw std::runtime_error(std::to_string(wrong) + " elements were wrong");
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::signal(SIGALRM, bench::give_up);
  return bench::guard(argv[0], [&] {
    if (const auto chosen = bench::parse_collective_options(argc, argv)) bench::benchmark(*chosen);
  });
}
