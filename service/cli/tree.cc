#include <fmt/format.h>

#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/cli/output.h"
#include "service/cli/text.h"
#include "service/cli/views.h"

namespace rankmem::cli {
namespace {

std::string AllocationLabel(const v1::TreeAllocation& allocation) {
  return fmt::format(
      "+ {}{} on {}, {}", allocation.category(),
      allocation.tensor().empty() ? "" : " of " + allocation.tensor(), allocation.device(),
      allocation.has_lifetime_ns() ? "freed after " + Duration(allocation.lifetime_ns()) : "kept");
}

std::string Label(const v1::TreeNode& node) {
  if (node.has_allocation()) return AllocationLabel(node.allocation());
  switch (node.kind()) {
    case v1::FRAME_KIND_PYTHON:
      return fmt::format("{} {}", Place(node.file(), node.line()), node.name());
    case v1::FRAME_KIND_MODULE:
      return "module " + node.name();
    case v1::FRAME_KIND_ANNOTATION:
      return fmt::format("[{}]", node.name());
    case v1::FRAME_KIND_BACKWARD:
      return fmt::format("backward {}{}", node.name(),
                         node.file().empty() ? "" : " of " + Place(node.file(), node.line()));
    default:
      return node.name();
  }
}

}  // namespace

absl::Status Tree(const Query& query, const TreeOptions& options) {
  auto request = RequestFor<v1::GetTreeRequest>(query);
  request.set_filter(wire::ValidUtf8(options.filter));
  request.set_torch_frames(options.torch_frames);
  if (options.max_depth) request.set_max_depth(*options.max_depth);
  RANKMEM_ASSIGN_OR_RETURN(const auto tree,
                           Connect(query.source).CallForAll(&Stub::GetTree, request));
  if (query.json) return PrintJson(tree);

  const v1::Step& step = tree.step();
  std::string text = fmt::format("{}, rank {}, with the memory that each node allocates.\n",
                                 Heading(tree.run(), step.attempt(), step.step()), step.rank());
  if (!step.traced() && !step.has_provenance()) {
    text +=
        "The step was not traced, so it has no operators. `rankmem steps` marks those that were.\n";
  }
  text += ProvenanceView(step) + "\n";
  for (const v1::TreeNode& node : tree.nodes()) {
    text += fmt::format("{:>10}  {:{}}{}\n",
                        node.allocated_bytes() == 0 ? "" : Bytes(node.allocated_bytes()), "",
                        2 * node.depth(), transport::Printable(Label(node)));
  }
  if (tree.nodes().empty()) text += "Nothing matches.\n";
  return Print(text + NoticesView(tree.notices()));
}

}  // namespace rankmem::cli
