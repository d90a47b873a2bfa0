#pragma once

// The sizes that an image goes through, and whether they end in the model's.

#include "cuelight/runtime/images/keys.h"

namespace cuelight {

// What the model takes.
struct ImageTarget {
  int64_t channels = 3;
  Dim height;
  Dim width;
};

// A step that is off leaves the size as it is.
struct ImageAxis {
  int64_t source = 0;
  int64_t start = 0;
  int64_t cropped = 0;
  int64_t resized = 0;
  int64_t before = 0;  // The padding.
  int64_t after = 0;

  int64_t size() const { return before + resized + after; }
};

struct ImageGeometry {
  ImageAxis rows;
  ImageAxis columns;
};

// `settings` have the source's size. Once they pass, no step reads outside the source. Allocates only to
// fail.
Result<ImageGeometry> fit_image(const ImageSettings& settings, const ImageTarget& target);

// The last three axes of the pixels that static settings take.
Result<std::vector<Dim>> pixel_dims(const ImageSettings& settings, const ImageTarget& target);
// The settings with the source's size, which `pixels`, a batch, must agree with where they have one.
Result<ImageSettings> with_size_of(const Shape& pixels, ImageSettings settings);

}  // namespace cuelight
