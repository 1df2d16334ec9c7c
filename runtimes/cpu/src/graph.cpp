#include "graph.hpp"

#include "handle_table.hpp"
#include "stream.hpp"

namespace ccl::cpu {
namespace {

struct Executable {
  std::shared_ptr<const Graph> graph;
  Marker last_launch;  ///< Launches of one executable never overlap. Under the lock of Streams.
};

auto& graphs() { return immortal<HandleTable<hipGraph_t, const Graph>>(); }
auto& executables() { return immortal<HandleTable<hipGraphExec_t, Executable>>(); }

/// Lanes run at the same time, since kernels on parallel branches may wait for each other.
void replay(const Graph& graph) {
  if (graph.lanes == 1) {
    for (const Graph::Node& node : graph.nodes) node.work();
    return;
  }
  std::vector<Queue> queues(graph.lanes);
  std::vector<Markers> ends(graph.lanes);
  for (const Graph::Node& node : graph.nodes) {
    Markers prerequisites;
    for (size_t lane = 0; lane < node.after.size(); ++lane) {
      if (node.after[lane] != 0) prerequisites.push_back(ends[lane][node.after[lane] - 1]);
    }
    ends[node.lane].push_back(queues[node.lane].push(std::move(prerequisites), std::cref(node.work)));
  }
}

}  // namespace

hipGraph_t publish(Graph graph) { return graphs().add(std::make_shared<const Graph>(std::move(graph))); }

}  // namespace ccl::cpu

using namespace ccl::cpu;

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* exec, hipGraph_t graph, unsigned long long flags) {
  return api([&] {
    require(exec != nullptr && flags == 0);
    *exec = executables().add(std::make_shared<Executable>(Executable{graphs().at(graph), {}}));
  });
}

hipError_t hipGraphInstantiate(hipGraphExec_t* exec, hipGraph_t graph, hipGraphNode_t* error_node, char* log,
                               size_t log_bytes) {
  if (error_node != nullptr) *error_node = nullptr;
  if (log != nullptr && log_bytes != 0) *log = '\0';
  return hipGraphInstantiateWithFlags(exec, graph, 0);
}

hipError_t hipGraphLaunch(hipGraphExec_t exec, hipStream_t stream) {
  return api([&] {
    const auto executable = executables().at(exec);
    Streams streams;
    Stream& target = streams.at(stream);
    forbid_capture(target);
    const auto work = [graph = executable->graph, device = &target.device] {
      try {
        replay(*graph);
      } catch (const std::exception&) {
        device->fail("a graph could not get a thread for each of its branches: see ulimit -u");
      }
    };
    executable->last_launch = streams.submit(target, work, {executable->last_launch});
  });
}

hipError_t hipGraphExecDestroy(hipGraphExec_t exec) {
  return api([&] { executables().remove(exec); });
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
  return api([&] { graphs().remove(graph); });
}
