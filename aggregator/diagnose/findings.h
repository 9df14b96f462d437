#pragma once

#include <string_view>
#include <vector>

#include "aggregator/diagnose/evidence.h"
#include "rankmem/v1/findings.pb.h"

namespace rankmem::diagnose {

v1::Finding NewFinding(std::string_view kind, uint32_t rank, Device device, uint64_t bytes);
// Joins those of one line and category, and keeps the largest.
void SetSites(std::vector<v1::Site> sites, v1::Finding& finding);
// The line that `site` is at, for memory that no allocation stands for.
v1::Site SiteOfLine(const SiteTable& sites, SiteId site, uint64_t bytes, std::string_view category);
// For each finding that has `bytes_per_step`: says when that reaches the limit, if one is known.
// All that grows on one host, or on one GPU, counts together.
void AddStepsLeft(const Evidence& evidence, std::vector<v1::Finding>& findings);

class Findings {
 public:
  static constexpr size_t kMaxOfAKind = 16;

  // Joins it to one of the same kind and cause that begins with the same line, if there is one.
  void Add(v1::Finding finding);
  bool Has(std::string_view kind, uint32_t rank, Device device) const;
  // The part of `sites` that the rank's findings of this kind have named already.
  uint64_t BytesExplained(std::string_view kind, uint32_t rank,
                          const std::vector<v1::Site>& sites) const;

  // In the order in which they were first added.
  std::vector<v1::Finding> Take();

 private:
  std::vector<v1::Finding> findings_;
};

struct Suspect {
  const Track* track = nullptr;
  uint64_t size = 0;
};

// Asks `examine` about the largest few. Each of the others shares the verdict on one whose size is
// within a tenth of its own; of those that are like none, a few more are examined.
void ExamineLargest(std::vector<Suspect> suspects,
                    absl::FunctionRef<std::optional<v1::Finding>(const Track&)> examine,
                    Findings& findings);

}  // namespace rankmem::diagnose
