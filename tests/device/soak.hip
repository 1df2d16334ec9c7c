// The soak: random primitives, sizes and delays, with all data checked, while every count of rounds wraps.
// `./dev soak` runs it for long, through CCL_SOAK_SECONDS and CCL_SOAK_SEED.
#include <chrono>
#include <cstdio>

#include "device/host_sequence.hpp"
#include "device/soak.hpp"

namespace test::soak {
namespace {

/// A communicator, with its layout and thresholds, and all that happens on it: all of which follows from the seed.
class episode {
 public:
  explicit episode(uint32_t seed)
      : random_(seed),
        shape_(draw_layout(seed % 2 == 1 && CCL_TEST_UCX)),
        ranks_(shape_, host::kSequenceCapacity, draw_thresholds()),
        failed_lines_(ranks_.make_shared<int>(shape_.ranks)),
        views_(shape_.ranks) {
    std::ostringstream text;
    text << shape_;
    std::printf("seed %u: %s\n", seed, text.str().c_str());
    std::fflush(stdout);
    make_views();
    for (int rank = 0; rank < shape_.ranks; ++rank) start(ranks_, rank, views_[rank], {}, 0);
    ranks_.sync();
    for (int index = 0; index < kBlocks; ++index) counters_[index] = counters_of(ranks_, views_, index);
  }

  /// Goes on until each counter that block 0 uses has wrapped. Gives the number of scripts.
  int live() {
    constexpr int kMostScripts = 1000;
    int number = 0;
    do {
      CAPTURE(number);
      REQUIRE(number < kMostScripts);
      play(draw_script(number++));
      for (auto& of_index : counters_) {
        for (counter& each : of_index) each.leap(ranks_, random_);
      }
    } while (!has_wrapped());
    return number;
  }

 private:
  int below(size_t limit) { return static_cast<int>(random_() % limit); }

  layout draw_layout(bool between_teams) {
    constexpr layout kCut[] = {{2, 1}, {3, 1}, {4, 2}, {6, 3}, {6, 2}};
    return between_teams ? kCut[below(std::size(kCut))] : layout{2 + below(7), 0};
  }

  host::settings draw_thresholds() {
    const host::settings choices[] = {{}, {}, host::one_shot_only(), host::two_shot_only(), host::no_flag_in_data()};
    return choices[below(std::size(choices))];
  }

  script draw_script(int number) {
    script plan{number, {}};
    for (move& step : plan.steps) {
      step.what = static_cast<primitive>(below(kPrimitives));
      step.words.first = below(4);
      step.words.count = std::min<size_t>(below(size_t{2} << below(12)), kAreaWords - step.words.first);
      step.distance = below(2) == 0 ? 1 : below(2 * shape_.ranks);
      step.late_rank = below(3 * shape_.ranks);
      step.late_microseconds = below(2 << below(9));
      step.impatient = below(3) == 0;
      step.algorithm = static_cast<ccl::dda::algorithm>(below(4));
    }
    return plan;
  }

  void make_views() {
    const window source = ranks_.make_window(kWindowBytes), target = ranks_.make_window(kWindowBytes);
    const size_t workspace_bytes = size_t{4096} << below(7);
    std::vector<std::array<ncclDevResourceRequirements, 4>> nodes(shape_.ranks);
    std::vector<ncclDevCommRequirements> requirements(shape_.ranks, gin_requirements());
    const int queue_depth = 4 << below(7);
    for (int rank = 0; rank < shape_.ranks; ++rank) {
      rank_view& view = views_[rank];
      view.source = source.handles[rank];
      view.target = target.handles[rank];
      view.failed_line = failed_lines_ + rank;
      const ncclComm_t comm = ranks_.comm(rank);
      const ncclTeam team = ncclTeamLsa(comm), world = ncclTeamWorld(comm);
      auto& list = nodes[rank];
      REQUIRE_OK(cclPairCreateRequirement(team, kBlocks, &view.pairs, &list[0]));
      REQUIRE_OK(ncclLLA2ACreateRequirement(kBlocks, ncclLLA2ACalcSlots(team.nRanks, 8), &view.mailboxes, &list[1]));
      REQUIRE_OK(cclGridBarrierCreateRequirement(comm, world, 1, &view.grid, &list[2]));
      REQUIRE_OK(cclWorkspaceCreateRequirement(comm, world, kBlocks, workspace_bytes, &view.workspace, &list[3]));
      for (size_t i = 1; i < list.size(); ++i) list[i - 1].next = &list[i];
      requirements[rank].resourceRequirementsList = list.data();
      requirements[rank].ginSignalCount = kSteps * kBlocks;
      requirements[rank].ginQueueDepth = queue_depth;
    }
    ncclGroupStart();
    for (int rank = 0; rank < shape_.ranks; ++rank) {
      ncclDevCommCreate(ranks_.comm(rank), &requirements[rank], &views_[rank].comm);
    }
    REQUIRE_OK(ncclGroupEnd());
  }

  /// Some scripts are followed at once, on the same streams, by the host's calls.
  void play(const script& plan) {
    const auto start_all = [&] {
      for (int rank = 0; rank < shape_.ranks; ++rank) start(ranks_, rank, views_[rank], plan);
    };
    if (below(4) == 0) {
      host::sequence(ranks_, random_()).check(start_all);
    } else {
      start_all();
      ranks_.verify();
    }
    for (int rank = 0; rank < shape_.ranks; ++rank) {
      const int line_of_a_failed_check = failed_lines_[rank];
      CAPTURE(rank);
      REQUIRE(line_of_a_failed_check == 0);
    }
  }

  /// A world barrier has one of its two stages, or both.
  bool has_wrapped() const {
    const int team_size = ncclTeamLsa(ranks_.comm(0)).nRanks;
    return std::all_of(counters_[0].begin(), counters_[0].end(), [&](const counter& each) {
      return each.wraps() > 0 || each.name() == (team_size == 1        ? "inner stage"
                                                 : shape_.uses_proxy() ? ""
                                                                       : "outer stage");
    });
  }

  std::mt19937 random_;
  layout shape_;
  host::modelled_job ranks_;
  int* failed_lines_;
  std::vector<rank_view> views_;
  std::array<std::vector<counter>, kBlocks> counters_;
};

uint32_t setting(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? 0 : static_cast<uint32_t>(std::stoul(text));
}

}  // namespace

TEST_CASE("soak: random primitives, sizes and delays are exact while all rounds wrap", "[soak]") {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(setting("CCL_SOAK_SECONDS"));
  int episodes = 0, scripts = 0;
  for (uint32_t seed = setting("CCL_SOAK_SEED"); episodes < 2 || std::chrono::steady_clock::now() < end; ++seed) {
    INFO("to repeat it: ./dev soak 0 " << seed);
    scripts += episode(seed).live();
    ++episodes;
  }
  std::printf("%d communicators, in each of which the rounds wrapped; %d steps in kernels\n", episodes,
              scripts * kSteps);
}

}  // namespace test::soak
