// LearnedSites holds what traced steps have shown about the sites of one rank. Every allocation is
// looked up in it, so it is an array by site and not a hash table. A rank may have few of its run's
// sites, so the array comes in pages, which are made when they are first written.
//
// It is plain data, which a Categorizer owns.
#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "aggregator/model/category.h"
#include "aggregator/model/site_table.h"

namespace rankmem {

struct LearnedSite {
  Category category = Category::kUnknown;  // of the site's allocations
  SiteId op = 0;                           // the operator that makes them

  bool operator==(const LearnedSite&) const = default;
};

class LearnedSites {
 public:
  LearnedSite Find(SiteId site) const {
    const size_t page = site / kPageSize;
    return pages_[page < places_.size() ? places_[page] : 0][site % kPageSize];
  }

  LearnedSite& operator[](SiteId site) {
    const size_t page = site / kPageSize;
    if (page >= places_.size()) places_.resize(page + 1);
    if (places_[page] == 0) {
      places_[page] = pages_.size();
      pages_.emplace_back();
    }
    return pages_[places_[page]][site % kPageSize];
  }

  // Returns the sites of which something is known, in the order of their ids.
  std::vector<std::pair<SiteId, LearnedSite>> List() const {
    std::vector<std::pair<SiteId, LearnedSite>> list;
    for (SiteId first = 0; first < places_.size() * kPageSize; first += kPageSize) {
      for (SiteId site = first; places_[first / kPageSize] != 0 && site < first + kPageSize;
           ++site) {
        if (Find(site) != LearnedSite{}) list.emplace_back(site, Find(site));
      }
    }
    return list;
  }

 private:
  static constexpr SiteId kPageSize = 64;
  using Page = std::array<LearnedSite, kPageSize>;

  std::vector<uint32_t> places_;     // of each page in `pages_`
  std::vector<Page> pages_{Page{}};  // The first stands for all that were never written.
};

}  // namespace rankmem
