#include "client/relay/acknowledged_state.h"

namespace rankmem::relay {

void AcknowledgedState::Apply(const v1::Batch& batch) {
  if (batch.has_checkpoint()) {
    *this = {};
    known_ = true;
    resync_ = batch.checkpoint();
    resync_.clear_lost_events();
  }
  sequence_ = batch.sequence();
  if (!known_) return;
  if (batch.has_placement()) placement_ = batch.placement();
  texts_.insert(texts_.end(), batch.texts().begin(), batch.texts().end());
  const v1::SiteColumns& sites = batch.sites();
  for (int row = 0; row < sites.parents_size(); ++row) {
    sites_.push_back({sites.parents(row), sites.kinds(row), sites.names(row), sites.files(row),
                      sites.lines(row), sites.columns(row)});
  }
  for (wire::EventReader reader(batch.events(), resync_.next_allocation()); !reader.done();)
    Apply(reader.Next());
}

void AcknowledgedState::Apply(const wire::Event& event) {
  resync_.set_time_ns(event.time_ns);
  resync_.set_beginning(event.kind == v1::EVENT_KIND_END_STEP);
  switch (event.kind) {
    case v1::EVENT_KIND_ALLOCATE:
    case v1::EVENT_KIND_ADOPT:
      resync_.set_next_allocation(event.allocation + 1);
      [[fallthrough]];
    case v1::EVENT_KIND_RESTORE:
      live_.emplace_hint(live_.end(), event.allocation, Live{event})->second.restore.kind =
          v1::EVENT_KIND_RESTORE;
      break;
    case v1::EVENT_KIND_FREE:
    case v1::EVENT_KIND_FREE_IN_CALL:
    case v1::EVENT_KIND_FREE_BY_COLLECTOR:
      live_.erase(event.allocation);
      break;
    case v1::EVENT_KIND_ROLE:
      if (const auto found = live_.find(event.allocation); found != live_.end())
        found->second.role = event;
      break;
    case v1::EVENT_KIND_RESERVED:
      reserved_[event.device] = event;
      break;
    case v1::EVENT_KIND_END_STEP:
      resync_.set_step(resync_.step() + 1);
      break;
    default:
      break;
  }
}

std::vector<v1::Batch> AcknowledgedState::AsResync() const {
  if (!known_) return {};
  std::vector<v1::Batch> batches;
  wire::BatchWriter writer;
  const auto with_room = [&]() -> wire::BatchWriter& {
    if (writer.full()) batches.push_back(writer.Take());
    return writer;
  };
  writer.Restart(resync_);
  if (placement_) writer.SetPlacement(*placement_);
  for (const std::string& text : texts_) with_room().AddText(text);
  for (const wire::SiteRow& site : sites_) with_room().AddSite(site);
  for (const auto& [id, live] : live_) {
    with_room().AddEvent(live.restore);
    if (live.role.value != v1::ROLE_UNSPECIFIED) with_room().AddEvent(live.role);
  }
  for (const auto& [device, event] : reserved_) with_room().AddEvent(event);
  batches.push_back(writer.Take());

  if (batches.size() > sequence_) return {};
  for (v1::Batch& batch : batches)
    batch.set_sequence(batch.sequence() + sequence_ - batches.size());
  return batches;
}

}  // namespace rankmem::relay
