// A category says what an allocation is for, such as a parameter or an activation. Every allocation
// has exactly one, by the rules in docs/figures.md. The types here are plain values that any thread
// may copy.
#pragma once

#include <array>
#include <cstdint>
#include <numeric>
#include <string_view>
#include <utility>

#include "rankmem/v1/figures.pb.h"

namespace rankmem {

// The order is that of the fields of v1::CategoryBytes. The history stores these numbers, so they
// must not change.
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

// Returns the category's field name in v1::CategoryBytes, such as `optimizer_state`.
std::string_view NameOf(Category category);

// A Breakdown has a number of bytes for each category.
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

// Returns the name and the value of each field of `phases`.
std::array<std::pair<std::string_view, uint64_t>, 5> PhasesOf(const v1::PhaseBytes& phases);

}  // namespace rankmem
