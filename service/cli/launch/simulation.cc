#include "service/cli/launch/simulation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

#include "aggregator/model/status_macros.h"
#include "client/simulator/job/settings.h"
#include "client/transport/quoting.h"
#include "service/cli/launch/installation.h"
#include "service/cli/render/quantities.h"
#include "service/cli/render/table.h"
#include "service/cli/render/text.h"

namespace rankmem::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxListed = 12;

// Paths below the working directory are shown relative to it.
std::string RelativePath(const std::string& text) {
  std::error_code error;
  const std::string prefix = fs::current_path(error) / "";
  return text.starts_with(prefix) ? text.substr(prefix.size()) : text;
}

// The job's processes cannot refuse a setting, so it is checked here.
absl::Status CheckSettings(uint64_t capacity_bytes, uint64_t context_bytes) {
  const std::string events = transport::Setting(simulator::kEventsVariable);
  if (!events.empty() && events != "early" && events != "late") {
    return absl::InvalidArgumentError(
        fmt::format("{} is '{}', and must be early or late", simulator::kEventsVariable, events));
  }
  for (const char* name : {simulator::kContextVariable, simulator::kCommunicatorVariable}) {
    const std::string text = transport::Setting(name);
    if (text.size() > 9 || text.find_first_not_of("0123456789") != std::string::npos) {
      return absl::InvalidArgumentError(
          fmt::format("{} is '{}', and must be a whole number of MiB", name, text));
    }
  }
  if (capacity_bytes > context_bytes && capacity_bytes <= simulator::kMaxCapacityBytes)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("--gpu-memory must be more than the {} that a CUDA context takes, and at most {}",
                  Bytes(context_bytes), Bytes(simulator::kMaxCapacityBytes)));
}

std::string BlindReadsView(const std::vector<simulator::BlindReads>& reads) {
  if (reads.empty()) return "The simulated job made no blind reads.\n";
  const uint64_t total = Sum(reads, &simulator::BlindReads::count);
  Table table({{"reads"}, {"line", kLeft}});
  for (const simulator::BlindReads& line : First(reads, kMaxListed))
    table.AddRow({std::to_string(line.count), RelativePath(line.place)});
  if (reads.size() > kMaxListed) table.AddRow({"", Count(reads.size() - kMaxListed, "more line")});
  return Paragraph(fmt::format("The simulated job made {}: it read values that a kernel should "
                               "have computed, and got zeros. That is harmless where a value is "
                               "only printed. Where it decides a size or a branch, a real run may "
                               "allocate differently.",
                               Count(total, "blind read")),
                   0) +
         "\n" + table.ToString(2);
}

}  // namespace

std::string BlockedWritesView(const simulator::Findings& findings) {
  std::string rows;
  const auto list = [&](const char* outcome, const auto& names) {
    for (const auto& name : First(names, kMaxListed))
      rows += fmt::format("  {:<14}{}\n", outcome, transport::Printable(RelativePath(name)));
    if (names.size() > kMaxListed)
      rows += fmt::format("  {:<14}{} more\n", outcome, names.size() - kMaxListed);
  };
  list("not written", findings.not_written);
  list("not replaced", findings.not_replaced);
  list("not removed", findings.not_removed);
  list("not uploaded", findings.not_uploaded);
  if (rows.empty()) return "";
  return "\nA simulated job's weights are meaningless, so these changes were discarded. Use "
         "--allow-writes to keep them.\n\n" +
         rows;
}

std::string GpuModelNames() {
  std::vector<std::string_view> names;
  names.reserve(simulator::kGpuModels.size());
  for (const simulator::GpuModel& model : simulator::kGpuModels) names.push_back(model.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

absl::StatusOr<const simulator::GpuModel*> ParseGpuModel(const std::string& name) {
  if (const simulator::GpuModel* model = simulator::FindGpuModel(name)) return model;
  return absl::InvalidArgumentError(fmt::format(
      "'{}' is not a GPU that can be simulated; choose among {}", name, GpuModelNames()));
}

absl::StatusOr<uint64_t> CheckedCapacity(const SimulationOptions& options) {
  RANKMEM_ASSIGN_OR_RETURN(const simulator::GpuModel* model, ParseGpuModel(options.model));
  uint64_t capacity_bytes = model->capacity_mebibytes * simulator::kMebibyte;
  if (!options.memory.empty()) {
    RANKMEM_ASSIGN_OR_RETURN(capacity_bytes, ParseBytes(options.memory));
  }
  RANKMEM_RETURN_IF_ERROR(CheckSettings(
      capacity_bytes, options.context_bytes.value_or(simulator::JobSettings().context_bytes)));
  return capacity_bytes;
}

absl::StatusOr<Simulation> Simulation::Start(const SimulationOptions& options,
                                             std::map<std::string, std::string>& variables) {
  simulator::JobOptions job_options{.gpus = options.gpus, .allow_writes = options.allow_writes};
  RANKMEM_ASSIGN_OR_RETURN(job_options.model, ParseGpuModel(options.model));
  RANKMEM_ASSIGN_OR_RETURN(job_options.capacity_bytes, CheckedCapacity(options));
  const absl::StatusOr<fs::path> libraries = Installed("simulator");
  if (!libraries.ok()) {
    return absl::NotFoundError(
        "this installation has no simulated GPUs; install rankmem again, without "
        "RANKMEM_SIMULATOR=OFF");
  }
  job_options.libraries = *libraries;
  RANKMEM_ASSIGN_OR_RETURN(const fs::path python, Installed("client/simulator/python"));
  job_options.cache = transport::UserFolder("XDG_CACHE_HOME", ".cache");

  std::unique_ptr<simulator::Job> job;
  try {
    job = std::make_unique<simulator::Job>(job_options);
  } catch (const fs::filesystem_error& error) {
    return absl::FailedPreconditionError(fmt::format(
        "cannot make the simulator's temporary folder: {}; set TMPDIR", error.code().message()));
  }
  for (const auto& [name, value] : job->Variables()) variables[name] = value;
  variables["PYTHONPATH"] += ":" + python.string();
  if (options.context_bytes)
    variables[simulator::kContextVariable] =
        std::to_string(*options.context_bytes / simulator::kMebibyte);
  return Simulation(std::move(job));
}

std::string Simulation::Description() const {
  const simulator::JobOptions& options = job_->options();
  return fmt::format("{}: {}, with {} each", Count(options.gpus, "simulated GPU"),
                     options.model->name, Bytes(options.capacity_bytes));
}

std::string Simulation::Report() const {
  const simulator::Findings findings = job_->ReadFindings();
  std::string text = "\n" + BlindReadsView(findings.blind_reads);
  if (!findings.not_simulated.empty()) {
    text += "\n" + Paragraph(fmt::format("The job used something that is not simulated: {}.",
                                         fmt::join(findings.not_simulated, ", ")),
                             0);
  }
  return text + BlockedWritesView(findings);
}

}  // namespace rankmem::cli
