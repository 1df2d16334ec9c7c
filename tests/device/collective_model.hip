#include <chrono>
#include <thread>

#include "device/collective_model.hpp"

namespace test::collective {
namespace {

constexpr size_t kGuardBytes = 64;

uint64_t noise(uint32_t salt, int rank, size_t index) {
  const uint64_t word = stamp(rank, static_cast<int>(salt), index);
  return (word ^ word >> 29) * 0xbf58476d1ce4e5b9U;
}

/// How many elements an array spans.
size_t span(const shape& whole, bool has_blocks, int members) {
  return (has_blocks ? (members - 1) * whole.stride : 0) + whole.elements.end;
}

/// The room for one array or one list of counts, with its guards and the largest shift.
size_t room_for(const shape& whole, int members, size_t element) {
  const size_t elements = span(whole, scatters(whole.kind) || gathers(whole.kind), members);
  return (elements * element + 4 * kGuardBytes) / kGuardBytes * kGuardBytes;
}

}  // namespace

std::vector<call> every_call(const form& how, const std::vector<algorithm>& algorithms,
                             std::initializer_list<size_t> counts, std::initializer_list<placement> places) {
  std::vector<call> calls;
  for (const size_t count : counts) {
    for (const placement place : places) {
      for (const algorithm choice : algorithms) {
        for (const cclKind_t kind : kKinds) {
          if (!(reduces(kind) ? how.reduces : how.moves)) continue;
          if (place == placement::in_place && kind == cclAllToAllKind) continue;
          const uint64_t draw = noise(0, 0, calls.size()) >> 32;
          calls.push_back({kind, choice, count, place, static_cast<int>(draw % 60), draw / 60 % 2 * (draw / 120 % 8)});
        }
      }
    }
  }
  return calls;
}

/// Positions in a rank's image.
struct ranks::arrays {
  size_t src, dst, loads, stores;
  bool has_src, has_dst;
};

ranks::ranks(layout shape)
    : job(shape, kWindowBytes),
      workspaces(shape.ranks),
      expected_(shape.ranks),
      found_(job.make_shared<findings>(shape.ranks * kBlocks)) {
  for (int rank = 0; rank < shape.ranks; ++rank) images_.push_back(job.make_shared<char>(2 * kWindowBytes));
  use_workspace(0);
}

void ranks::use_workspace(size_t bytes, team_of team) {
  std::vector<ncclDevResourceRequirements> nodes(job.size());
  job.renew([&](int rank) {
    const ncclComm_t comm = job.comm(rank);
    REQUIRE_OK(cclWorkspaceCreateRequirement(comm, team(comm), kBlocks, bytes, &workspaces[rank], &nodes[rank]));
    return &nodes[rank];
  });
}

cclWorkspaceState* ranks::state(int rank, int index) const {
  const size_t offset = ncclGetResourceBufferOffset(workspaces[rank].bufHandle) + index * workspaces[rank].bytes;
  return reinterpret_cast<cclWorkspaceState*>(job.dev_comms[rank].ccl.resources + offset);
}

ranks::arrays ranks::place(const call& planned, const shape& whole, int rank) const {
  const ncclTeam team = workspaces[rank].team;
  const size_t first = ends_.back() + kGuardBytes;
  const size_t counts = first + room_for(whole, team.nRanks, std::max(form_.in, form_.out));
  arrays at = {first, kWindowBytes + first, counts, kWindowBytes + counts, true, true};
  if (planned.place == placement::shifted) {
    at.src += (rank + salt_) % 8 * form_.in;
    at.dst += (3 * rank + salt_ / 8) % 8 * form_.out;
    at.has_src = !only_root_sends(whole.kind) || team.rank == whole.root;
    at.has_dst = !only_root_receives(whole.kind) || team.rank == whole.root;
  } else if (planned.place == placement::swapped && rank % 2 == 1) {
    std::swap(at.src, at.dst);
  } else if (planned.place == placement::in_place) {
    const size_t own_block = team.rank * whole.stride * form_.in;
    at.src = first + (gathers(whole.kind) ? own_block : 0);
    at.dst = first + (scatters(whole.kind) ? own_block : 0);
  }
  return at;
}

void ranks::model(const shape& whole, const std::vector<arrays>& all, int rank) {
  const ncclTeam team = workspaces[rank].team;
  const arrays& at = all[rank];
  char* image = expected_[rank].data();
  const int sources = scatters(whole.kind) ? team.nRanks : 1;
  const int targets = gathers(whole.kind) ? team.nRanks : 1;
  const bool sends = !only_root_sends(whole.kind) || team.rank == whole.root;
  const bool receives = !only_root_receives(whole.kind) || team.rank == whole.root;
  const auto input = [&](int member, size_t i) {
    const size_t index = i + (scatters(whole.kind) ? team.rank * whole.stride : 0);
    return form_.input(noise(salt_, rank + (member - team.rank) * team.stride, index));
  };
  const auto count_once = [&](size_t counts, size_t index) { ++reinterpret_cast<uint32_t*>(image + counts)[index]; };

  std::vector<uint64_t> inputs(reduces(whole.kind) ? team.nRanks : 1);
  for (size_t i = whole.elements.begin; i < whole.elements.end; ++i) {
    for (int block = 0; block < sources && sends && form_.counts_loads; ++block) {
      count_once(at.loads, block * whole.stride + i);
    }
    for (int block = 0; block < targets && receives; ++block) {
      for (size_t k = 0; k < inputs.size(); ++k) {
        inputs[k] = input(reduces(whole.kind) ? static_cast<int>(k) : gathers(whole.kind) ? block : whole.root, i);
      }
      const size_t index = block * whole.stride + i;
      const uint64_t bits = form_.output(index, inputs);
      std::memcpy(image + at.dst + index * form_.out, &bits, form_.out);
      if (form_.counts_stores && whole.kind > cclReduceKind) count_once(at.stores, index);
    }
  }
  if (at.has_dst) invert(image + at.dst, form_.out, whole, targets);
  if (at.has_src) invert(image + at.src, form_.in, whole, sources);
}

void ranks::prepare(const form& how, const std::vector<call>& calls) {
  REQUIRE(!calls.empty());
  form_ = how;
  calls_ = calls;
  ends_ = {0};
  tasks.assign(job.size(), {});
  const int members = workspaces[0].team.nRanks;
  for (int rank = 0; rank < job.size(); ++rank) {
    expected_[rank].resize(2 * kWindowBytes);
    job.launch(rank, how.kernel, 1, 1, task{});  // A first launch must not come while a kernel waits.
  }

  for (const call& planned : calls) {
    ++salt_;
    const bool has_blocks = scatters(planned.kind) || gathers(planned.kind);
    const bool has_root = only_root_sends(planned.kind) || only_root_receives(planned.kind);
    const size_t unit = planned.count % kEven == 0 ? 8 : 1;
    const range elements = {planned.begin * unit, planned.begin * unit + planned.count};
    const shape whole = {planned.kind, elements, has_blocks ? elements.end + salt_ % 3 * unit : 0,
                         has_root ? planned.root % members : 0};
    const size_t first = ends_.back();
    const size_t counts = first + room_for(whole, members, std::max(how.in, how.out));
    const size_t end = counts + (how.counts_loads || how.counts_stores ? room_for(whole, members, 4) : 0);
    REQUIRE(end <= kWindowBytes);

    std::vector<arrays> all;
    for (int rank = 0; rank < job.size(); ++rank) {
      const arrays at = all.emplace_back(place(planned, whole, rank));
      const int sources = scatters(whole.kind) ? members : 1;
      char* image = expected_[rank].data();
      for (const size_t half : {size_t{0}, kWindowBytes}) {
        std::memset(image + half + first, kPoison, counts - first);
        std::memset(image + half + counts, 0, end - counts);
      }
      for (int block = 0; block < sources; ++block) {
        for (size_t i = block * whole.stride + elements.begin; i < block * whole.stride + elements.end; ++i) {
          const uint64_t bits = how.input(noise(salt_, rank, i));
          std::memcpy(image + at.src + i * how.in, &bits, how.in);
        }
      }
      for (const size_t half : {size_t{0}, kWindowBytes}) {
        std::memcpy(images_[rank] + half + first, image + half + first, end - first);
      }
      if (planned.place != placement::ready && at.has_src) invert(images_[rank] + at.src, how.in, whole, sources);
      model(whole, all, rank);

      const auto window_of = [&](size_t position) { return position < kWindowBytes ? &job.source : &job.target; };
      const auto address_of = [&](size_t position) {
        return window_of(position)->memory[rank] + position % kWindowBytes;
      };
      const auto pointer_to = [&](size_t position) -> ncclSymPtr<char> {
        if (planned.place == placement::plain || (planned.place == placement::one_plain && rank == 1)) {
          return {nullptr, reinterpret_cast<size_t>(address_of(position))};
        }
        return {window_of(position)->handles[rank], position % kWindowBytes};
      };
      task& mine = tasks[rank].emplace_back();
      mine.comm = job.dev_comms[rank];
      mine.workspace = workspaces[rank];
      mine.whole = whole;
      mine.choice = planned.choice;
      if (at.has_src) mine.src = pointer_to(at.src);
      if (at.has_dst) mine.dst = pointer_to(at.dst);
      mine.loads = reinterpret_cast<uint32_t*>(address_of(at.loads));
      mine.stores = reinterpret_cast<uint32_t*>(address_of(at.stores));
      mine.inputs_predate_launch = planned.place == placement::ready;
      mine.seed = salt_ * 16 + rank;
      mine.found = found_ + rank * kBlocks;
    }
    ends_.push_back(end);
  }
  transfer(true);
}

void ranks::transfer(bool to_device) {
  for (int rank = 0; rank < job.size(); ++rank) {
    job.select(rank);
    for (const int half : {0, 1}) {
      char* device = (half == 0 ? job.source : job.target).memory[rank];
      char* host = images_[rank] + half * kWindowBytes;
      REQUIRE_OK(hipMemcpyAsync(to_device ? device : host, to_device ? host : device, ends_.back(), hipMemcpyDefault,
                                job.stream(rank)));
    }
  }
  job.sync();
}

void ranks::start(int rank, ccl::budget budget, bool resumes) {
  std::fill_n(found_ + rank * kBlocks, kBlocks, findings{});
  for (task each : tasks[rank]) {
    each.budget = budget;
    each.resumes = resumes;
    job.launch(rank, form_.kernel, kBlocks, kThreads, each);
  }
}

ncclResult_t ranks::result(int rank) {
  job.sync(rank);
  ncclResult_t worst = ncclSuccess;
  for (int block = 0; block < kBlocks; ++block) {
    INFO("rank " << rank << ", block " << block);
    const findings& found = found_[rank * kBlocks + block];
    const auto* got = std::find(std::begin(found.got), std::end(found.got), 1U);
    if (got == std::end(found.got)) continue;  // It had nothing to resume.
    REQUIRE(std::count(std::begin(found.got), std::end(found.got), 1U) == 1);
    const auto result = static_cast<ncclResult_t>(got - found.got);
    if (result != ncclRemoteError) REQUIRE(found.open[result != ncclTimeout] == 0);
    if (worst == ncclSuccess) worst = result;
  }
  return worst;
}

void ranks::verify() {
  transfer(false);
  for (size_t number = 0; number < calls_.size(); ++number) {
    for (int rank = 0; rank < job.size(); ++rank) {
      for (const size_t half : {size_t{0}, kWindowBytes}) {
        const char* first = images_[rank] + half + ends_[number];
        const char* end = images_[rank] + half + ends_[number + 1];
        const char* wrong = std::mismatch(first, end, &expected_[rank][half + ends_[number]]).first;
        if (wrong == end) continue;
        const call& planned = calls_[number];
        FAIL("call " << number << " (kind " << planned.kind << ", algorithm " << static_cast<int>(planned.choice)
                     << ", " << planned.count << " elements from " << planned.begin << ", placement "
                     << static_cast<int>(planned.place) << ", root " << tasks[rank][number].whole.root
                     << ") leaves a wrong byte on rank " << rank << ", " << wrong - first
                     << " bytes into its part of window " << half / kWindowBytes);
      }
    }
  }
}

void ranks::check(const form& how, const std::vector<call>& calls, int late) {
  prepare(how, calls);
  for (int rank = 0; rank < job.size(); ++rank) {
    if (rank != late) start(rank);
  }
  if (late >= 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    start(late);
  }
  for (int rank = 0; rank < job.size(); ++rank) REQUIRE(result(rank) == ncclSuccess);
  verify();
}

}  // namespace test::collective
