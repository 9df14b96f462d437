#include "aggregator/query/attribution.h"

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <map>
#include <string>
#include <tuple>

#include "aggregator/model/flat_buffers.h"
#include "aggregator/model/largest.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem::query {
namespace {

using SiteKey =
    std::tuple<std::string, uint32_t, std::string, std::string, std::string, std::string, uint32_t>;

SiteKey KeyOf(const v1::Site& site) {
  return {site.file(),
          site.line(),
          site.module(),
          site.category(),
          site.tag(),
          site.library_frame().file(),
          site.library_frame().line()};
}

// Returns the location of the part's site, with the part's own operator and the module that owns
// its tensor, where those are known.
Location LocatePart(const PeakPart& part, const SiteTable& sites) {
  Location location = Locate(sites, part.site);
  if (part.op != 0) location.op = sites[part.op].name;
  const std::string_view tensor = sites[part.tensor].name;
  if (const size_t dot = tensor.rfind('.'); dot != std::string_view::npos) {
    location.module = tensor.substr(0, dot);
  }
  return location;
}

// The paths of all models but the main one begin with the model's name and a colon.
std::string_view ModelOf(std::string_view module) {
  if (module.empty()) return {};
  const size_t colon = module.find(':');
  return colon == std::string_view::npos ? "main model" : module.substr(0, colon);
}

std::vector<v1::Group> GroupBy(const std::vector<PeakPart>& parts, const SiteTable& sites,
                               absl::FunctionRef<std::string_view(const PeakPart&)> name_of) {
  std::map<std::string_view, Breakdown> by_name;
  for (const PeakPart& part : SplitFlatBuffers(parts, sites))
    by_name[name_of(part)][part.category] += part.bytes;
  std::vector<v1::Group> groups;
  for (const auto& [text, bytes] : by_name) {
    v1::Group& group = groups.emplace_back();
    group.set_name(std::string(text));
    group.set_bytes(bytes.total());
    *group.mutable_categories() = bytes.ToProto();
  }
  return Largest(std::move(groups), &v1::Group::bytes);
}

}  // namespace

v1::StackFrame StackFrameOf(const Frame& frame) {
  v1::StackFrame described;
  described.set_file(std::string(frame.file));
  described.set_line(frame.line);
  described.set_function(std::string(frame.name));
  return described;
}

v1::Site DescribePart(const PeakPart& part, const SiteTable& sites) {
  const Location location = LocatePart(part, sites);
  v1::Site described;
  described.set_bytes(part.bytes);
  described.set_allocations(part.count);
  described.set_module(std::string(location.module));
  described.set_file(std::string(location.frame.file));
  described.set_line(location.frame.line);
  described.set_function(std::string(location.frame.name));
  described.set_category(std::string(NameOf(part.category)));
  described.set_tag(std::string(TagOf(sites, part.site)));
  described.set_op(std::string(location.op));
  for (const std::string_view scope : location.scopes) described.add_scopes(std::string(scope));
  if (!location.library_frame.file.empty())
    *described.mutable_library_frame() = StackFrameOf(location.library_frame);
  return described;
}

std::vector<v1::Site> GroupBySite(const std::vector<PeakPart>& parts, const SiteTable& sites) {
  std::map<SiteKey, v1::Site> by_key;
  for (const PeakPart& part : Largest(SplitFlatBuffers(parts, sites), &PeakPart::bytes)) {
    const v1::Site described = DescribePart(part, sites);
    const auto [entry, is_new] = by_key.try_emplace(KeyOf(described), described);
    if (is_new) continue;
    v1::Site& site = entry->second;
    if (site.op() != described.op()) site.set_several_ops(true);
    site.set_bytes(site.bytes() + part.bytes);
    site.set_allocations(site.allocations() + part.count);
  }
  std::vector<v1::Site> grouped;
  grouped.reserve(by_key.size());
  for (auto& [key, site] : by_key) grouped.push_back(std::move(site));
  return Largest(std::move(grouped), &v1::Site::bytes);
}

std::vector<v1::Group> GroupByModule(const std::vector<PeakPart>& parts, const SiteTable& sites) {
  return GroupBy(parts, sites, [&](const PeakPart& p) { return LocatePart(p, sites).module; });
}

std::vector<v1::Group> GroupByOp(const std::vector<PeakPart>& parts, const SiteTable& sites) {
  return GroupBy(parts, sites, [&](const PeakPart& p) { return LocatePart(p, sites).op; });
}

std::vector<v1::Group> GroupByModel(const std::vector<PeakPart>& parts, const SiteTable& sites) {
  return GroupBy(parts, sites,
                 [&](const PeakPart& p) { return ModelOf(LocatePart(p, sites).module); });
}

std::vector<v1::Group> GroupByTag(const std::vector<PeakPart>& parts, const SiteTable& sites) {
  return GroupBy(parts, sites, [&](const PeakPart& p) { return TagOf(sites, p.site); });
}

std::vector<v1::Site> ExcessBySite(std::vector<v1::Site> sites,
                                   const std::vector<v1::Site>& reference) {
  std::map<SiteKey, const v1::Site*> usual;
  for (const v1::Site& site : reference) usual[KeyOf(site)] = &site;
  for (v1::Site& site : sites) {
    const auto found = usual.find(KeyOf(site));
    if (found == usual.end()) continue;
    site.set_bytes(site.bytes() - std::min(site.bytes(), found->second->bytes()));
    site.set_allocations(site.allocations() -
                         std::min(site.allocations(), found->second->allocations()));
  }
  std::erase_if(sites, [](const v1::Site& site) { return site.bytes() == 0; });
  return Largest(std::move(sites), &v1::Site::bytes);
}

}  // namespace rankmem::query
