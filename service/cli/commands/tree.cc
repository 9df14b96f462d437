// `rankmem tree` shows the calls of one step as a tree, with the memory that each allocates.

#include <fmt/format.h>

#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/cli/commands/query.h"
#include "service/cli/render/legend.h"
#include "service/cli/render/output.h"
#include "service/cli/render/text.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

struct TreeFlags : Query {
  std::string filter;
  bool torch_frames = false;
  std::optional<uint32_t> max_depth;
};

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
      return fmt::format("{} {}", SourceLine(node.file(), node.line()), node.name());
    case v1::FRAME_KIND_MODULE:
      return "module " + node.name();
    case v1::FRAME_KIND_ANNOTATION:
      return fmt::format("[{}]", node.name());
    case v1::FRAME_KIND_BACKWARD:
      return fmt::format("backward {}{}", node.name(),
                         node.file().empty() ? "" : " of " + SourceLine(node.file(), node.line()));
    default:
      return node.name();
  }
}

absl::Status Tree(const TreeFlags& flags) {
  auto request = RequestFor<v1::GetTreeRequest>(flags);
  request.set_filter(wire::ValidUtf8(flags.filter));
  request.set_torch_frames(flags.torch_frames);
  if (flags.max_depth) request.set_max_depth(*flags.max_depth);
  RANKMEM_ASSIGN_OR_RETURN(const auto tree,
                           Connect(flags.source).CallForAll(&Stub::GetTree, request));
  if (flags.json) return PrintJson(tree);

  const v1::Step& step = tree.step();
  std::string text = fmt::format("{}, rank {}, with the memory that each call allocates.\n",
                                 Heading(tree.run(), step.attempt(), step.step()), step.rank());
  if (!step.traced() && !step.has_provenance()) {
    text +=
        "This step was not traced, so its operators are not shown. `rankmem steps` marks the "
        "traced steps.\n";
  }
  text += ProvenanceView(step) + "\n";
  Legend legend;
  for (const v1::TreeNode& node : tree.nodes()) {
    legend.AddByName(node.allocation().category());
    text += fmt::format("{:>10}  {:{}}{}\n",
                        node.allocated_bytes() == 0 ? "" : Bytes(node.allocated_bytes()), "",
                        2 * node.depth(), transport::Printable(Label(node)));
  }
  if (tree.nodes().empty()) text += "The step has no call that matches these flags.\n";
  return Print(text + legend.ToString() + NoticesView(tree.notices()));
}

}  // namespace

void AddTreeCommand(CommandLine& line) {
  auto [command, flags] =
      line.Add("tree", "Show the call tree of a step, with what each call allocates.", Tree);
  AddQueryFlags(command, flags, {kJson, kRunName, kAttempt, kAnyDevice, kPeakRank, kPeakStep});
  AddText(command, "--filter", "TEXT", flags.filter,
          "Show only the calls whose name or file contains this text, with their callers and "
          "everything that they call.");
  AddNumber(command, "--depth", flags.max_depth,
            "Show only this many levels below the outermost calls (default: all levels).");
  command.add_flag(
      "--torch-frames", flags.torch_frames,
      "Also show the Python functions inside the torch package, which are hidden by default.");
  SetDetails(command,
             "The tree has Python functions, modules, operators and, marked with +, allocations. "
             "The size beside a call is all that it allocated, including memory that it freed "
             "again. Operators appear only in traced steps; see `rankmem trace`.",
             {"rankmem tree demo --filter attention"});
}

}  // namespace rankmem::cli
