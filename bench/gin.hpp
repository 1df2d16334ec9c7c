// What the parts of the GIN benchmark share.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "clock.hpp"

namespace bench::gin {

/// Of every wait. A kernel leaves at its first failure.
constexpr uint64_t kBudgetSeconds = 20;

inline constexpr std::array<path, 2> kPaths = {path::direct, path::proxy};

inline std::string name_of(path route) { return route == path::proxy ? "proxy" : "direct"; }

/// Keeps the latest job, for the next cell that asks for the same. Only one is alive, as idle proxies are not free.
class stage {
 public:
  explicit stage(options given) : chosen(std::move(given)) {}

  const ranks& job(int count, const resources& wanted);

  /// One sample for each of `chosen.samples`. A launch lasts about `target` microseconds, and has at least `least`
  /// rounds. `time` gives the time of a round.
  [[nodiscard]] timing sample(double target, int least, const std::function<double(int rounds)>& time) const;

  const options chosen;

 private:
  std::optional<ranks> job_;
  resources wanted_{};
};

struct plan {
  std::string name;
  /// Gets the name.
  std::function<cell(stage&, const std::string&)> measure;
};

void plan_barriers(std::vector<plan>& plans);
void plan_growth(std::vector<plan>& plans);
void plan_puts(std::vector<plan>& plans, bool quick);

}  // namespace bench::gin
