#pragma once

#include "cuelight/runtime/ops/common/checks.h"
#include "devices/kernel_harness.h"

// Sliding windows by the letter of ONNX's definitions, sharing no code with the rules or the kernels.

namespace cuelight::test {

inline int64_t pick(std::mt19937& random, int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random() % (high - low + 1));
}
inline int64_t pick_from(std::mt19937& random, const Shape& choices) {
  return choices[random() % choices.size()];
}

inline Shape coordinates_of(int64_t index, const Shape& shape) {
  Shape coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) coordinates[axis] = index % shape[axis];
  return coordinates;
}

inline Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

// Every list has an entry for each spatial axis, and `pads` two.
struct Geometry {
  static constexpr int64_t kPadding = -1;
  static constexpr int64_t kPastPadding = -2;

  Shape input, kernel, strides, dilations, pads;
  bool ceil_mode = false;

  // Padded as far as the window needs, and by up to `most_padding` otherwise.
  static Geometry random(std::mt19937& random, int64_t most_padding) {
    const int64_t rank = pick_from(random, {1, 2, 2, 2, 3});
    Geometry geometry{.pads = Shape(2 * rank)};
    for (int64_t axis = 0; axis < rank; ++axis) {
      geometry.input.push_back(pick(random, 1, Shape{40, 12, 5}[rank - 1]));
      geometry.kernel.push_back(pick(random, 1, 3));
      geometry.strides.push_back(pick_from(random, {1, 1, 2, 3}));
      geometry.dilations.push_back(pick_from(random, {1, 1, 1, 2, 3}));
      const int64_t most =
          std::min(most_padding, most_padding > 2 ? most_padding : geometry.extent(axis) - 1);
      geometry.pads[axis] = pick(random, 0, most);
      geometry.pads[rank + axis] =
          std::max(pick(random, 0, most), geometry.extent(axis) - geometry.input[axis] - geometry.pads[axis]);
    }
    return geometry;
  }

  int64_t extent(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }

  Shape output() const {
    Shape sizes;
    for (size_t axis = 0; axis < input.size(); ++axis) {
      const int64_t last_start = input[axis] + pads[axis] + pads[input.size() + axis] - extent(axis);
      const double steps = static_cast<double>(last_start) / static_cast<double>(strides[axis]);
      auto size = static_cast<int64_t>(ceil_mode ? std::ceil(steps) : std::floor(steps)) + 1;
      while (ceil_mode && (size - 1) * strides[axis] >= input[axis] + pads[axis]) --size;
      sizes.push_back(size);
    }
    return sizes;
  }

  // For each output pixel, the input pixel under each tap.
  std::vector<Shape> windows() const {
    const Shape sizes = output();
    std::vector<Shape> result(element_count(sizes));
    for (size_t pixel = 0; pixel < result.size(); ++pixel) {
      for (int64_t tap = 0; tap < element_count(kernel); ++tap) {
        result[pixel].push_back(under(coordinates_of(pixel, sizes), coordinates_of(tap, kernel)));
      }
    }
    return result;
  }

  int64_t under(const Shape& position, const Shape& tap) const {
    int64_t pixel = 0;
    bool inside = true;
    for (size_t axis = 0; axis < input.size(); ++axis) {
      const int64_t at = position[axis] * strides[axis] + tap[axis] * dilations[axis] - pads[axis];
      if (at >= input[axis] + pads[input.size() + axis]) return kPastPadding;
      inside = inside && at >= 0 && at < input[axis];
      pixel = pixel * input[axis] + at;
    }
    return inside ? pixel : kPadding;
  }

  std::vector<Attribute> attributes() const {
    return {{"kernel_shape", kernel}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }

  std::string text() const {
    return "input " + to_string(input) + " kernel " + to_string(kernel) + " strides " + to_string(strides) +
           " dilations " + to_string(dilations) + " pads " + to_string(pads);
  }
};

// Random values, of which one is NaN for every other seed.
inline Tensor feature_map(const Shape& shape, unsigned seed) {
  Tensor tensor = random_floats(shape, seed);
  if (seed % 2 == 1 && tensor.size() > 0)
    tensor.mutable_values<float>()[std::mt19937(seed)() % tensor.size()] = NAN;
  return tensor;
}

}  // namespace cuelight::test
