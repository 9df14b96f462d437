// Queries return long lists in pages. These functions choose a page's size, parse the token that
// says where a page begins, and cut a page out of a list. The server keeps nothing between two
// pages, so any thread may call them.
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

// Adds a page of `all` to `page`. If there is more, it sets the response's token for the next.
template <typename Item, typename Response>
absl::Status CopyPage(std::vector<Item> all, uint32_t page_size, const std::string& token,
                      google::protobuf::RepeatedPtrField<Item>& page, Response& response) {
  const auto position = ParsePageToken<1>(token, {0});
  if (!position.ok()) return position.status();
  const size_t first = std::min<uint64_t>((*position)[0], all.size());
  const size_t end = std::min<size_t>(first + page_size, all.size());
  for (size_t i = first; i < end; ++i) page.Add(std::move(all[i]));
  if (end < all.size()) response.set_next_page_token(std::to_string(end));
  return absl::OkStatus();
}

}  // namespace rankmem::query
