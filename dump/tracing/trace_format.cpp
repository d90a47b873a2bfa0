#include "cuelight/dump/tracing/trace_format.h"

#include <xxhash.h>

namespace cuelight {

uint64_t trace_checksum(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t TraceHeader::expected_checksum() const {
  return trace_checksum(std::as_bytes(std::span(this, 1)).first(offsetof(TraceHeader, checksum)));
}

uint64_t RecordHead::expected_checksum(uint64_t offset_in_file) const {
  return trace_checksum(std::as_bytes(std::span(this, 1)).first(offsetof(RecordHead, checksum)),
                        offset_in_file);
}

}  // namespace cuelight
