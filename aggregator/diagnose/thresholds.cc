#include "aggregator/diagnose/thresholds.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <cmath>

#include "aggregator/model/status_macros.h"

namespace rankmem::diagnose {
namespace {

v1::Thresholds Defaults() {
  v1::Thresholds defaults;
  defaults.set_leak(0.01);
  defaults.set_growth_steps(8);
  defaults.set_rank_imbalance(0.05);
  defaults.set_spike(0.25);
  defaults.set_host_growth(0.03);
  defaults.set_fragmentation(0.2);
  defaults.set_saving(0.02);
  return defaults;
}

std::string Names() {
  const auto& fields = *v1::Thresholds::descriptor();
  std::string names;
  for (int i = 0; i < fields.field_count(); ++i)
    names += (i == 0 ? "" : ", ") + std::string(fields.field(i)->name());
  return names;
}

}  // namespace

absl::StatusOr<v1::Thresholds> CompleteThresholds(const v1::Thresholds& chosen) {
  v1::Thresholds all = Defaults();
  all.MergeFrom(chosen);
  const auto& fields = *v1::Thresholds::descriptor();
  for (int i = 0; i < fields.field_count(); ++i) {
    const double value = v1::Thresholds::GetReflection()->GetDouble(all, fields.field(i));
    if (!std::isfinite(value) || value < 0) {
      return absl::InvalidArgumentError(
          fmt::format("the threshold '{}' must be a number that is 0 or more",
                      std::string(fields.field(i)->name())));
    }
  }
  return all;
}

absl::StatusOr<v1::Thresholds> ParseThresholds(const std::vector<std::string>& settings) {
  v1::Thresholds chosen;
  for (const std::string& setting : settings) {
    const size_t equals = setting.find('=');
    const auto* field = v1::Thresholds::descriptor()->FindFieldByName(setting.substr(0, equals));
    double value = 0;
    if (!field || !absl::SimpleAtod(setting.substr(equals + 1), &value)) {
      return absl::InvalidArgumentError(
          fmt::format("'{}' does not set a threshold; write NAME=NUMBER, where NAME is one of {}",
                      setting, Names()));
    }
    v1::Thresholds::GetReflection()->SetDouble(&chosen, field, value);
  }
  RANKMEM_RETURN_IF_ERROR(CompleteThresholds(chosen).status());
  return chosen;
}

}  // namespace rankmem::diagnose
