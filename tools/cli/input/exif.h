#pragma once

#include <string_view>

namespace cuelight::cli {

// From 1, which is upright, to 8, by the first EXIF block of a PNG or JPEG file that has one.
int exif_orientation(std::string_view file);

}  // namespace cuelight::cli
