#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

namespace cuelight {

static_assert(std::endian::native == std::endian::little, "plans and ONNX weights are used as they lie");

struct PlanHeader {
  static constexpr std::array<char, 8> kMagic = {'C', 'U', 'E', 'L', 'P', 'L', 'A', 'N'};
  static constexpr uint64_t kVersion = 2;

  std::array<char, 8> magic = kMagic;
  uint64_t version = kVersion;
  uint64_t file_bytes = 0;
  uint64_t message_bytes = 0;
  std::array<uint64_t, 3> reserved{};
  uint64_t checksum = 0;

  // Of this header's other fields and the rest of the file.
  uint64_t checksum_with(std::span<const std::span<const std::byte>> rest) const;
};
static_assert(sizeof(PlanHeader) == 64);

}  // namespace cuelight
