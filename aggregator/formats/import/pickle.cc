#include "aggregator/formats/import/pickle.h"

#include <fmt/format.h>

#include <algorithm>

#include "aggregator/formats/import/file.h"
#include "aggregator/formats/pickle_opcodes.h"
#include "proto/wire/little_endian.h"

namespace rankmem::import {
namespace {

// A snapshot's records have a dozen fields. The limit keeps one look-up from costing as much as
// reading the whole file.
constexpr size_t kMaxFieldsSearched = 64;
constexpr size_t kOpcodesPerReport = size_t{1} << 20U;

}  // namespace

Pickle::Pickle(std::string_view bytes, const Progress& progress) : bytes_(bytes) {
  for (size_t count = 1;; ++count) {
    const auto opcode = static_cast<uint8_t>(TakeNumber(1));
    if (opcode == pickle::kStop) break;
    if (opcode == pickle::kProtocol) {
      const uint64_t version = TakeNumber(1);
      if (version < 2 || version > 5)
        throw Malformed(fmt::format(
            "the file uses pickle protocol {}, and rankmem reads only 2 to 5", version));
    } else if (opcode == pickle::kFrame) {
      Take(8);
    } else if (!ReadMemo(opcode) && !ReadScalar(opcode) && !ReadContainer(opcode)) {
      Refuse(opcode);
    }
    if (count % kOpcodesPerReport == 0)
      progress(static_cast<double>(position_) / static_cast<double>(bytes.size()));
  }
  Last(1);
  memo_ = {};
}

bool Pickle::ReadScalar(uint8_t opcode) {
  switch (opcode) {
    case pickle::kNone:
      Push({});
      return true;
    case pickle::kTrue:
    case pickle::kFalse:
      Push({.number = opcode == pickle::kTrue ? 1 : 0, .type = Type::kInteger});
      return true;
    case pickle::kUnsigned8:
    case pickle::kUnsigned16:
      Push({.number = static_cast<int64_t>(TakeNumber(opcode == pickle::kUnsigned8 ? 1 : 2)),
            .type = Type::kInteger});
      return true;
    case pickle::kSigned32:
      PushInteger(Take(4));
      return true;
    case pickle::kLong:
      PushInteger(Take(TakeNumber(1)));
      return true;
    case pickle::kFloat:
      Take(8);
      Push({.type = Type::kOther});
      return true;
    case pickle::kText8:
    case pickle::kBytes8:
      PushText(TakeNumber(1));
      return true;
    case pickle::kText32:
    case pickle::kBytes32:
      PushText(TakeNumber(4));
      return true;
    case pickle::kText64:
    case pickle::kBytes64:
    case pickle::kByteArray:
      PushText(TakeNumber(8));
      return true;
    default:
      return false;
  }
}

bool Pickle::ReadContainer(uint8_t opcode) {
  switch (opcode) {
    case pickle::kMark:
      if (marks_.size() == kMaxNesting) throw Malformed(kTooDeep);
      marks_.push_back(stack_.size());
      return true;
    case pickle::kEmptyList:
    case pickle::kEmptyTuple:
    case pickle::kEmptySet:
    case pickle::kEmptyDict:
      Push(NewContainer(opcode == pickle::kEmptyDict ? Type::kDict : Type::kList));
      return true;
    case pickle::kList:
    case pickle::kTuple:
    case pickle::kFrozenSet:
    case pickle::kDict:
      Collect(opcode == pickle::kDict ? Type::kDict : Type::kList, PopMark());
      return true;
    case pickle::kTuple1:
    case pickle::kTuple2:
    case pickle::kTuple3:
      Collect(Type::kList, Last(opcode - pickle::kTuple1 + 1));
      return true;
    case pickle::kAppend:
      Extend(Type::kList, Last(1));
      return true;
    case pickle::kSetItem:
      Extend(Type::kDict, Last(2));
      return true;
    case pickle::kAppendAll:
    case pickle::kAddAll:
    case pickle::kSetItems:
      Extend(opcode == pickle::kSetItems ? Type::kDict : Type::kList, PopMark());
      return true;
    default:
      return false;
  }
}

bool Pickle::ReadMemo(uint8_t opcode) {
  if (opcode == pickle::kGet8 || opcode == pickle::kGet32) {
    const uint64_t index = TakeNumber(opcode == pickle::kGet8 ? 1 : 4);
    if (index >= memo_.size())
      throw Malformed("the pickle is damaged: it refers to a value that it has not stored");
    Push(memo_[index]);
  } else if (opcode == pickle::kPut8 || opcode == pickle::kPut32) {
    Remember(TakeNumber(opcode == pickle::kPut8 ? 1 : 4));
  } else if (opcode == pickle::kMemoize) {
    Remember(memo_.size());
  } else {
    return false;
  }
  return true;
}

void Pickle::Refuse(uint8_t opcode) const {
  // GLOBAL, STACK_GLOBAL, REDUCE, BUILD, INST, OBJ, NEWOBJ, NEWOBJ_EX, EXT1 to 4, PERSID,
  // BINPERSID.
  constexpr std::string_view kRunsCode = "c\x93Rbio\x81\x92\x82\x83\x84PQ";
  if (kRunsCode.find(static_cast<char>(opcode)) == std::string_view::npos) throw Damaged();
  throw Malformed(
      fmt::format("the pickle would run code (at byte {}), which a CUDA snapshot never does; "
                  "rankmem has refused the file and run nothing",
                  position_ - 1));
}

Malformed Pickle::Damaged() const {
  return Malformed{fmt::format("the pickle is damaged at byte {}", position_ - 1)};
}

void Pickle::Count(size_t values) {
  values_ += values;
  if (values_ > kMaxValues)
    throw Malformed(fmt::format("the pickle holds more than the limit of {} values", kMaxValues));
}

std::string_view Pickle::Take(uint64_t count) {
  if (count > bytes_.size() - position_) throw Malformed("the pickle is truncated");
  position_ += count;
  return bytes_.substr(position_ - count, count);
}

uint64_t Pickle::TakeNumber(size_t bytes) { return wire::FromLittleEndian(Take(bytes)); }

void Pickle::Push(Value value) {
  Count(1);
  stack_.push_back(value);
}

void Pickle::PushInteger(std::string_view little_endian) {
  if (little_endian.size() > sizeof(int64_t)) {
    Push({.type = Type::kOther});
    return;
  }
  const bool negative =
      !little_endian.empty() && static_cast<uint8_t>(little_endian.back()) >= 0x80;
  const uint64_t number = wire::FromLittleEndian(little_endian, negative ? UINT64_MAX : 0);
  Push({.number = static_cast<int64_t>(number), .type = Type::kInteger});
}

void Pickle::PushText(uint64_t size) {
  Take(size);
  Push({static_cast<int64_t>(position_ - size), static_cast<uint32_t>(size), Type::kText});
}

Pickle::Value Pickle::NewContainer(Type type) {
  Count(sizeof(Container) / sizeof(Value));
  containers_.emplace_back();
  return {.number = static_cast<int64_t>(containers_.size() - 1), .type = type};
}

void Pickle::MoveInto(Value target, size_t first) {
  const auto moved = std::span(stack_).subspan(first);
  if (target.type == Type::kDict && moved.size() % 2 != 0)
    throw Malformed("the pickle is damaged: a dictionary has a key without a value");
  Container& container = containers_[target.number];
  for (const Value& value : moved) {
    if (value.type != Type::kList && value.type != Type::kDict) continue;
    container.depth = std::max<int>(container.depth, containers_[value.number].depth + 1);
    if (container.depth > kMaxNesting) throw Malformed(kTooDeep);
  }
  container.items.insert(container.items.end(), moved.begin(), moved.end());
  stack_.resize(first);
}

void Pickle::Collect(Type type, size_t first) {
  const Value container = NewContainer(type);
  MoveInto(container, first);
  Push(container);
}

void Pickle::Extend(Type type, size_t first) {
  if (first == 0 || stack_[first - 1].type != type) throw Damaged();
  MoveInto(stack_[first - 1], first);
}

size_t Pickle::PopMark() {
  if (marks_.empty() || marks_.back() > stack_.size()) throw Damaged();
  const size_t mark = marks_.back();
  marks_.pop_back();
  return mark;
}

size_t Pickle::Last(size_t count) const {
  if (stack_.size() < count) throw Damaged();
  return stack_.size() - count;
}

void Pickle::Remember(uint64_t index) {
  // Writers count from 0 or 1. A wild index must not reserve gigabytes.
  if (index > memo_.size() + 1) throw Damaged();
  if (index >= memo_.size()) {
    Count(index + 1 - memo_.size());
    memo_.resize(index + 1);
  }
  memo_[index] = stack_[Last(1)];
}

std::optional<int64_t> Pickle::Integer(Value value) {
  return value.type == Type::kInteger ? std::optional(value.number) : std::nullopt;
}

std::string_view Pickle::Text(Value value) const {
  return value.type == Type::kText ? bytes_.substr(value.number, value.size) : std::string_view();
}

std::span<const Pickle::Value> Pickle::Items(Value list) const {
  return list.type == Type::kList ? std::span(containers_[list.number].items)
                                  : std::span<const Value>();
}

Pickle::Value Pickle::Field(Value dict, std::string_view key) const {
  if (dict.type != Type::kDict) return {};
  const std::vector<Value>& items = containers_[dict.number].items;
  for (size_t i = 0; i < std::min(items.size(), 2 * kMaxFieldsSearched); i += 2) {
    if (items[i].size == key.size() && Text(items[i]) == key) return items[i + 1];
  }
  return {};
}

}  // namespace rankmem::import
