#include "aggregator/model/status_macros.h"
#include "aggregator/query/event_tree.h"
#include "aggregator/query/paging.h"
#include "aggregator/query/queries.h"
#include "aggregator/query/selection.h"

namespace rankmem::query {

constexpr uint32_t kMaxNodesPerPage = 5000;

absl::StatusOr<v1::GetTreeResponse> GetTree(history::Reader& history,
                                            const v1::GetTreeRequest& request) {
  const Selector selector = SelectorOf(request);
  RANKMEM_ASSIGN_OR_RETURN(const PeakSelection selection, SelectPeak(history, selector));
  RANKMEM_ASSIGN_OR_RETURN(const SiteTable sites, history.ReadSites(selection.attempt.run));

  EventTree tree(sites, selector.device.empty() ? DeviceRange{} : selection.devices,
                 request.torch_frames());
  RANKMEM_ASSIGN_OR_RETURN(const auto chunks, history.ReadChunks(selection.peak.key, sites.size()));
  if (chunks.empty()) return MissingDetailError(selection.peak);
  for (const Chunk& chunk : chunks) tree.Add(chunk, selection.peak.clock_offset_ns);
  std::vector<v1::TreeNode> nodes = tree.Take();
  if (!request.filter().empty()) FilterTree(nodes, request.filter());
  if (request.has_max_depth()) {
    std::erase_if(nodes,
                  [&](const v1::TreeNode& node) { return node.depth() > request.max_depth(); });
  }

  v1::GetTreeResponse response;
  response.set_run(request.run());
  notices::Attach(selection.notices, response);
  *response.mutable_step() = selection.peak.summary;
  RANKMEM_RETURN_IF_ERROR(CopyPage(std::move(nodes),
                                   PageSize(request.page_size(), kMaxNodesPerPage),
                                   request.page_token(), *response.mutable_nodes(), response));
  return response;
}

}  // namespace rankmem::query
