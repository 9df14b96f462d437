// Each import format has one reader, in a file of its own, and import.cc chooses among them by the
// file's content. A reader keeps no state, and runs on the thread that calls it.
#pragma once

#include <stdexcept>
#include <string>

#include "aggregator/formats/import/parsed_file.h"

namespace rankmem::import {

// A reader reports a bad file by throwing this exception, or the JSON parser's. import.cc turns
// both into an absl::Status.
class Malformed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A small pickle can describe a huge number of events by referring to its own parts. This limit
// bounds that number.
inline constexpr size_t kMaxEvents = 100'000'000;
// Deeper stacks lose their outer frames.
inline constexpr size_t kMaxFrames = 512;

ParsedFile ReadSnapshot(const std::string& pickle, const Progress& progress);

// These three readers take text that has passed PrepareJson.
ParsedFile ReadRawTimeline(const std::string& json, const Progress& progress);
ParsedFile ReadTimeline(const std::string& json, const Progress& progress);
ParsedFile ReadChromeTrace(const std::string& json, const Progress& progress);

// Gives the blocks the categories that their stacks and lifetimes suggest.
void InferCategories(ParsedFile& parsed);

}  // namespace rankmem::import
