// KeptAnswers holds the answers that callers are reading page by page, within a limit on their
// total size. When it is full, it forgets those that were used longest ago.
//
// A Pager owns it. It is thread-safe.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <google/protobuf/message_lite.h>

#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "aggregator/model/attempt.h"
#include "aggregator/model/mutex.h"
#include "aggregator/query/tensor_list.h"

namespace rankmem::query {

// A list of serialized messages, which takes a fraction of the memory of the messages themselves.
class PackedList {
 public:
  void Add(const google::protobuf::MessageLite& message);
  void ShrinkToFit();

  size_t size() const { return ends_.size(); }
  std::string_view operator[](size_t index) const;
  // Returns all messages, one after the other.
  std::string_view bytes() const { return bytes_; }
  size_t memory_bytes() const { return bytes_.capacity() + ends_.capacity() * sizeof(size_t); }

 private:
  std::string bytes_;
  std::vector<size_t> ends_;
};

struct KeptAnswer {
  std::string heading;  // the serialized response without its lists, which each page repeats
  std::vector<PackedList> lists;
  std::vector<Attempt> attempts;                // that the answer is about
  std::shared_ptr<const TensorList> tensors{};  // the list of an answer by tensor
};

class KeptAnswers {
 public:
  explicit KeptAnswers(size_t max_bytes) : max_bytes_(max_bytes) {}

  // Replaces any answer with the same key. The newest answer is kept even if it alone exceeds the
  // limit, since it would otherwise be computed again for each of its many pages.
  void Keep(std::string key, std::shared_ptr<const KeptAnswer> answer) ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns null if the answer is not kept.
  std::shared_ptr<const KeptAnswer> Find(std::string_view key) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const KeptAnswer> answer;
    size_t bytes = 0;
  };
  using Entries = std::list<Entry>;

  void Forget(Entries::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  size_t max_bytes_;
  Mutex mutex_;
  Entries entries_ ABSL_GUARDED_BY(mutex_);  // the most recently used first
  absl::flat_hash_map<std::string_view, Entries::iterator> by_key_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace rankmem::query
