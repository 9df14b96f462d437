// The numbers in the files of PyTorch's `export_memory_timeline`.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "aggregator/model/category.h"

namespace rankmem::torch_timeline {

enum Action : uint8_t { kPreexisting = 1, kCreate, kIncrementVersion, kDestroy };

// In the order of the files, which is not that of PyTorch's own enumeration.
inline constexpr std::array kColumns = {Category::kParameter,      Category::kOptimizerState,
                                        Category::kInput,          Category::kTemporary,
                                        Category::kActivation,     Category::kGradient,
                                        Category::kAutogradDetail, Category::kUnknown};

// PyTorch has no name for buffers and communication, so they are unknown.
inline size_t ColumnOf(Category category) {
  return std::min<size_t>(std::ranges::find(kColumns, category) - kColumns.begin(),
                          kColumns.size() - 1);
}

}  // namespace rankmem::torch_timeline
