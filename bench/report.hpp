// A benchmark's results: progress on stderr, a table on stdout, and JSON for compare.py.
#pragma once

#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "options.hpp"

namespace bench {

/// Microseconds, over a cell's samples.
struct timing {
  double median, min, max;

  explicit timing(std::vector<double> samples);
};

struct cell {
  std::string name;
  timing time;
  /// What the cell is set beside, in the same run.
  timing beside;
  /// Those that the time is for, or 0 where bandwidth has no meaning.
  size_t bytes;
  /// Further results, by their units.
  std::vector<std::pair<std::string, double>> figures = {};
};

class report {
 public:
  /// Refuses a run with no cell or an unwritable JSON file, before any time is spent on it. `legend` continues the
  /// line that explains the columns.
  report(const options& chosen, std::string benchmark, std::string beside, size_t planned_cells,
         std::string legend = "");

  void add(cell result);
  void finish();

  /// For a benchmark that prints its own table: what goes above it, and a cell that is on disk at once.
  void print_heading();
  void save(cell result);

 private:
  void print_table() const;
  void write_json();

  options chosen_;
  std::string benchmark_, beside_, legend_, device_, note_;
  size_t planned_cells_;
  std::ofstream json_;
  std::vector<cell> cells_;
};

}  // namespace bench
