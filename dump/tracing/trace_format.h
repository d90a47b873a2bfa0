#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

// The fixed parts of a trace file, as messages/trace.capnp lays them down.

namespace cuelight {

uint64_t trace_checksum(std::span<const std::byte> bytes, uint64_t seed = 0);

struct TraceHeader {
  static constexpr std::array<char, 8> kMagic = {'C', 'U', 'E', 'L', 'T', 'R', 'C', 'E'};
  static constexpr uint64_t kVersion = 1;

  std::array<char, 8> magic = kMagic;
  uint64_t version = kVersion;
  uint64_t file_bytes = 0;
  std::array<uint64_t, 4> reserved{};
  uint64_t checksum = 0;

  uint64_t expected_checksum() const;
};
static_assert(sizeof(TraceHeader) == 64);

struct RecordHead {
  enum class Type : uint64_t { kModel = 1, kSchedule, kRun };

  Type type{};
  uint64_t message_bytes = 0;
  uint64_t blob_bytes = 0;
  uint64_t message_checksum = 0;
  std::array<uint64_t, 3> reserved{};
  uint64_t checksum = 0;

  uint64_t expected_checksum(uint64_t offset_in_file) const;
};
static_assert(sizeof(RecordHead) == 64);

}  // namespace cuelight
