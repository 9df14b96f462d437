// The files of PyTorch's `export_memory_timeline` give actions and categories as numbers. These
// constants say what the numbers mean. The timeline's reader and writer share them, on any thread.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "aggregator/model/category.h"

namespace rankmem::torch_timeline {

enum Action : uint8_t { kPreexisting = 1, kCreate, kIncrementVersion, kDestroy };

// The order is that of the files, which differs from PyTorch's own enumeration.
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
