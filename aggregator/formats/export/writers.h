// Each export format has one writer, in a file of its own, and export.cc lists them. Export owns
// the ExportTask and the Output that it passes to a writer, and all of them run on the thread that
// calls Export.
#pragma once

#include <fmt/format.h>

#include <iterator>
#include <string>

#include "aggregator/formats/export/export.h"
#include "aggregator/query/selection.h"

namespace rankmem::exporting {

// Output gathers small writes into pieces of about 1 MiB for a Sink.
class Output {
 public:
  explicit Output(Sink sink) : sink_(std::move(sink)) {}

  void Write(std::string_view bytes) {
    buffer_ += bytes;
    if (buffer_.size() >= kPieceBytes) Flush();
  }

  template <typename... Values>
  void Format(fmt::format_string<Values...> format, Values&&... values) {
    fmt::format_to(std::back_inserter(buffer_), format, std::forward<Values>(values)...);
    if (buffer_.size() >= kPieceBytes) Flush();
  }

  void Flush() {
    wanted_ = wanted_ && sink_(buffer_);
    buffer_.clear();
  }

  bool wanted() const { return wanted_; }

  // A writer may say here what else the user should know of the file, in a clause.
  std::string remark;

 private:
  static constexpr size_t kPieceBytes = size_t{1} << 20U;

  Sink sink_;
  std::string buffer_;
  bool wanted_ = true;
};

// An ExportTask tells a writer which steps to write, and where to.
struct ExportTask {
  history::Reader& history;
  const query::Selection& selection;
  const SiteTable& sites;
  // For a format that holds only one device of one rank, the filter names that rank and device.
  history::StepFilter steps;
  Output& output;
};

absl::Status WriteCsv(const ExportTask& task);
absl::Status WritePerfetto(const ExportTask& task);
absl::Status WriteRawTimeline(const ExportTask& task);
absl::Status WriteSnapshot(const ExportTask& task);
absl::Status WriteTimeline(const ExportTask& task);

}  // namespace rankmem::exporting
