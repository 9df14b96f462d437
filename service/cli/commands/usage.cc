// `rankmem usage` accounts for all of a rank's GPU and host memory at the end of a step.

#include <fmt/format.h>

#include "aggregator/model/category.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/model/usage_parts.h"
#include "client/transport/quoting.h"
#include "service/cli/commands/query.h"
#include "service/cli/render/legend.h"
#include "service/cli/render/output.h"
#include "service/cli/render/table.h"
#include "service/cli/render/text.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

std::string SizeOf(std::optional<uint64_t> bytes) { return bytes ? Bytes(*bytes) : "not known"; }

std::string NoteOn(std::string_view part, const v1::Step& step) {
  const v1::GpuUsage& gpu = step.gpu_usage();
  if (part == "rest") return "Python, libraries, NumPy, freed memory that malloc keeps";
  if (part == "workers")
    return Count(step.host_usage().workers(), "worker") +
           ", such as a data loader's; shared memory is counted once";
  if (part == "remainder")
    return gpu.has_nccl_bytes() ? "the CUDA context and libraries"
                                : "the CUDA context, libraries and any NCCL buffers";
  if (part == "device_wide")
    return "the two rows above together, because the driver reports only their sum";
  if (part == "free_in_pools")
    return fmt::format("kept for CUDA graphs or a MemPool, whose pools reserve {} in all",
                       Bytes(gpu.private_pool_bytes()));
  if (part == "free_cache" && gpu.has_largest_free_block_bytes())
    return "cached by PyTorch for reuse; its largest block is " +
           Bytes(gpu.largest_free_block_bytes());
  return "";
}

void AddTotals(const v1::Step& step, Table& table) {
  const v1::HostUsage& host = step.host_usage();
  if (step.has_gpu_usage()) {
    table.AddRow(
        {SizeOf(IfKnown(step.gpu_usage().has_capacity_bytes(), step.gpu_usage().capacity_bytes())),
         "capacity"});
    return;
  }
  table.AddRow(
      {SizeOf(IfKnown(host.has_process_bytes(), host.process_bytes() + host.workers_bytes())),
       "resident"});
  const std::string used =
      host.has_limit_used_bytes()
          ? fmt::format(", of which all processes use {}", Bytes(host.limit_used_bytes()))
          : "";
  table.AddRow({SizeOf(IfKnown(host.has_limit_bytes(), host.limit_bytes())), "limit",
                host.has_limit_bytes()
                    ? (host.cgroup_limit() ? "the cgroup's limit" : "the host's RAM") + used
                    : ""});
}

std::string BeyondCapacityView(const v1::GpuUsage& gpu) {
  if (gpu.beyond_capacity_bytes() == 0) return "";
  return fmt::format(
      "\nThe allocator's reserve exceeds the GPU's capacity by {}, so some of these tensors are "
      "not "
      "in its memory.\nThat happens while vLLM sleeps, or with managed memory.\n",
      Bytes(gpu.beyond_capacity_bytes()));
}

std::string DeviceView(const v1::Step& step, Legend& legend) {
  const std::string device = transport::Printable(step.device());
  if (!step.has_host_usage() && !step.has_gpu_usage())
    return fmt::format("\nOn {}, tensors take {}. Its other memory was not measured.\n", device,
                       Bytes(step.end_bytes()));
  Table table({{"size"}, {device, kLeft}, {"", kLeft}});
  for (const auto& [part, bytes] :
       step.has_gpu_usage() ? PartsOf(step.gpu_usage()) : PartsOf(step.host_usage())) {
    table.AddRow({SizeOf(bytes), std::string(part), NoteOn(part, step)});
    if (part != "tensors") continue;
    const Breakdown categories(step.at_end());
    for (const Category category : kCategories) {
      if (categories[category] == 0) continue;
      legend.Add(category);
      table.AddRow({Bytes(categories[category]), fmt::format("  {}", NameOf(category))});
    }
  }
  AddTotals(step, table);
  return "\n" + table.ToString(2) + BeyondCapacityView(step.gpu_usage());
}

absl::Status Usage(const Query& query) {
  rpc::QueryClient client = Connect(query.source);
  auto highest = RequestFor<v1::ExplainPeakRequest>(query);
  highest.set_by(v1::GROUPING_CATEGORY);
  RANKMEM_ASSIGN_OR_RETURN(const auto peak, client.Call(&Stub::ExplainPeak, highest));
  const v1::Step& chosen = peak.step();

  auto request = RequestFor<v1::ListStepsRequest>(query);
  request.set_attempt(chosen.attempt());
  request.set_rank(chosen.rank());
  request.set_first_step(chosen.step());
  request.set_last_step(chosen.step());
  RANKMEM_ASSIGN_OR_RETURN(const auto devices, client.CallForAll(&Stub::ListSteps, request));
  if (query.json) return PrintJson(devices);
  std::string text =
      fmt::format("{}, rank {}, at the end of the step.\n",
                  Heading(peak.run(), chosen.attempt(), chosen.step()), chosen.rank());
  Legend legend;
  for (const v1::Step& step : devices.steps()) text += DeviceView(step, legend);
  return Print(text + legend.ToString() + NoticesView(devices.notices()));
}

}  // namespace

void AddUsageCommand(CommandLine& line) {
  auto [command, flags] =
      line.Add("usage", "Show where all of a rank's GPU and host memory goes.", Usage);
  AddQueryFlags(command, flags, {kJson, kRunName, kAttempt, kAnyDevice, kPeakRank, kPeakStep});
  SetDetails(command,
             "Use this when nvidia-smi or top shows more memory than your tensors take. Besides "
             "the tensors, it lists the caching allocator's free memory, the CUDA context, NCCL, "
             "other processes and data loader workers, as they were at the end of a step.",
             {"rankmem usage demo --rank 0"});
}

}  // namespace rankmem::cli
