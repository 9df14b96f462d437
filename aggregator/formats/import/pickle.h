// Pickle parses a Python pickle of protocol 2 to 5 that holds plain data, such as a CUDA snapshot.
// It knows no opcode that names, builds or calls anything, so a file has no way to run code.
//
// The snapshot's reader owns it, and uses it on one thread. Its texts point into the file's bytes,
// which must outlive it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "aggregator/formats/import/readers.h"

namespace rankmem::import {

class Pickle {
 public:
  static constexpr size_t kMaxValues = 500'000'000;

  enum class Type : uint8_t { kNone, kInteger, kText, kList, kDict, kOther };

  // Tuples and sets are lists.
  struct Value {
    int64_t number = 0;  // the integer; where the text begins; which container
    uint32_t size = 0;   // of a text
    Type type = Type::kNone;
  };

  // Throws Malformed.
  Pickle(std::string_view bytes, const Progress& progress);

  Value root() const { return stack_.back(); }

  // Each of these functions returns an empty result for a value of another type.
  static std::optional<int64_t> Integer(Value value);
  std::string_view Text(Value value) const;
  std::span<const Value> Items(Value list) const;
  Value Field(Value dict, std::string_view key) const;

 private:
  struct Container {
    std::vector<Value> items;  // of a dict: key, value, key, value
    uint8_t depth = 1;
  };

  // Each of these three functions returns whether it has handled the opcode.
  bool ReadScalar(uint8_t opcode);
  bool ReadContainer(uint8_t opcode);
  bool ReadMemo(uint8_t opcode);
  [[noreturn]] void Refuse(uint8_t opcode) const;
  Malformed Damaged() const;
  void Count(size_t values);

  std::string_view Take(uint64_t count);
  uint64_t TakeNumber(size_t bytes);
  void Push(Value value);
  void PushInteger(std::string_view little_endian);
  void PushText(uint64_t size);
  Value NewContainer(Type type);
  // Moves the stack's values from `first` on into `target`.
  void MoveInto(Value target, size_t first);
  void Collect(Type type, size_t first);
  void Extend(Type type, size_t first);
  size_t PopMark();
  size_t Last(size_t count) const;
  void Remember(uint64_t index);

  std::string_view bytes_;
  size_t position_ = 0;
  size_t values_ = 0;
  std::vector<Value> stack_;
  std::vector<size_t> marks_;
  std::vector<Value> memo_;
  std::vector<Container> containers_;
};

}  // namespace rankmem::import
