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
  auto [command, flags] = line.Add("export", "Write a run in another tool's format", Export);
  AddQueryFlags(command, flags, {kRunName, kAttempt, kDevice});
  AddText(command, "--format", "", flags.format,
          "The first two hold all ranks; the others, the one with the highest peak")
      ->required()
      ->check(CLI::IsMember({"perfetto", "csv", "snapshot", "timeline", "raw"}));
  AddPath(command, "-o,--output", flags.path, "Gzipped if it ends in .gz; - is standard output")
      ->required()
      ->type_name("PATH");
  AddNumber(command, "--rank", flags.rank, "Only this rank");
  AddNumber(command, "--step", flags.step, "Only this step");
}

}  // namespace rankmem::cli
