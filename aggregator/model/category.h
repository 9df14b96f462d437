#pragma once

#include <array>
#include <cstdint>
#include <numeric>
#include <string_view>
#include <utility>

#include "rankmem/v1/figures.pb.h"

namespace rankmem {

// In the order of v1::CategoryBytes. The store holds these numbers.
enum class Category : uint8_t {
  kParameter,
  kGradient,
  kOptimizerState,
  kBuffer,
  kCommunication,
  kTemporary,
  kInput,
  kActivation,
  kAutogradDetail,
  kUnknown,
};

inline constexpr std::array kCategories = {Category::kParameter,      Category::kGradient,
                                           Category::kOptimizerState, Category::kBuffer,
                                           Category::kCommunication,  Category::kTemporary,
                                           Category::kInput,          Category::kActivation,
                                           Category::kAutogradDetail, Category::kUnknown};

// The category's field name in v1::CategoryBytes.
std::string_view NameOf(Category category);

// Bytes by category.
class Breakdown {
 public:
  Breakdown() = default;
  explicit Breakdown(const v1::CategoryBytes& message);

  uint64_t& operator[](Category category) { return bytes_[static_cast<size_t>(category)]; }
  uint64_t operator[](Category category) const { return bytes_[static_cast<size_t>(category)]; }
  uint64_t total() const { return std::accumulate(bytes_.begin(), bytes_.end(), uint64_t{0}); }
  v1::CategoryBytes ToProto() const;

  bool operator==(const Breakdown&) const = default;

 private:
  std::array<uint64_t, kCategories.size()> bytes_{};
};

// Each field of `phases`, with its name.
std::array<std::pair<std::string_view, uint64_t>, 5> PhasesOf(const v1::PhaseBytes& phases);

}  // namespace rankmem
