#pragma once

// The fields of ImageSettings as one table, which the file, a node's attributes and a run's records all
// follow.

#include <span>
#include <string_view>

#include "cuelight/runtime/images/settings.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

constexpr int32_t kMaxImageSide = 65535;  // JPEG's own limit. Offsets within a row then fit 32 bits.

// In the order of PixelFormat.
constexpr std::array<std::string_view, 4> kPixelFormatNames = {"RGB888_U8", "XRGB8888_U8", "YUV400_U8",
                                                               "YUV420SP_U8"};

struct ImageKey {
  enum class Kind : uint8_t { kFormat, kSwitch, kInteger, kReal };

  std::string_view name;
  Kind kind;
  size_t offset;
  bool ImageSettings::*needs = nullptr;  // The switch without which it is ignored.
  int32_t min = 0;                       // Of an integer.
  int32_t max = kMaxImageSide;

  double get(const ImageSettings& settings) const;
  // Refuses only what the field cannot hold.
  Status set(ImageSettings& settings, double value) const;
};

std::span<const ImageKey> image_keys();

// Checks the range of each key that is not ignored.
Status check_key_ranges(const ImageSettings& settings);

// float64[images, keys]
Result<Tensor> write_records(std::span<const ImageSettings> images);
Result<ImageSettings> read_record(const double* record);

}  // namespace cuelight
