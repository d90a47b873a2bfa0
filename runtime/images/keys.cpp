#include "cuelight/runtime/images/keys.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace cuelight {
namespace {

using enum ImageKey::Kind;

// 16 bits, as in CANN, so that a row's sum fits 32.
constexpr ImageKey matrix_key(std::string_view name, size_t index) {
  const size_t offset = offsetof(ImageSettings, matrix) + index * sizeof(int32_t);
  return {name, kInteger, offset, &ImageSettings::csc_switch, INT16_MIN, INT16_MAX};
}

constexpr ImageKey bias_key(std::string_view name, size_t offset, size_t index) {
  return {name, kInteger, offset + index * sizeof(int32_t), &ImageSettings::csc_switch, 0, UINT8_MAX};
}

constexpr ImageKey channel_key(std::string_view name, size_t offset, size_t index) {
  return {name, kReal, offset + index * sizeof(float)};
}

// Recorded runs hold records in this order.
constexpr auto kImageKeys = std::to_array<ImageKey>({
    {"input_format", kFormat, offsetof(ImageSettings, input_format)},
    {"src_image_size_w", kInteger, offsetof(ImageSettings, src_image_size_w)},
    {"src_image_size_h", kInteger, offsetof(ImageSettings, src_image_size_h)},
    {"rbuv_swap_switch", kSwitch, offsetof(ImageSettings, rbuv_swap_switch)},
    {"ax_swap_switch", kSwitch, offsetof(ImageSettings, ax_swap_switch)},
    {"crop", kSwitch, offsetof(ImageSettings, crop)},
    {"load_start_pos_w", kInteger, offsetof(ImageSettings, load_start_pos_w), &ImageSettings::crop},
    {"load_start_pos_h", kInteger, offsetof(ImageSettings, load_start_pos_h), &ImageSettings::crop},
    {"crop_size_w", kInteger, offsetof(ImageSettings, crop_size_w), &ImageSettings::crop},
    {"crop_size_h", kInteger, offsetof(ImageSettings, crop_size_h), &ImageSettings::crop},
    {"resize", kSwitch, offsetof(ImageSettings, resize)},
    {"resize_output_w", kInteger, offsetof(ImageSettings, resize_output_w), &ImageSettings::resize},
    {"resize_output_h", kInteger, offsetof(ImageSettings, resize_output_h), &ImageSettings::resize},
    {"csc_switch", kSwitch, offsetof(ImageSettings, csc_switch)},
    matrix_key("matrix_r0c0", 0),
    matrix_key("matrix_r0c1", 1),
    matrix_key("matrix_r0c2", 2),
    matrix_key("matrix_r1c0", 3),
    matrix_key("matrix_r1c1", 4),
    matrix_key("matrix_r1c2", 5),
    matrix_key("matrix_r2c0", 6),
    matrix_key("matrix_r2c1", 7),
    matrix_key("matrix_r2c2", 8),
    bias_key("input_bias_0", offsetof(ImageSettings, input_bias), 0),
    bias_key("input_bias_1", offsetof(ImageSettings, input_bias), 1),
    bias_key("input_bias_2", offsetof(ImageSettings, input_bias), 2),
    bias_key("output_bias_0", offsetof(ImageSettings, output_bias), 0),
    bias_key("output_bias_1", offsetof(ImageSettings, output_bias), 1),
    bias_key("output_bias_2", offsetof(ImageSettings, output_bias), 2),
    channel_key("mean_chn_0", offsetof(ImageSettings, mean_chn), 0),
    channel_key("mean_chn_1", offsetof(ImageSettings, mean_chn), 1),
    channel_key("mean_chn_2", offsetof(ImageSettings, mean_chn), 2),
    channel_key("min_chn_0", offsetof(ImageSettings, min_chn), 0),
    channel_key("min_chn_1", offsetof(ImageSettings, min_chn), 1),
    channel_key("min_chn_2", offsetof(ImageSettings, min_chn), 2),
    channel_key("var_reci_chn_0", offsetof(ImageSettings, var_reci_chn), 0),
    channel_key("var_reci_chn_1", offsetof(ImageSettings, var_reci_chn), 1),
    channel_key("var_reci_chn_2", offsetof(ImageSettings, var_reci_chn), 2),
    {"padding", kSwitch, offsetof(ImageSettings, padding)},
    {"left_padding_size", kInteger, offsetof(ImageSettings, left_padding_size), &ImageSettings::padding},
    {"right_padding_size", kInteger, offsetof(ImageSettings, right_padding_size), &ImageSettings::padding},
    {"top_padding_size", kInteger, offsetof(ImageSettings, top_padding_size), &ImageSettings::padding},
    {"bottom_padding_size", kInteger, offsetof(ImageSettings, bottom_padding_size), &ImageSettings::padding},
    {"padding_value", kReal, offsetof(ImageSettings, padding_value), &ImageSettings::padding},
});

template <class Field>
Field field_at(const ImageSettings& settings, size_t offset) {
  Field value;
  std::memcpy(&value, reinterpret_cast<const std::byte*>(&settings) + offset, sizeof value);
  return value;
}

template <class Field>
Status set_whole_field(const ImageKey& key, ImageSettings& settings, double value, double min, double max) {
  if (!(min <= value && value <= max) || value != std::floor(value))
    return invalid("{} is {}, but must be a whole number from {} to {}", key.name, value, min, max);
  const auto field = static_cast<Field>(value);
  std::memcpy(reinterpret_cast<std::byte*>(&settings) + key.offset, &field, sizeof field);
  return {};
}

}  // namespace

double ImageKey::get(const ImageSettings& settings) const {
  if (kind == kReal) return field_at<float>(settings, offset);
  return kind == kInteger ? field_at<int32_t>(settings, offset) : field_at<uint8_t>(settings, offset);
}

Status ImageKey::set(ImageSettings& settings, double value) const {
  if (kind == kInteger) return set_whole_field<int32_t>(*this, settings, value, INT32_MIN, INT32_MAX);
  if (kind != kReal)
    return set_whole_field<uint8_t>(*this, settings, value, 0,
                                    kind == kSwitch ? 1 : kPixelFormatNames.size() - 1);
  if (!(std::abs(value) <= std::numeric_limits<float>::max()))
    return invalid("{} is {}, but must be a finite float32", name, value);
  const auto field = static_cast<float>(value);
  std::memcpy(reinterpret_cast<std::byte*>(&settings) + offset, &field, sizeof field);
  return {};
}

std::span<const ImageKey> image_keys() { return kImageKeys; }

Status check_key_ranges(const ImageSettings& settings) {
  for (const ImageKey& key : kImageKeys) {
    if (key.kind != kInteger || (key.needs && !(settings.*key.needs))) continue;
    if (const double value = key.get(settings); value < key.min || value > key.max)
      return invalid("{} is {}, but must be from {} to {}", key.name, value, key.min, key.max);
  }
  return {};
}

Result<Tensor> write_records(std::span<const ImageSettings> images) {
  CUELIGHT_ASSIGN(Tensor records,
                  Tensor::allocate({DType::kFloat64, {std::ssize(images), std::ssize(kImageKeys)}}));
  double* next = records.mutable_values<double>().data();
  for (const ImageSettings& settings : images) {
    for (const ImageKey& key : kImageKeys) *next++ = key.get(settings);
  }
  return records;
}

Result<ImageSettings> read_record(const double* record) {
  ImageSettings settings;
  for (const ImageKey& key : kImageKeys) CUELIGHT_TRY(key.set(settings, *record++));
  return settings;
}

}  // namespace cuelight
