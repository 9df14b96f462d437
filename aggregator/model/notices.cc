#include "aggregator/model/notices.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankmem::notices {

v1::Notices OfGpu(const std::string& simulated_gpu) {
  v1::Notices notices;
  if (simulated_gpu.empty()) return notices;
  notices.set_simulated(fmt::format(
      "This run is simulated: its GPUs ({}) did not exist, and no kernel ran. Its times are not "
      "those of real hardware.",
      simulated_gpu));
  return notices;
}

std::vector<Notice> List(const v1::Notices& notices) {
  const google::protobuf::Reflection& reflection = *v1::Notices::GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(notices, &fields);
  std::vector<Notice> list;
  list.reserve(fields.size());
  for (const auto* field : fields)
    list.push_back({std::string(field->name()), reflection.GetString(notices, field)});
  return list;
}

std::string Labels(const v1::Notices& notices) {
  std::vector<std::string> labels;
  for (const Notice& notice : List(notices)) {
    if (notice.kind != "not_ended")
      labels.push_back(absl::StrReplaceAll(notice.kind, {{"_", " "}}));
  }
  return fmt::format("{}", fmt::join(labels, ", "));
}

std::string WithLabels(const std::string& name, const v1::Notices& notices) {
  const std::string labels = Labels(notices);
  return labels.empty() ? name : fmt::format("{} ({})", name, labels);
}

}  // namespace rankmem::notices
