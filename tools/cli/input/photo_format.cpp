#include "input/photo_format.h"

namespace cuelight::cli {
namespace {

size_t big_endian(std::string_view bytes) {
  size_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

// After 0xFF: a coded byte of that value, TEM, a restart marker, the start of the image, or more filling.
bool begins_no_segment(uint8_t marker) {
  return marker <= 1 || (marker >= 0xD0 && marker <= 0xD8) || marker == 0xFF;
}

}  // namespace

std::vector<JpegSegment> jpeg_segments(std::string_view file) {
  std::vector<JpegSegment> segments;
  for (size_t at = 0; (at = file.find('\xFF', at)) < file.size() - 1;) {
    const auto marker = static_cast<uint8_t>(file[++at]);
    if (begins_no_segment(marker)) continue;
    if (marker == JpegSegment::kEndOfImage) {
      segments.push_back({marker, {}});
      break;
    }
    const size_t length = big_endian(file.substr(++at, 2));  // It counts its own two bytes.
    if (length < 2 || length > file.size() - at) break;
    segments.push_back({marker, file.substr(at + 2, length - 2)});
    at += length;
  }
  return segments;
}

std::vector<PngChunk> png_chunks(std::string_view file) {
  constexpr size_t kSignatureBytes = 8;
  constexpr size_t kFramingBytes = 12;  // The length and the type before the data, and a checksum after it.
  std::vector<PngChunk> chunks;
  for (size_t at = kSignatureBytes; at + kFramingBytes <= file.size();) {
    const size_t length = big_endian(file.substr(at, 4));
    const std::string_view type = file.substr(at + 4, 4);
    if (type == "IEND" || length > file.size() - at - kFramingBytes) break;
    chunks.push_back({type, file.substr(at + 8, length)});
    at += kFramingBytes + length;
  }
  return chunks;
}

}  // namespace cuelight::cli
