#include "aggregator/model/status_macros.h"
#include "service/cli/output.h"
#include "service/cli/output_file.h"

namespace rankmem::cli {

absl::Status Export(const Query& query, const std::string& format, const std::string& path) {
  auto request = RequestFor<v1::ExportRunRequest>(query);
  request.set_format(format);
  OutputFile file(path);
  std::string content;
  v1::Notices found;
  RANKMEM_RETURN_IF_ERROR(
      Connect(query.source).Export(request, [&](const v1::ExportRunResponse& piece) {
        content = piece.content();
        found = piece.notices();
        return file.Write(piece.data());
      }));
  return file.Finish(content, found);
}

}  // namespace rankmem::cli
