#pragma once

// What stb does not tell of a PNG or JPEG file.

#include <string_view>

namespace cuelight::cli {

constexpr std::string_view kPngMagic = "\x89PNG";
constexpr std::string_view kJpegMagic = "\xFF\xD8\xFF";

// Newer versions of stb make up the rest of such a JPEG.
bool is_cut_short(std::string_view file);
// From 1, which is upright, to 8, by the first EXIF block that has one.
int exif_orientation(std::string_view file);

}  // namespace cuelight::cli
