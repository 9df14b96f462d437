// One reader for each format, each in a file of its own; import.cc chooses among them.
#pragma once

#include <stdexcept>
#include <string>

#include "aggregator/formats/import/capture.h"

namespace rankmem::import {

// A reader gives up by throwing this, or the JSON parser's error. Neither gets past import.cc.
class Malformed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Bounds what a small file can make of itself by referring to its own parts.
inline constexpr size_t kMaxEvents = 100'000'000;
// Deeper stacks lose their outer frames.
inline constexpr size_t kMaxFrames = 512;

Capture ReadSnapshot(const std::string& pickle, const Progress& progress);

// These take text that has passed PrepareJson.
Capture ReadRawTimeline(const std::string& json, const Progress& progress);
Capture ReadTimeline(const std::string& json, const Progress& progress);
Capture ReadChromeTrace(const std::string& json, const Progress& progress);

// Gives the blocks the categories that their stacks and lifetimes suggest.
void InferCategories(Capture& capture);

}  // namespace rankmem::import
