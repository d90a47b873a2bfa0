#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

// The parts that PNG and JPEG files are made of. Each list ends with the image, or where the file is cut
// short.

namespace cuelight::cli {

constexpr std::string_view kPngMagic = "\x89PNG";
constexpr std::string_view kJpegMagic = "\xFF\xD8\xFF";

struct JpegSegment {
  static constexpr uint8_t kEndOfImage = 0xD9;
  static constexpr uint8_t kApp1 = 0xE1;

  uint8_t marker = 0;
  std::string_view data;
};
// Without the coded pixels between them, and without the segments of thumbnails and of appended images.
std::vector<JpegSegment> jpeg_segments(std::string_view file);

struct PngChunk {
  std::string_view type;
  std::string_view data;
};
std::vector<PngChunk> png_chunks(std::string_view file);

}  // namespace cuelight::cli
