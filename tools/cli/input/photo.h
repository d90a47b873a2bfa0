#pragma once

#include "cuelight/actors/images.h"

namespace cuelight::cli {

// A PNG or JPEG file, turned upright. Errors name it.
class Photo {
 public:
  // By its first bytes.
  static bool is_one(const std::filesystem::path& path);
  // Decodes only the header.
  static Result<Photo> open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  // NV12 has no room for an odd last row or column.
  int32_t width(PixelFormat format) const { return format == PixelFormat::kYuv420sp ? width_ & ~1 : width_; }
  int32_t height(PixelFormat format) const {
    return format == PixelFormat::kYuv420sp ? height_ & ~1 : height_;
  }

  // Writes image_bytes() of the settings' format: R before B, U before V, and X where they expect it.
  Status decode(const ImageSettings& settings, uint8_t* pixels) const;

 private:
  std::filesystem::path path_;
  std::vector<uint8_t> file_;
  int orientation_ = 1;  // As EXIF numbers it.
  int32_t width_ = 0;
  int32_t height_ = 0;
};

}  // namespace cuelight::cli
