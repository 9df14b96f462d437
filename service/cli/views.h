// The pieces of text that several commands print. Each is whole lines.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "aggregator/model/notices.h"
#include "rankmem/v1/query.pb.h"
#include "service/cli/table.h"
#include "service/rpc/query_client.h"

namespace rankmem::cli {

// Such as `Run 'demo', attempt 1, step 7`; no line of its own.
std::string Heading(const std::string& run, uint32_t attempt, uint64_t step);

// Such as `unfinished, incomplete`; no line of its own.
std::string Remarks(const v1::Step& step);

// A column for each category, and its cells. A category without bytes has an empty one.
void AddCategoryColumns(std::vector<Table::Column>& columns);
void AddCategoryCells(const v1::CategoryBytes& categories, std::vector<std::string>& cells);

// The first `top` sites, each with its share of `total_bytes`, and the sum of the rest.
std::string SitesView(const google::protobuf::RepeatedPtrField<v1::Site>& sites,
                      uint64_t total_bytes, size_t top);

// False if the step is from a file that lacks `what`; see v1::Provenance.
bool IsKnown(const v1::Step& step, std::string_view what);
// Empty unless the step is imported.
std::string ProvenanceView(const v1::Step& step);

// A paragraph for each notice, after an empty line. Every command about a run ends with this.
std::string NoticesView(const v1::Notices& found, const std::string& prefix = "");

// What to say of a diagnosis that has no problems, which depends on whether it saw every step; no
// full stop, and no line of its own.
std::string_view NoProblemView(const v1::Notices& found);

// Empty if `failure` is.
std::string FailureView(uint32_t rank, const v1::FailedAllocation& failure);

// Such as `leak on rank 0 (cpu), 88.0 MiB`; no line of its own.
std::string Headline(const v1::Finding& finding);

// The problems, and then the savings.
std::string DiagnosisView(const v1::DiagnoseResponse& diagnosis, size_t sites_of_a_saving);

// The ranks side by side, the peak of the whole job, and what makes each outlier stand out. It asks
// `client` for the merged timeline.
std::string ComparisonView(rpc::QueryClient& client, const v1::CompareRanksResponse& comparison);

}  // namespace rankmem::cli
