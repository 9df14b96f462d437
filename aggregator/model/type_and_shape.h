// TypeAndShape writes a tensor's type and shape for people to read, so that findings and tables
// write them alike. It is a pure function, so any thread may call it.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>

#include "rankmem/v1/figures.pb.h"

namespace rankmem {

// Returns text such as `float32[8, 512]`, or the empty string if the shape is not known.
inline std::string TypeAndShape(const v1::Tensor& tensor) {
  if (tensor.dtype().empty()) return "";
  return fmt::format("{}[{}]", tensor.dtype(), fmt::join(tensor.shape(), ", "));
}

}  // namespace rankmem
