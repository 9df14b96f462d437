// This file simulates the lifetime of CUDA graphs, and of the "user objects" that they keep alive.
// torch gives a graph such an object for each collective that it captures. An object is destroyed
// when the program, the graph and all of the graph's instances have let go of it.

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <vector>

#include "client/simulator/job/process_state.h"
#include "client/simulator/libraries/handles.h"

namespace rankmem::simulator {
namespace {

// Each element is one reference. The last one to go calls the object's own destructor.
using References = std::vector<std::shared_ptr<void>>;

struct ReferenceHolders {
  std::map<cudaUserObject_t, References> program;
  std::map<cudaGraph_t, References> graphs;
  std::map<cudaGraphExec_t, References> instances;
};

// Returns the references, so that no destructor runs under the lock.
template <typename Handle>
References TakeReferences(std::map<Handle, References> ReferenceHolders::* kind, Handle handle) {
  ProcessState<ReferenceHolders> holders;
  auto holder = (holders.operator->()->*kind).extract(handle);
  return holder ? std::move(holder.mapped()) : References();
}

}  // namespace

extern "C" {

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* pointer, cudaHostFn_t destroy,
                                 unsigned int count, unsigned int /*flags*/) {
  ProcessState<ReferenceHolders> holders;
  *object = static_cast<cudaUserObject_t>(NewHandle());
  holders->program[*object].assign(count, std::shared_ptr<void>(pointer, destroy));
  return cudaSuccess;
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned int count) {
  References own = TakeReferences(&ReferenceHolders::program, object);
  const bool has_enough = count <= own.size();
  if (has_enough) own.resize(own.size() - count);
  ProcessState<ReferenceHolders> holders;
  if (!own.empty()) holders->program[object] = std::move(own);
  return has_enough ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object,
                                      unsigned int count, unsigned int flags) {
  {
    ProcessState<ReferenceHolders> holders;
    const auto own = holders->program.find(object);
    if (own == holders->program.end()) return cudaErrorInvalidValue;
    holders->graphs[graph].push_back(own->second.front());
  }
  return (flags & cudaGraphUserObjectMove) != 0 ? cudaUserObjectRelease(object, count)
                                                : cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  ProcessState<ReferenceHolders> holders;
  *instance = static_cast<cudaGraphExec_t>(NewHandle());
  holders->instances[*instance] = holders->graphs[graph];
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(instance, graph, flags);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  TakeReferences(&ReferenceHolders::graphs, graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  TakeReferences(&ReferenceHolders::instances, instance);
  return cudaSuccess;
}

}  // extern "C"
}  // namespace rankmem::simulator
