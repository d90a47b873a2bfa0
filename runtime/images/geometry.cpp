#include "cuelight/runtime/images/geometry.h"

namespace cuelight {
namespace {

// The keys of one axis.
struct AxisKeys {
  char letter;
  std::string_view word, before_word, after_word;
  int64_t source, start, crop_size, resize_output, before, after;
  const Dim& model;
};

AxisKeys row_keys(const ImageSettings& given, const ImageTarget& target) {
  const int64_t on = given.padding;
  return {'h',
          "height",
          "top",
          "bottom",
          given.src_image_size_h,
          given.load_start_pos_h,
          given.crop_size_h,
          given.resize_output_h,
          on * given.top_padding_size,
          on * given.bottom_padding_size,
          target.height};
}

AxisKeys column_keys(const ImageSettings& given, const ImageTarget& target) {
  const int64_t on = given.padding;
  return {'w',
          "width",
          "left",
          "right",
          given.src_image_size_w,
          given.load_start_pos_w,
          given.crop_size_w,
          given.resize_output_w,
          on * given.left_padding_size,
          on * given.right_padding_size,
          target.width};
}

bool is_nv12(const ImageSettings& settings) { return settings.input_format == PixelFormat::kYuv420sp; }

int64_t bytes_of_last_axis(const ImageSettings& settings) {
  return is_nv12(settings) ? 1 : image_bytes(settings.input_format, 1, 1);
}

// `given`, or for 0 the model's size less the padding.
Result<int64_t> size_or_models(int64_t given, std::string_view key, const AxisKeys& keys) {
  if (given > 0) return given;
  if (!keys.model.is_fixed())
    return invalid("the model's {} is open, so set {}_{}", keys.word, key, keys.letter);
  const int64_t inner = keys.model.min - keys.before - keys.after;
  if (inner < 1 || inner > kMaxImageSide) {
    return invalid(
        "the model's {} {} - {}_padding_size {} - {}_padding_size {} = {}, but an image's must be from 1 to "
        "{}",
        keys.word, keys.model.min, keys.before_word, keys.before, keys.after_word, keys.after, inner,
        kMaxImageSide);
  }
  return inner;
}

Result<int64_t> cropped_size(const ImageSettings& settings, const AxisKeys& keys) {
  if (keys.crop_size == 0 && settings.resize)
    return invalid("with both crop and resize, set crop_size_{}", keys.letter);
  return size_or_models(keys.crop_size, "crop_size", keys);
}

Failure size_misfit(const ImageSettings& settings, const AxisKeys& keys, const ImageAxis& axis) {
  const std::string_view last = settings.resize ? "resize_output"
                                : settings.crop ? "crop_size"
                                                : "src_image_size";
  std::string sum = fmt::format("{}_{} {}", last, keys.letter, axis.resized);
  if (settings.padding) {
    sum += fmt::format(" + {}_padding_size {} + {}_padding_size {} = {}", keys.before_word, axis.before,
                       keys.after_word, axis.after, axis.size());
  }
  const Dim& model = keys.model;
  const std::string wanted =
      model.is_fixed() ? std::to_string(model.min) : fmt::format("{}~{}", model.min, model.max);
  return invalid("the {} comes to {}, but the model takes {}; change that{}", keys.word, sum, wanted,
                 settings.resize ? "" : ", or set resize: true");
}

Result<ImageAxis> fit_axis(const ImageSettings& settings, const AxisKeys& keys) {
  const auto expect_even = [&](std::string_view key, int64_t value) -> Status {
    if (!is_nv12(settings) || value % 2 == 0) return {};
    return invalid("{}_{} is {}, but must be even for YUV420SP_U8, whose chroma covers 2x2 pixels", key,
                   keys.letter, value);
  };
  if (keys.source == 0)
    return invalid("src_image_size_{} is 0; set it to the image's {}", keys.letter, keys.word);
  CUELIGHT_TRY(expect_even("src_image_size", keys.source));
  ImageAxis axis{.source = keys.source, .cropped = keys.source, .before = keys.before, .after = keys.after};
  if (settings.crop) {
    axis.start = keys.start;
    CUELIGHT_TRY(expect_even("load_start_pos", axis.start));
    CUELIGHT_ASSIGN(axis.cropped, cropped_size(settings, keys));
    if (axis.start + axis.cropped > axis.source) {
      return invalid("load_start_pos_{0} {1} + crop_size_{0} {2} = {3}, which is past src_image_size_{0} {4}",
                     keys.letter, axis.start, axis.cropped, axis.start + axis.cropped, axis.source);
    }
  }
  axis.resized = axis.cropped;
  if (settings.resize) {
    CUELIGHT_ASSIGN(axis.resized, size_or_models(keys.resize_output, "resize_output", keys));
  }
  if (axis.size() < keys.model.min || axis.size() > keys.model.max) return size_misfit(settings, keys, axis);
  return axis;
}

Status check_colours(const ImageSettings& settings, int64_t channels) {
  if (settings.csc_switch) {
    if (settings.matrix == decltype(settings.matrix){})
      return invalid("csc_switch is on, but the matrix is all 0");
    return {};
  }
  const bool is_grey = settings.input_format == PixelFormat::kYuv400;
  if (channels == 3 && is_grey) {
    return invalid(
        "YUV400_U8 has 1 channel, but the model takes 3; use another input_format, or csc_switch with a "
        "matrix");
  }
  if (channels == 1 && !is_grey && !is_nv12(settings)) {
    return invalid(
        "{} has 3 colours, but the model takes 1 channel; use YUV400_U8, or csc_switch with a matrix",
        kPixelFormatNames[static_cast<size_t>(settings.input_format)]);
  }
  return {};
}

// The sizes that the source may have.
Result<Dim> source_sizes(const ImageSettings& settings, const AxisKeys& keys) {
  if (keys.source > 0) return Dim{keys.source, keys.source};
  Dim sizes{1, kMaxImageSide};
  if (settings.crop) {
    CUELIGHT_ASSIGN(const int64_t cropped, cropped_size(settings, keys));
    sizes.min = std::min(keys.start + cropped, sizes.max);
  } else if (!settings.resize && keys.model.is_fixed()) {
    CUELIGHT_ASSIGN(sizes.min, size_or_models(0, "src_image_size", keys));
    sizes.max = sizes.min;
  } else if (!settings.resize) {
    sizes.min = std::clamp(keys.model.min - keys.before - keys.after, sizes.min, sizes.max);
    sizes.max = std::clamp(keys.model.max - keys.before - keys.after, sizes.min, sizes.max);
  }
  if (is_nv12(settings) && !sizes.is_fixed())
    return Dim{sizes.min + sizes.min % 2, sizes.max - sizes.max % 2};
  return sizes;
}

}  // namespace

Result<ImageGeometry> fit_image(const ImageSettings& settings, const ImageTarget& target) {
  CUELIGHT_TRY(check_key_ranges(settings));
  CUELIGHT_TRY(check_colours(settings, target.channels));
  CUELIGHT_ASSIGN(const ImageAxis columns, fit_axis(settings, column_keys(settings, target)));
  CUELIGHT_ASSIGN(const ImageAxis rows, fit_axis(settings, row_keys(settings, target)));
  return ImageGeometry{rows, columns};
}

Result<std::vector<Dim>> pixel_dims(const ImageSettings& settings, const ImageTarget& target) {
  CUELIGHT_TRY(check_key_ranges(settings));
  CUELIGHT_ASSIGN(const Dim columns, source_sizes(settings, column_keys(settings, target)));
  CUELIGHT_ASSIGN(Dim rows, source_sizes(settings, row_keys(settings, target)));
  // If the smallest source fits, all do.
  ImageSettings smallest = settings;
  smallest.src_image_size_w = static_cast<int32_t>(columns.min);
  smallest.src_image_size_h = static_cast<int32_t>(rows.min);
  CUELIGHT_TRY(fit_image(smallest, target));
  if (is_nv12(settings)) rows = {rows.min / 2 * 3, rows.max / 2 * 3};
  const int64_t bytes = bytes_of_last_axis(settings);
  return std::vector<Dim>{rows, columns, {bytes, bytes}};
}

Result<ImageSettings> with_size_of(const Shape& pixels, ImageSettings settings) {
  if (pixels.size() != 4 || pixels[3] != bytes_of_last_axis(settings) ||
      (is_nv12(settings) && pixels[1] % 3 != 0)) {
    return invalid("the pixels have shape {}, but {} takes [batch,height{},width,{}]", to_string(pixels),
                   kPixelFormatNames[static_cast<size_t>(settings.input_format)],
                   is_nv12(settings) ? "*3/2" : "", bytes_of_last_axis(settings));
  }
  const auto take = [](int32_t& key, char letter, int64_t size) -> Status {
    if (key != 0 && key != size)
      return invalid("src_image_size_{} is {}, but the pixels have {}", letter, key, size);
    if (size > kMaxImageSide)
      return invalid("the image has a side of {}, and the most is {}", size, kMaxImageSide);
    key = static_cast<int32_t>(size);
    return {};
  };
  CUELIGHT_TRY(take(settings.src_image_size_w, 'w', pixels[2]));
  CUELIGHT_TRY(take(settings.src_image_size_h, 'h', is_nv12(settings) ? pixels[1] / 3 * 2 : pixels[1]));
  return settings;
}

}  // namespace cuelight
