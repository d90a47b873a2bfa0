#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

// What no option changes. docs/serving.md lists these.

namespace cuelight::server {

constexpr size_t kMostHeaderBytes = 16 << 10;
// A tensor has 32 axes at most, and lies four levels deep.
constexpr int kMostJsonDepth = 40;
// Of a request's JSON outside its tensors' data, which takes many times its text. A thousand inputs fit.
constexpr size_t kMostJsonValues = 65536;
constexpr size_t kMostTensorsInARequest = 4096;
constexpr size_t kMostGrpcFields = size_t{1} << 18;  // Each string of typed contents is one.

constexpr std::chrono::seconds kIdleConnectionTime{75};  // Longer than the 60 s of most load balancers.
// A request or a response may take this long, and then longer by its size at the least speed.
constexpr std::chrono::seconds kTransferTime{10};
constexpr size_t kLeastBytesPerSecond = 64 << 10;
constexpr std::chrono::seconds time_to_transfer(size_t bytes) {
  return kTransferTime + std::chrono::seconds(bytes / kLeastBytesPerSecond);
}

// Larger joined runs gain nothing, and keep their first request waiting.
constexpr int64_t kMostJoinedRows = 64;
constexpr size_t kMostJoinedBytes = size_t{16} << 20;

constexpr std::chrono::seconds kSequenceIdleTime{60};

}  // namespace cuelight::server
