// TensorRows folds a long list of tensors into the rows of a table, and the functions here turn
// such rows into text. A TensorRows is a plain value, which the function that renders an answer
// owns.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rankmem/v1/figures.pb.h"
#include "service/cli/render/legend.h"

namespace rankmem::cli {

// A row stands for all tensors that differ only in the numbers in their names. It is the first of
// them, with a name such as `blocks.*.mlp`, and its site has the size and the number of them all.
class TensorRows {
 public:
  explicit TensorRows(size_t max_rows) : max_rows_(max_rows) {}

  // Pass the tensors largest first. Returns false once no later tensor can belong in the table.
  bool Add(const v1::Tensor& tensor);
  std::vector<v1::Tensor> Take() &&;

 private:
  size_t max_rows_;
  std::vector<v1::Tensor> rows_;
  std::map<std::string, size_t> positions_;  // of the rows of the latest size
};

// Lists the rows, each with its share of `total_bytes`, and sums up the rest. Without a total, it
// lists examples: one tensor in each row.
std::string TensorsView(const std::vector<v1::Tensor>& rows, std::optional<uint64_t> total_bytes,
                        Legend& legend);

// Lists all Python frames that allocated the tensor, as a traceback does.
std::string StackView(const v1::Tensor& tensor);

}  // namespace rankmem::cli
