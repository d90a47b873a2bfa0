#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "cuelight/runtime/graph/port.h"

namespace cuelight {

// A size of w x h takes the bytes, and as a static input the shape, that are given here.
enum class PixelFormat : uint8_t {
  kRgb888,    // RGB888_U8: [h, w, 3]
  kXrgb8888,  // XRGB8888_U8: [h, w, 4]
  kYuv400,    // YUV400_U8, grey: [h, w, 1]
  kYuv420sp,  // YUV420SP_U8, NV12: [h * 3 / 2, w, 1]. After the h rows of Y, each row has w / 2 pairs of U,
              // V.
};

constexpr int64_t image_bytes(PixelFormat format, int64_t width, int64_t height) {
  if (format == PixelFormat::kYuv420sp) return width * height * 3 / 2;
  return width * height * (format == PixelFormat::kRgb888 ? 3 : format == PixelFormat::kXrgb8888 ? 4 : 1);
}

// How an image becomes a model's tensor. The names are the keys of aipp.cfg, in the order of the steps. What
// follows a switch is ignored while that is off.
struct ImageSettings {
  PixelFormat input_format = PixelFormat::kRgb888;
  int32_t src_image_size_w = 0;  // In a static configuration, 0 leaves the size to the pixels' shape.
  int32_t src_image_size_h = 0;

  bool rbuv_swap_switch = false;
  bool ax_swap_switch = false;

  bool crop = false;
  int32_t load_start_pos_w = 0;
  int32_t load_start_pos_h = 0;
  int32_t crop_size_w = 0;  // 0 is the model's size, less the padding.
  int32_t crop_size_h = 0;

  bool resize = false;
  int32_t resize_output_w = 0;  // Likewise.
  int32_t resize_output_h = 0;

  bool csc_switch = false;
  std::array<int32_t, 9> matrix = {};  // Row by row, in 256ths.
  std::array<int32_t, 3> input_bias = {16, 128, 128};
  std::array<int32_t, 3> output_bias = {16, 128, 128};

  std::array<float, 3> mean_chn = {};
  std::array<float, 3> min_chn = {};
  std::array<float, 3> var_reci_chn = {1, 1, 1};

  bool padding = false;
  int32_t left_padding_size = 0;
  int32_t right_padding_size = 0;
  int32_t top_padding_size = 0;
  int32_t bottom_padding_size = 0;
  float padding_value = 0;

  bool operator==(const ImageSettings&) const = default;
};

// An input that takes pixels.
struct ImageInput {
  std::string name;
  Port original;               // As the model had it,
  bool channels_last = false;  // which is NHWC or else NCHW.
  ImageSettings
      settings;  // The file's. The runs of a dynamic one bring their own, which may start from these.
  // A dynamic one takes uint8[batch, bytes], with an image at the start of each row, and this input with it.
  std::string settings_input;
  int64_t max_src_image_size = 0;  // The most bytes in such a row.

  bool is_dynamic() const { return !settings_input.empty(); }
};

}  // namespace cuelight
