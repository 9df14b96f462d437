#include "client/relay/sampler.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <thread>

namespace rankmem::relay {
namespace {

TEST(SamplerTest, TheProbesReadingsStayWhileSurveysComeAndGo) {
  Sampler sampler(getpid());
  for (uint64_t value = 1;; ++value, std::this_thread::yield()) {
    sampler.NoteReserved(3, value);
    sampler.Note({.gauge = ring::Gauge::kPinnedBytes, .value = value});
    sampler.Note({.device = 3, .gauge = ring::Gauge::kActiveBytes, .value = value});
    const v1::Readings readings = sampler.Read();
    ASSERT_EQ(readings.host().pinned_bytes(), value);
    ASSERT_GT(readings.host().process_bytes(), 0);
    ASSERT_EQ(readings.gpus(0).index(), 2);
    ASSERT_EQ(readings.gpus(0).active_bytes(), value);
    if (readings.host().surveys() > 5) break;
  }
}

}  // namespace
}  // namespace rankmem::relay
