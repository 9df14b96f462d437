#pragma once

#include <array>
#include <cstdint>

#include "aggregator/model/category.h"

namespace rankmem::cli {

// As RGB, in the order of kCategories: blues and greens for what lasts, warm ones for what a batch
// brings. The report and `top` have them from here, and so does tools/dashboards.py.
inline constexpr std::array<uint32_t, kCategories.size()> kCategoryColours = {
    0x3b6fb6,  // parameter
    0x9467bd,  // gradient
    0x3a9d8f,  // optimizer_state
    0x8fc1e8,  // buffer
    0x8cc56b,  // communication
    0xe79ac0,  // temporary
    0xf2cf5b,  // input
    0xef8a3c,  // activation
    0xcf4f4f,  // autograd_detail
    0x9aa1ab,  // unknown
};

}  // namespace rankmem::cli
