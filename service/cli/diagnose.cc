#include <fmt/format.h>

#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/cli/commands.h"
#include "service/cli/output.h"
#include "service/cli/quantities.h"
#include "service/cli/text.h"
#include "service/cli/views.h"

namespace rankmem::cli {
namespace {

constexpr size_t kSitesOfAProblem = 5;

std::string FindingView(const v1::Finding& finding, const char* title, size_t top) {
  std::string text = "\n" + Paragraph(fmt::format("{}: {}", title, Headline(finding)), 0);
  text += Paragraph(finding.summary(), 2) + Paragraph("Advice: " + finding.advice(), 2);
  if (top == 0 || finding.sites().empty()) return text;
  uint64_t bytes = 0;
  for (const v1::Site& site : finding.sites()) bytes += site.bytes();
  return text + "\n" + SitesView(finding.sites(), bytes, top);
}

}  // namespace

std::string Headline(const v1::Finding& finding) {
  return fmt::format("{} on {} {} ({}){}", finding.kind(),
                     finding.ranks_size() == 1 ? "rank" : "ranks",
                     Ranges({finding.ranks().data(), static_cast<size_t>(finding.ranks_size())}),
                     finding.device(), finding.bytes() == 0 ? "" : ", " + Bytes(finding.bytes()));
}

std::string DiagnosisView(const v1::DiagnoseResponse& diagnosis, size_t sites_of_a_saving) {
  std::string text;
  for (const v1::Finding& problem : diagnosis.problems())
    text += FindingView(problem, "Problem", kSitesOfAProblem);
  if (text.empty()) {
    const bool short_run =
        static_cast<double>(diagnosis.steps()) < diagnosis.thresholds().growth_steps() + 4;
    text = fmt::format("\n{}{}.\n", NoProblemView(diagnosis.notices()),
                       short_run ? ", though the run is too short to show a leak" : "");
  }
  for (const v1::Finding& saving : diagnosis.savings())
    text += FindingView(saving, "Saving", sites_of_a_saving);
  return text;
}

absl::Status Diagnose(const Query& query, const std::vector<std::string>& thresholds) {
  auto request = RequestFor<v1::DiagnoseRequest>(query);
  RANKMEM_ASSIGN_OR_RETURN(*request.mutable_thresholds(), ThresholdsFrom(thresholds));
  RANKMEM_ASSIGN_OR_RETURN(const auto diagnosis,
                           Connect(query.source).Call(&Stub::Diagnose, request));
  if (query.json) return PrintJson(diagnosis);
  return Print(
      fmt::format("Run '{}'{}, after {}: {}, {}.\n{}", transport::Printable(diagnosis.run()),
                  diagnosis.attempt() == 0 ? "" : fmt::format(", attempt {}", diagnosis.attempt()),
                  Count(diagnosis.steps(), "step"), Count(diagnosis.problems_size(), "problem"),
                  Count(diagnosis.savings_size(), "saving"),
                  DiagnosisView(diagnosis, /*sites_of_a_saving=*/3)) +
      NoticesView(diagnosis.notices()));
}

}  // namespace rankmem::cli
