#include "client/probe/torch/autograd_node.h"

#include <pthread.h>
#include <torch/csrc/autograd/graph_task.h>

#include <limits>
#include <string_view>
#include <typeinfo>

namespace rankmem::probe {
namespace {

using torch::autograd::Node;

// The probe does not link the library that defines this class, and so knows only its name.
constexpr std::string_view kPythonNodeType = "N5torch8autograd6PyNodeE";

// A torch whose nodes have no slot for a Python object lays that class out like this.
struct PythonNodeLayout : Node {
  const void* object = nullptr;
};

const void* PythonObjectOf(auto& python_node) {
  if constexpr (requires { python_node.pyobj_slot(); }) {
    return python_node.pyobj_slot()->load_pyobj();
  } else {
    return reinterpret_cast<PythonNodeLayout&>(python_node).object;
  }
}

struct NodeMembers : Node {
  static constexpr auto kMutex = &NodeMembers::mutex_;  // which is protected
};

}  // namespace

BackwardPosition CurrentPosition() {
  const int pass = torch::autograd::get_current_graph_task_id();
  if (pass == -1) return {};
  return {pass, torch::autograd::get_current_node().get()};
}

NodeFacts FactsOf(Node& node) {
  NodeFacts facts{.type = &typeid(node)};
  if (typeid(node).name() == kPythonNodeType) facts.python_object = PythonObjectOf(node);
  if (node.sequence_nr() != std::numeric_limits<uint64_t>::max())
    facts.number = {node.thread_id(), node.sequence_nr()};
  return facts;
}

// A node in C++ that has saved tensors holds its mutex for exactly as long as it runs. Unlike
// std::mutex, POSIX allows the holder to try its own lock.
bool NodeIsRunning(const Node& node) {
  pthread_mutex_t* mutex = (const_cast<Node&>(node).*NodeMembers::kMutex).native_handle();
  if (pthread_mutex_trylock(mutex) != 0) return true;
  pthread_mutex_unlock(mutex);
  return false;
}

}  // namespace rankmem::probe
