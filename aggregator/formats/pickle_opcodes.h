// A CUDA snapshot is a Python pickle. These constants are the opcodes of that format that stand for
// plain data, as Python's `pickletools` lists them. The snapshot's reader and writer share them, on
// any thread.
#pragma once

#include <cstdint>

namespace rankmem::pickle {

enum Opcode : uint8_t {
  kProtocol = 0x80,
  kFrame = 0x95,
  kStop = '.',
  kMark = '(',

  kNone = 'N',
  kTrue = 0x88,
  kFalse = 0x89,
  kUnsigned8 = 'K',
  kUnsigned16 = 'M',
  kSigned32 = 'J',
  kLong = 0x8A,
  kFloat = 'G',
  kText8 = 0x8C,
  kText32 = 'X',
  kText64 = 0x8D,
  kBytes8 = 'C',
  kBytes32 = 'B',
  kBytes64 = 0x8E,
  kByteArray = 0x96,

  kEmptyList = ']',
  kEmptyTuple = ')',
  kEmptySet = 0x8F,
  kEmptyDict = '}',
  kList = 'l',
  kTuple = 't',
  kFrozenSet = 0x91,
  kDict = 'd',
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kAppend = 'a',
  kAppendAll = 'e',
  kAddAll = 0x90,
  kSetItem = 's',
  kSetItems = 'u',

  kMemoize = 0x94,
  kPut8 = 'q',
  kPut32 = 'r',
  kGet8 = 'h',
  kGet32 = 'j',
};

}  // namespace rankmem::pickle
