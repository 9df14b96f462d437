// This library may use only analysis, and calls the history. A test shows that it fails to link.

#include "aggregator/history/codec.h"

std::string CallTheHistory() { return rankmem::history::EncodeParts({}); }
