// These functions turn the parts of an answer that several commands show into text. Those whose
// names end in View return whole lines, and the others return a phrase. Those that take a Legend
// add the categories that they show to it. They keep no state, and run on their caller's thread.
#pragma once

#include <string>
#include <vector>

#include "aggregator/model/notices.h"
#include "rankmem/v1/query.pb.h"
#include "service/cli/render/legend.h"
#include "service/cli/render/table.h"

namespace rankmem::cli {

// Returns text such as `'demo', attempt 1`. A run's first attempt, 0, is not mentioned.
std::string QuotedRun(const std::string& run, uint32_t attempt);
// Returns text such as `Run 'demo', attempt 1, step 7`.
std::string Heading(const std::string& run, uint32_t attempt, uint64_t step);

// Returns what is unusual about a step, such as `out of memory, unfinished`, or the empty string.
std::string Remarks(const v1::Step& step);
std::string RemarksInParentheses(const v1::Step& step);

// These add one column, or one cell, for each category. A category without bytes has an empty cell.
void AddCategoryColumns(std::vector<Table::Column>& columns);
void AddCategoryCells(const v1::CategoryBytes& categories, std::vector<std::string>& cells,
                      Legend& legend);

// Lists the first `top` sites, each with its share of `total_bytes`, and sums up the rest. The
// sites of numbered blocks are folded into one row.
std::string SitesView(const google::protobuf::RepeatedPtrField<v1::Site>& sites,
                      uint64_t total_bytes, size_t top, Legend& legend);

// Returns false if the step was imported from a file that lacks `what`; see v1::Provenance.
bool IsKnown(const v1::Step& step, std::string_view what);
// Says what kind of file a step was imported from. It is empty for a step that rankmem recorded.
std::string ProvenanceView(const v1::Step& step);

// Returns an empty line and a paragraph for each notice. Every command about a run ends with this.
std::string NoticesView(const v1::Notices& found, const std::string& prefix = "");

// Returns what to say of a diagnosis without problems, which depends on whether it saw every step.
std::string_view NoProblemView(const v1::Notices& found);

// Describes an allocation that failed. It is empty if none did.
std::string FailureView(uint32_t rank, const v1::FailedAllocation& failure);

// Returns text such as `leak on rank 0 (cpu), 88.0 MiB`.
std::string Headline(const v1::Finding& finding);

// Describes a peak outside training, then the problems, and then the savings.
std::string DiagnosisView(const v1::DiagnoseResponse& diagnosis, size_t sites_of_a_saving,
                          Legend& legend);

}  // namespace rankmem::cli
