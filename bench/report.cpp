#include "report.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <iomanip>
#include <sstream>
#include <stdexcept>
#include <system_error>

#include "ranks.hpp"

namespace bench {
namespace {

constexpr int kJsonVersion = 1;

std::string library() {
#ifdef BENCH_NCCL
  int version = 0;
  BENCH_CHECK(ncclGetVersion(&version));
  return "NCCL " + std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
         std::to_string(version % 100);
#else
  return "ccl";
#endif
}

std::string note_on_devices(int most_ranks) {
#ifdef __HIP_PLATFORM_CPU__
  static_cast<void>(most_ranks);
  return "These are times of the CPU runtime, and say nothing about a GPU.";
#else
  const int devices = device_count();
  if (devices == 1) return "All ranks share one GPU: this shows the library's own cost, not a link's.";
  if (devices >= most_ranks) return "Each rank has its own GPU.";
  return "Ranks are dealt out over " + std::to_string(devices) + " GPUs: those that share one cross no link.";
#endif
}

std::ostream& operator<<(std::ostream& out, const timing& time) {
  return out << R"({"median": )" << time.median << R"(, "min": )" << time.min << R"(, "max": )" << time.max << "}";
}

}  // namespace

timing::timing(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  median = (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
  min = samples.front();
  max = samples.back();
}

report::report(const options& chosen, std::string benchmark, std::string beside, size_t planned_cells,
               std::string legend)
    : chosen_(chosen),
      benchmark_(std::move(benchmark)),
      beside_(std::move(beside)),
      legend_(std::move(legend)),
      planned_cells_(planned_cells) {
  if (planned_cells == 0) throw std::invalid_argument("no cell's name contains '" + chosen.filter + "'");
  if (chosen.json.empty()) return;
  json_.open(chosen.json);
  if (!json_) throw std::system_error(errno, std::generic_category(), "cannot write " + chosen.json);
}

void report::add(cell result) {
  cells_.push_back(std::move(result));
  std::fprintf(stderr, "[%zu/%zu] %s\n", cells_.size(), planned_cells_, cells_.back().name.c_str());
}

void report::finish() {
  print_heading();
  print_table();
  write_json();
}

void report::print_heading() {
  hipDeviceProp_t properties{};
  BENCH_CHECK(hipGetDeviceProperties(&properties, 0));
  device_ = properties.name;
  note_ = note_on_devices(chosen_.most_ranks);
  if (chosen_.quick) note_ += " With --quick the runs are too short to compare.";
  std::printf("%s: %s on %s; microseconds, over %d samples\n%s\n\n", benchmark_.c_str(), library().c_str(),
              device_.c_str(), chosen_.samples, note_.c_str());
}

void report::save(cell result) {
  cells_.push_back(std::move(result));
  write_json();
}

void report::print_table() const {
  int width = 0;
  for (const cell& each : cells_) width = std::max(width, static_cast<int>(each.name.size()));
  const bool moves_data = std::any_of(cells_.begin(), cells_.end(), [](const cell& each) { return each.bytes != 0; });

  std::printf("%-*s %10s %7s %10s %7s", width, "", "median", "spread", beside_.c_str(), "ratio");
  std::printf(moves_data ? "      GB/s\n" : "\n");
  for (const cell& each : cells_) {
    std::printf("%-*s %10.3f %6.1f%% %10.3f %7.3f", width, each.name.c_str(), each.time.median,
                100 * (each.time.max - each.time.min) / each.time.median, each.beside.median,
                each.beside.median / each.time.median);
    if (each.bytes != 0) {
      std::printf(" %9.2f", static_cast<double>(each.bytes) / each.time.median / 1e3);
    } else if (moves_data && !each.figures.empty()) {
      std::printf(" %9s", "");
    }
    for (const auto& [unit, value] : each.figures) std::printf("  %.3f %s", value, unit.c_str());
    std::printf("\n");
  }
  std::printf("\nspread = (max - min) / median; ratio = %s / median%s\n", beside_.c_str(), legend_.c_str());
}

void report::write_json() {
  if (!json_.is_open()) return;
  std::ostringstream text;
  text << "{\n  \"version\": " << kJsonVersion << ",\n  \"benchmark\": " << std::quoted(benchmark_)
       << ",\n  \"library\": " << std::quoted(library()) << ",\n  \"device\": " << std::quoted(device_)
       << ",\n  \"note\": " << std::quoted(note_) << ",\n  \"samples\": " << chosen_.samples
       << ",\n  \"beside\": " << std::quoted(beside_) << ",\n  \"cells\": [";
  const char* separator = "\n";
  for (const cell& each : cells_) {
    text << separator << R"(    {"name": )" << std::quoted(each.name) << R"(, "bytes": )" << each.bytes << R"(, "us": )"
         << each.time << R"(, "beside_us": )" << each.beside;
    for (const auto& [unit, value] : each.figures) text << ", " << std::quoted(unit) << ": " << value;
    text << "}";
    separator = ",\n";
  }
  text << "\n  ]\n}\n";
  // The text only grows, and goes out in one piece: a run that is killed leaves the cells that it had saved.
  json_.seekp(0) << text.str() << std::flush;
  if (!json_) throw std::system_error(errno, std::generic_category(), "cannot write " + chosen_.json);
}

}  // namespace bench
