// Making and ending communicators, windows, devComms and MoE layers.
#include <ccl_host/comm.h>
#include <ccl_host/fused.h>
#include <ccl_host/workspace.h>
#include <nanobind/stl/tuple.h>

#include <cstdlib>
#include <cstring>

#include "call.hpp"

namespace devccl {
namespace {

ncclComm_t comm_at(Address address) { return reinterpret_cast<ncclComm_t>(address); }

nb::bytes unique_id() {
  ncclUniqueId id;
  {
    const WithoutGil unlocked;
    check(ncclGetUniqueId(&id));
  }
  return nb::bytes(&id, sizeof id);
}

ncclUniqueId id_from(const nb::bytes& token) {
  ncclUniqueId id;
  if (token.size() != sizeof id) {
    throw Failure(ncclInvalidArgument,
                  "a unique id has " + std::to_string(sizeof id) + " bytes, not " + std::to_string(token.size()));
  }
  std::memcpy(&id, token.data(), sizeof id);
  return id;
}

void check_device(int device) {
  const WithoutGil unlocked;
  on_device(device, [] {});
}

void fail_init(const nb::bytes& token, int rank, int size, int result, const nb::bytes& reason) {
  const ncclUniqueId id = id_from(token);
  const char* text = reason.c_str();
  const WithoutGil unlocked;
  check(cclCommFailInit(size, id, rank, static_cast<ncclResult_t>(result), text));
}

Address init_rank(const nb::bytes& token, int rank, int size, int device) {
  const ncclUniqueId id = id_from(token);
  const WithoutGil unlocked;
  ncclComm_t comm = nullptr;
  on_device(device, [&] { check(ncclCommInitRank(&comm, size, id, rank)); });
  return reinterpret_cast<Address>(comm);
}

Address split(Address parent, int color, int key) {
  const WithoutGil unlocked;
  ncclComm_t comm = nullptr;
  check(ncclCommSplit(comm_at(parent), color, key, &comm, nullptr));
  return reinterpret_cast<Address>(comm);
}

void fail_setup(Address comm, int result, const nb::bytes& reason) {
  const char* text = reason.c_str();
  const WithoutGil unlocked;
  check(cclCommFailSetup(comm_at(comm), static_cast<ncclResult_t>(result), text));
}

std::tuple<int, int, int, int, int> describe(Address address) {
  int device = 0;
  check(ncclCommCuDevice(comm_at(address), &device));
  const ncclTeam_t world = ncclTeamWorld(comm_at(address)), lsa = ncclTeamLsa(comm_at(address));
  return {world.rank, world.nRanks, lsa.rank, lsa.nRanks, device};
}

void raise_async_error(Address comm) {
  ncclResult_t error = ncclSuccess;
  check(ncclCommGetAsyncError(comm_at(comm), &error));
  check(error);
}

/// Python's own exit handlers cannot see the status.
void end_at_exit(Address comm) {
  const auto end = [](int status, void* handle) {
    (status == 0 ? ncclCommDestroy : ncclCommAbort)(static_cast<ncclComm_t>(handle));
  };
  if (on_exit(end, comm_at(comm)) != 0) throw std::bad_alloc();
}

Address register_window(Address comm, Address buffer, size_t bytes) {
  const WithoutGil unlocked;
  ncclWindow_t window = nullptr;
  check(ncclCommWindowRegister(comm_at(comm), reinterpret_cast<void*>(buffer), bytes, &window, NCCL_WIN_DEFAULT));
  return reinterpret_cast<Address>(window);
}

Address peer_address(Address window, size_t offset, int rank) {
  const WithoutGil unlocked;
  void* address = nullptr;
  check(ncclGetPeerDevicePointer(reinterpret_cast<ncclWindow_t>(window), offset, rank, &address));
  return reinterpret_cast<Address>(address);
}

struct DevComm {
  DevComm(Address address, int lsa_barriers, int barriers, int gin_barriers, int gin_signals, int gin_counters,
          int workspace_blocks, size_t row_floats) {
    const WithoutGil unlocked;
    ncclComm_t comm = comm_at(address);
    ncclDevCommRequirements_t wanted = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    wanted.lsaBarrierCount = lsa_barriers;
    wanted.barrierCount = barriers;
    wanted.worldGinBarrierCount = gin_barriers;
    wanted.ginSignalCount = gin_signals;
    wanted.ginCounterCount = gin_counters;
    ncclDevResourceRequirements_t node;
    try {
      if (workspace_blocks != 0) {
        check(cclWorkspaceCreateRequirement(comm, ncclTeamWorld(comm), workspace_blocks, 0, &workspace, &node));
        if (row_floats != 0) check(cclWorkspaceReserveRows(row_floats, &workspace, &node));
        wanted.resourceRequirementsList = &node;
      }
    } catch (const Failure& failure) {
      cclCommFailSetup(comm, failure.result, failure.what());
      throw;
    }
    if ((barriers | gin_barriers | gin_signals | gin_counters) != 0 || workspace.usesGin) {
      wanted.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
    }
    check(ncclDevCommCreate(comm, &wanted, &dev_comm));
  }

  ncclDevComm_t dev_comm{};
  cclWorkspaceHandle_t workspace{};
};

struct Moe {
  Moe(Address comm, int experts, int top_k, int hidden, int max_tokens, int capacity, int type, bool fp8) {
    const WithoutGil unlocked;
    cclMoeConfig_t config = CCL_MOE_CONFIG_INITIALIZER;
    config.experts = experts;
    config.topK = top_k;
    config.hidden = hidden;
    config.maxTokens = max_tokens;
    config.capacity = capacity;
    config.type = static_cast<ncclDataType_t>(type);
    config.fp8 = fp8;
    check(cclMoeCreate(comm_at(comm), &config, &moe));
  }

  cclMoe_t moe{};
};

}  // namespace

void bind_setup(nb::module_& module) {
  module.def("current_device", current_device);
  module.def("unique_id", unique_id);
  module.def("check_device", check_device);
  module.def("fail_init", fail_init);
  module.def("init_rank", init_rank);
  module.def("split", split);
  module.def("fail_setup", fail_setup);
  module.def("describe", describe);
  module.def("raise_async_error", raise_async_error);
  module.def("destroy", plainly(ncclCommDestroy));
  module.def("end_at_exit", end_at_exit);
  module.def("abort", plainly(ncclCommAbort));

  module.def("register_window", register_window);
  module.def("deregister_window", plainly(ncclCommWindowDeregister));
  module.def("peer_address", peer_address);

  nb::class_<DevComm>(module, "DevComm")
      .def(nb::init<Address, int, int, int, int, int, int, size_t>())
      .def_prop_ro("address", [](const DevComm& self) { return reinterpret_cast<Address>(&self.dev_comm); })
      .def_prop_ro("workspace", [](const DevComm& self) {
        return self.workspace.count > 0 ? reinterpret_cast<Address>(&self.workspace) : 0;
      });
  module.def("destroy_dev_comm", plainly(ncclDevCommDestroy));

  nb::class_<Moe>(module, "Moe")
      .def(nb::init<Address, int, int, int, int, int, int, bool>())
      .def_prop_ro("address", [](const Moe& self) { return reinterpret_cast<Address>(&self.moe); })
      .def_prop_ro("capacity", [](const Moe& self) { return self.moe.handle.config.capacity; });
  module.def("destroy_moe", plainly(cclMoeDestroy));
}

}  // namespace devccl
