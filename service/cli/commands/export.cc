// `rankmem export` writes a run to a file in another tool's format.

#include "aggregator/model/status_macros.h"
#include "service/cli/commands/query.h"
#include "service/cli/render/output_file.h"

namespace rankmem::cli {
namespace {

struct ExportFlags : Query {
  std::string format;
  std::string path;
};

absl::Status Export(const ExportFlags& flags) {
  auto request = RequestFor<v1::ExportRunRequest>(flags);
  request.set_format(flags.format);
  OutputFile file(flags.path);
  std::string content;
  v1::Notices found;
  RANKMEM_RETURN_IF_ERROR(
      Connect(flags.source).Export(request, [&](const v1::ExportRunResponse& piece) {
        content = piece.content();
        found = piece.notices();
        return file.Write(piece.data());
      }));
  return file.Finish(content, found);
}

}  // namespace

void AddExportCommand(CommandLine& line) {
  auto [command, flags] = line.Add(
      "export", "Write a run to a file for Perfetto, memory_viz or a spreadsheet.", Export);
  AddQueryFlags(command, flags, {kRunName, kAttempt});
  AddText(command, "--device", "DEVICE", flags.device,
          "Export only this device: cpu, cuda or cuda:N.");
  AddText(command, "--format", "", flags.format,
          "Write this format. perfetto is a trace for the Perfetto UI, csv has a row for each "
          "step, and snapshot is for PyTorch's memory_viz. timeline has the total of each category "
          "over time, and raw has each allocation and free; both are JSON as in the PyTorch "
          "profiler's export_memory_timeline.")
      ->required()
      ->check(CLI::IsMember({"perfetto", "csv", "snapshot", "timeline", "raw"}));
  AddPath(command, "-o,--output", flags.path,
          "Write to this file, or to standard output if it is -. A name that ends in .gz is "
          "compressed.")
      ->required()
      ->type_name("PATH");
  AddNumber(command, "--rank", flags.rank, "Export only this rank.");
  AddNumber(command, "--step", flags.step, "Export only this step (default: all steps).");
  SetDetails(command,
             "By default, perfetto and csv hold all ranks and devices. The other formats hold one "
             "device of one rank, by default the one with the highest peak.",
             {"rankmem export demo --format perfetto -o demo.pftrace",
              "rankmem export demo --format snapshot --rank 1 --step 7 -o step7.pickle"});
}

}  // namespace rankmem::cli
