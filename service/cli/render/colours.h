// kCategoryColours gives each category the colour that `rankmem top`, the report and the Grafana
// dashboards draw it in. It is a constant, so it has no owner and any thread may read it.
// tools/dashboards.py parses the lines of the table, so keep one colour and its name on each.
#pragma once

#include <array>
#include <cstdint>

#include "aggregator/model/category.h"

namespace rankmem::cli {

// RGB values in the order of kCategories. Memory that lasts from step to step is blue or green, and
// memory that a batch brings has a warm colour.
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
