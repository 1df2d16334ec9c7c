#include <algorithm>

#include "support/coops.hpp"
#include "support/job.hpp"

namespace {

using mailbox = ncclLLA2ASession<ncclCoopCta>;

constexpr int kThreads = 32;
constexpr int kMostRanks = 9;
constexpr int kSlots = 2 * kMostRanks * kThreads;

// Two and a half lines.
struct letter {
  uint32_t words[5];
};

__device__ letter letter_for(int from, int to, uint32_t epoch) {
  // Words that equal this epoch's or a nearby flag must pass for data.
  return {{epoch, epoch + 2, 0, from * 1000U + to, ~epoch * 31 + threadIdx.x}};
}

__global__ void exchange(ncclDevComm comm, ncclLLA2AHandle handle, uint32_t first_epoch, int epochs, int* verdicts) {
  const ncclCoopCta block;
  const ncclTeam team = ncclTeamLsa(comm);
  const int me = static_cast<int>(threadIdx.x);
  const int shared_slots = kMostRanks * kThreads;
  mailbox session(block, comm, team, handle, blockIdx.x, kSlots);
  int wrong = 0;
  for (uint32_t epoch = first_epoch; epoch != first_epoch + epochs; ++epoch) {
    test::dawdle(epoch * 16 + team.rank);
    for (int peer = 0; peer < team.nRanks; ++peer) {
      session.send(peer, team.rank * kThreads + me, letter_for(team.rank, peer, epoch));
    }
    session.bcast(shared_slots + team.rank * kThreads + me, static_cast<uint16_t>(team.rank + epoch % 7 + me));

    letter letters[kMostRanks];
    session.recvUnrolled<1, kMostRanks>(me, team.nRanks, kThreads, letters);
    letters[0] = session.recv<letter>(me);
    uint32_t expected_fold = 0;
    for (int peer = 0; peer < team.nRanks; ++peer) {
      const letter expected = letter_for(peer, team.rank, epoch);
      for (int word = 0; word < 5; ++word) wrong += letters[peer].words[word] != expected.words[word];
      expected_fold = expected_fold * 3 + (peer + epoch % 7 + me);
    }
    wrong += expected_fold != session.recvReduce<4, uint16_t>(
                                  shared_slots + me, team.nRanks, kThreads, [](uint16_t x) { return uint32_t{x}; },
                                  [](uint32_t total, uint32_t x) { return total * 3 + x; });
    session.endEpoch(block);
  }
  verdicts[blockIdx.x * kThreads + me] = wrong == 0 ? 1 : -1;
}

// Only slot `lsaRank` of each rank.
__global__ void exchange_little(ncclDevComm comm, ncclLLA2AHandle handle, int epochs) {
  mailbox session(ncclCoopCta{}, comm, ncclTeamLsa(comm), handle, 0, kSlots);
  for (int epoch = 0; epoch < epochs; ++epoch) {
    if (threadIdx.x == 0) session.bcast(comm.lsaRank, epoch);
    if (static_cast<int>(threadIdx.x) < comm.lsaSize) session.recv<int>(static_cast<int>(threadIdx.x));
    session.endEpoch(ncclCoopCta{});
  }
}

struct receipt {
  ncclResult_t result;
  int value;
};

__global__ void try_receive(ncclDevComm comm, ncclLLA2AHandle handle, int slot, ccl::budget budget, receipt* out) {
  const mailbox session(ncclCoopCta{}, comm, ncclTeamLsa(comm), handle, 0, kSlots);
  out->result = session.recv(slot, out->value, budget);
}

__global__ void send_one(ncclDevComm comm, ncclLLA2AHandle handle, int peer, int slot, int value) {
  const mailbox session(ncclCoopCta{}, comm, ncclTeamLsa(comm), handle, 0, kSlots);
  session.send(peer, slot, value);
}

struct mailboxes {
  test::job job;
  ncclLLA2AHandle handle = {};
  std::vector<ncclDevComm> comms;
  int* verdicts;
  receipt* got;

  explicit mailboxes(int ranks)
      : job(ranks), verdicts(job.make_shared<int>(size_t{2} * kThreads * ranks)), got(job.make_shared<receipt>(1)) {
    ncclDevResourceRequirements node;
    REQUIRE_OK(ncclLLA2ACreateRequirement(2, ncclLLA2ACalcSlots(kSlots, sizeof(letter)), &handle, &node));
    ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    requirements.resourceRequirementsList = &node;
    comms = job.make_dev_comms(requirements);
  }

  void run(int blocks, uint32_t first_epoch, int epochs) {
    const int each = blocks * kThreads;
    std::fill_n(verdicts, each * job.size(), 0);
    for (int rank = 0; rank < job.size(); ++rank) {
      job.launch(rank, exchange, blocks, kThreads, comms[rank], handle, first_epoch, epochs, &verdicts[rank * each]);
    }
    job.sync();
    REQUIRE(std::count(verdicts, &verdicts[each * job.size()], 1) == each * job.size());
  }

  /// Skips ahead, as if small messages had gone by.
  void set_finished_epochs(uint32_t count) {
    for (int rank = 0; rank < job.size(); ++rank) {
      job.copy(rank, comms[rank].ccl.resources + ncclGetResourceBufferOffset(handle.bufHandle), &count, sizeof count);
    }
  }

  ncclResult_t receive(int rank, int slot, ccl::budget budget) {
    job.launch(rank, try_receive, 1, 1, comms[rank], handle, slot, budget, got);
    job.sync();
    return got->result;
  }
};

}  // namespace

TEST_CASE("mailboxes carry values of any size, epoch after epoch and kernel after kernel") {
  mailboxes ranks(GENERATE(1, 2, 3, 8));
  ranks.run(2, 1, 25);
  ranks.run(2, 26, 8);
}

TEST_CASE("a slot does not look fresh when its epoch comes round again") {
  mailboxes ranks(3);
  ranks.run(1, 1, 2);
  for (uint32_t quarter = 1; quarter <= 4; ++quarter) {
    ranks.set_finished_epochs((quarter << 30) - 3);
    for (int rank = 0; rank < 3; ++rank) {
      ranks.job.launch(rank, exchange_little, 1, kThreads, ranks.comms[rank], ranks.handle, quarter < 4 ? 6 : 3);
    }
    ranks.job.sync();
  }
  // It is epoch 1 again, and slot 20 was last filled in the first epochs 1 and 2. Slot 200 never was.
  REQUIRE(ranks.receive(0, 20, 0) == ncclTimeout);
  REQUIRE(ranks.receive(0, 200, 0) == ncclTimeout);
  ranks.run(1, 1, 4);
}

TEST_CASE("a receive times out, succeeds later, and ends with a stop") {
  mailboxes ranks(3);
  REQUIRE(ranks.receive(0, 5, ccl::milliseconds(1)) == ncclTimeout);
  cclFailure_t record;
  char text[128];
  REQUIRE_OK(cclDevCommLastFailure(ranks.job.comm(0), ranks.comms.data(), &record));
  REQUIRE(std::string(cclFailureDescribe(&record, text, sizeof text)) ==
          "mailbox 0 timed out in epoch 1, waiting for slot 5");

  ranks.job.launch(1, send_one, 1, 1, ranks.comms[1], ranks.handle, 0, 5, 42);
  REQUIRE(ranks.receive(0, 5, ccl::seconds(100)) == ncclSuccess);
  REQUIRE(ranks.got->value == 42);

  ranks.job.abort(2);
  REQUIRE(ranks.receive(1, 6, ccl::budget::unlimited()) == ncclRemoteError);
  ranks.job.launch(1, send_one, 1, 1, ranks.comms[1], ranks.handle, 0, 7, 43);
  ranks.job.sync();
  REQUIRE(ranks.receive(0, 7, ccl::budget::unlimited()) == ncclRemoteError);  // Rank 1 saw the stop, and sent nothing.
}
