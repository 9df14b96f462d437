#include "service/cli/render/tensors.h"

#include <fmt/format.h>

#include <utility>

#include "aggregator/model/largest.h"
#include "aggregator/model/type_and_shape.h"
#include "service/cli/render/blocks.h"
#include "service/cli/render/table.h"
#include "service/cli/render/text.h"

namespace rankmem::cli {
namespace {

std::string ShapeCell(const v1::Tensor& tensor) {
  if (!tensor.has_shape_from_step()) return TypeAndShape(tensor);
  return fmt::format("{} (as in step {})", TypeAndShape(tensor), tensor.shape_from_step());
}

std::string_view WithinPackages(std::string_view file) {
  constexpr std::string_view kFolder = "-packages/";
  const size_t at = file.rfind(kFolder);
  return at == std::string_view::npos ? file : file.substr(at + kFolder.size());
}

}  // namespace

bool TensorRows::Add(const v1::Tensor& tensor) {
  if (rows_.empty() || tensor.bytes() != rows_.back().bytes()) {
    if (rows_.size() >= max_rows_) return false;
    positions_.clear();
  }
  const v1::Site& site = tensor.site();
  const auto [entry, is_new] = positions_.try_emplace(
      fmt::format("{}\n{}\n{}\n{}\n{}:{}\n{}:{}\n{}", WithoutNumbers(tensor.name()),
                  TypeAndShape(tensor), tensor.category(), site.tag(), site.file(), site.line(),
                  site.library_frame().file(), site.library_frame().line(), site.op()),
      rows_.size());
  if (is_new) {
    rows_.push_back(tensor);
    return true;
  }
  v1::Tensor& row = rows_[entry->second];
  row.set_name(CommonPattern(row.name(), tensor.name()));
  if (tensor.has_shape_from_step()) row.set_shape_from_step(tensor.shape_from_step());
  row.mutable_site()->set_bytes(row.site().bytes() + tensor.bytes());
  row.mutable_site()->set_allocations(row.site().allocations() + 1);
  return true;
}

std::vector<v1::Tensor> TensorRows::Take() && {
  const auto sizes = [](const v1::Tensor& row) {
    return std::pair(row.bytes(), row.site().bytes());
  };
  return Largest(std::move(rows_), sizes, max_rows_);
}

std::string TensorsView(const std::vector<v1::Tensor>& rows, std::optional<uint64_t> total_bytes,
                        Legend& legend) {
  Table table({{"size"},
               {"times"},
               {"share"},
               {"category", kLeft},
               {"tensor", kLeft},
               {"name", kLeft},
               {"line", kLeft},
               {"library line", kLeft},
               {"op", kLeft}});
  uint64_t rest_bytes = total_bytes.value_or(0);
  for (const v1::Tensor& row : rows) {
    const v1::Site& site = row.site();
    legend.AddByName(row.category());
    rest_bytes -= std::min(rest_bytes, site.bytes());
    table.AddRow(
        {Bytes(row.bytes()), site.allocations() > 1 ? std::to_string(site.allocations()) : "",
         total_bytes ? Share(site.bytes(), *total_bytes) : "", row.category(), ShapeCell(row),
         row.name(), SourceLine(site.file(), site.line()),
         LibraryLine(site.library_frame().file(), site.library_frame().line()), site.op()});
  }
  if (rest_bytes > 0) {
    table.AddRow(
        {Bytes(rest_bytes), "", Share(rest_bytes, total_bytes.value_or(0)), "all the others"});
  }
  return table.ToString(2);
}

std::string StackView(const v1::Tensor& tensor) {
  if (tensor.stack().empty()) return "";
  std::string what = Bytes(tensor.bytes());
  if (!tensor.dtype().empty()) what = TypeAndShape(tensor);
  if (!tensor.name().empty()) what += " of " + tensor.name();
  Table table({{"", kLeft}, {"", kLeft}});
  for (const v1::StackFrame& frame : tensor.stack())
    table.AddRow({SourceLine(WithinPackages(frame.file()), frame.line()), frame.function()});
  return "\n" + Paragraph(fmt::format("The stack that allocated {}, outermost first:", what), 0) +
         table.ToString(2);
}

}  // namespace rankmem::cli
