// Queries return long lists in pages. These functions choose a page's size, parse the position
// at which a page begins, and fill a list. They keep no state, so any thread may call them.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/repeated_field.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace rankmem::query {

inline constexpr uint32_t kMaxPageSize = 1000;

inline uint32_t PageSize(uint32_t requested, uint32_t most = kMaxPageSize) {
  return requested == 0 ? most : std::min(requested, most);
}

// A page token is the position of the page's first entry: N numbers with dots between them.
template <size_t N>
absl::StatusOr<std::array<uint64_t, N>> ParsePageToken(const std::string& token,
                                                       std::array<uint64_t, N> first_page) {
  if (token.empty()) return first_page;
  const std::vector<std::string> words = absl::StrSplit(token, '.');
  std::array<uint64_t, N> position{};
  bool sound = words.size() == N;
  for (size_t i = 0; sound && i < N; ++i) sound = absl::SimpleAtoi(words[i], &position[i]);
  if (sound) return position;
  return absl::InvalidArgumentError(
      "the page token is not valid; pass the next_page_token of the previous page, or none for the "
      "first page");
}

template <typename Item>
void MoveInto(std::vector<Item> items, google::protobuf::RepeatedPtrField<Item>& list) {
  list.Reserve(static_cast<int>(items.size()));
  for (Item& item : items) list.Add(std::move(item));
}

}  // namespace rankmem::query
