#pragma once

#include <cstdint>
#include <string_view>

namespace cuelight {

struct GroupQueryInput {
  static constexpr std::string_view kName = "com.microsoft.GroupQueryAttention";

  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastKeys,
    kTotalLength,
    kCosines,
    kSines,
    kPositionIds,
    kScoreBias,
    kSinks,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm,
    kQueryCounts,
    // In no model. With it the node adds its rows to the pasts in place: see CacheSpans::kLengths.
    kLengths
  };
};

}  // namespace cuelight
