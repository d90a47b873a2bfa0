#include "cuelight/runtime/ops/image/preprocess.h"

#include <cstring>

#include "cuelight/devices/cpu/kernels/elementwise/halves.h"
#include "cuelight/devices/cpu/kernels/families.h"

// Each output pixel fetches the source pixels that it needs, so the work does not grow with the source.

namespace cuelight::cpu {
namespace {

constexpr int kColours = 3;
constexpr int64_t kBandColumns = 256;  // A band's tables and one row of it fit the first-level cache.
constexpr int kBlendBits = 11;         // The most for which a byte under two weights fits 31 bits.
constexpr int32_t kWholeBlend = 1 << kBlendBits;

template <class T>
using Band = std::array<T, kBandColumns>;

// One colour of a source image.
struct ColourPlane {
  const uint8_t* first;
  int64_t row_bytes;
  int32_t pixel_bytes;
  int shift;  // 1 where a sample covers 2x2 pixels.

  const uint8_t* row(int64_t y) const { return first + (y >> shift) * row_bytes; }
  int32_t offset(int32_t x) const { return (x >> shift) * pixel_bytes; }
};

// The swaps only say where each colour is.
std::array<ColourPlane, kColours> colour_planes(const ImageSettings& settings, const uint8_t* image) {
  static constexpr uint8_t kNoChroma = 128;
  const int64_t width = settings.src_image_size_w;
  const int swap = settings.rbuv_swap_switch;
  if (settings.input_format == PixelFormat::kYuv400)
    return {{{image, width, 1, 0}, {&kNoChroma}, {&kNoChroma}}};
  if (settings.input_format == PixelFormat::kYuv420sp) {
    const uint8_t* chroma = image + width * settings.src_image_size_h;
    return {{{image, width, 1, 0}, {chroma + swap, width, 2, 1}, {chroma + 1 - swap, width, 2, 1}}};
  }
  const bool has_x = settings.input_format == PixelFormat::kXrgb8888;
  const int32_t bytes = kColours + has_x;
  const auto plane = [&](int at) {
    return ColourPlane{image + (has_x && settings.ax_swap_switch) + at, width * bytes, bytes, 0};
  };
  return {plane(swap ? 2 : 0), plane(1), plane(swap ? 0 : 2)};
}

// The two source positions that a resized one lies between.
struct Neighbours {
  int32_t low;
  int32_t high;
  int32_t blend;  // How far towards `high`.
};

Neighbours neighbours_of(int64_t index, const ImageAxis& axis) {
  const int64_t centre = ((2 * index + 1) * axis.cropped * kWholeBlend + axis.resized) / (2 * axis.resized);
  const int64_t at = std::clamp<int64_t>(centre - kWholeBlend / 2, 0, (axis.cropped - 1) * kWholeBlend);
  const auto low = static_cast<int32_t>(axis.start + at / kWholeBlend);
  const auto blend = static_cast<int32_t>(at % kWholeBlend);
  return {low, low + (blend > 0), blend};
}

// Some adjacent columns of an output image, for any row.
class ImageBand {
 public:
  ImageBand(const ImageSettings& settings, const ImageGeometry& geometry, const uint8_t* image, int channels,
            int64_t first, int64_t count)
      : settings_(settings),
        rows_(geometry.rows),
        planes_(colour_planes(settings, image)),
        channels_(channels),
        colours_(settings.csc_switch ? kColours : channels),
        resizes_(rows_.resized != rows_.cropped || geometry.columns.resized != geometry.columns.cropped),
        count_(count) {
    const ImageAxis& columns = geometry.columns;
    inner_first_ = std::clamp<int64_t>(columns.before - first, 0, count);
    inner_count_ = std::clamp<int64_t>(columns.before + columns.resized - first, 0, count) - inner_first_;
    for (int64_t x = 0; x < inner_count_; ++x) {
      const Neighbours source = neighbours_of(first + inner_first_ + x - columns.before, columns);
      blends_[x] = source.blend;
      for (int colour = 0; colour < colours_; ++colour) {
        lefts_[colour][x] = planes_[colour].offset(source.low);
        rights_[colour][x] = planes_[colour].offset(source.high);
      }
    }
  }

  const std::array<Band<float>, kColours>& row(int64_t y) {
    y -= rows_.before;
    const int64_t inner_count = y >= 0 && y < rows_.resized ? inner_count_ : 0;
    if (inner_count > 0) {
      const Neighbours source = neighbours_of(y, rows_);
      for (int colour = 0; colour < colours_; ++colour) fetch(colour, source);
      for (int channel = 0; channel < channels_; ++channel)
        normalise(channel, settings_.csc_switch ? converted(channel) : fetched_[channel]);
    }
    for (int channel = 0; channel < channels_; ++channel) {
      float* values = values_[channel].data();
      std::fill_n(values, inner_first_, settings_.padding_value);
      std::fill(values + inner_first_ + inner_count, values + count_, settings_.padding_value);
    }
    return values_;
  }

 private:
  // Crops and resizes.
  void fetch(int colour, Neighbours source) {
    const uint8_t* upper = planes_[colour].row(source.low);
    const Band<int32_t>& left = lefts_[colour];
    const int64_t count = inner_count_;
    if (!resizes_) {
      for (int64_t x = 0; x < count; ++x) fetched_[colour][x] = upper[left[x]];
      return;
    }
    const uint8_t* lower = planes_[colour].row(source.high);
    const Band<int32_t>& right = rights_[colour];
    const auto blend = [](int32_t a, int32_t b, int32_t weight) {
      return a * kWholeBlend + (b - a) * weight;
    };
    for (int64_t x = 0; x < count; ++x) {
      const int32_t sum = blend(blend(upper[left[x]], upper[right[x]], blends_[x]),
                                blend(lower[left[x]], lower[right[x]], blends_[x]), source.blend);
      fetched_[colour][x] = static_cast<int16_t>((sum + kWholeBlend * kWholeBlend / 2) >> (2 * kBlendBits));
    }
  }

  // Factors of 16 bits let the compiler use the vector multiplications that every processor has.
  const Band<int16_t>& converted(int channel) {
    const bool is_yuv =
        settings_.input_format == PixelFormat::kYuv400 || settings_.input_format == PixelFormat::kYuv420sp;
    std::array<int16_t, kColours> factors;
    int32_t offset = is_yuv ? 0 : settings_.output_bias[channel] * 256;
    for (int colour = 0; colour < kColours; ++colour) {
      factors[colour] = static_cast<int16_t>(settings_.matrix[channel * kColours + colour]);
      if (is_yuv) offset -= factors[colour] * settings_.input_bias[colour];
    }
    for (int64_t x = 0, count = inner_count_; x < count; ++x) {
      const int32_t sum =
          factors[0] * fetched_[0][x] + factors[1] * fetched_[1][x] + factors[2] * fetched_[2][x] + offset;
      converted_[x] = static_cast<int16_t>(std::min(std::max(sum >> 8, 0), 255));
    }
    return converted_;
  }

  void normalise(int channel, const Band<int16_t>& levels) {
    const float mean = settings_.mean_chn[channel];
    const float min = settings_.min_chn[channel];
    const float factor = settings_.var_reci_chn[channel];
    float* values = values_[channel].data() + inner_first_;
    for (int64_t x = 0, count = inner_count_; x < count; ++x)
      values[x] = (static_cast<float>(levels[x]) - mean - min) * factor;
  }

  const ImageSettings& settings_;
  const ImageAxis& rows_;
  std::array<ColourPlane, kColours> planes_;
  int channels_;
  int colours_;  // That the channels are made from.
  bool resizes_;
  int64_t count_;
  int64_t inner_first_;  // The columns that are not padding.
  int64_t inner_count_;
  Band<int32_t> blends_;
  std::array<Band<int32_t>, kColours> lefts_;
  std::array<Band<int32_t>, kColours> rights_;
  std::array<Band<int16_t>, kColours> fetched_;
  Band<int16_t> converted_;
  std::array<Band<float>, kColours> values_;
};

struct ImageWriter {
  ImageTarget target;  // With fixed sizes.
  bool interleaves;
  ConvertRun to_half;  // Null for float32.

  void store(const float* values, int64_t count, std::byte* output, int64_t at) const {
    if (to_half) return to_half(values, output + at * sizeof(uint16_t), count);
    std::memcpy(output + at * sizeof(float), values, count * sizeof(float));
  }

  // Rows [begin, end) of one image, whose source has `bytes` to be in.
  Status write(const ImageSettings& settings, const uint8_t* image, int64_t bytes, int64_t begin, int64_t end,
               std::byte* output) const {
    CUELIGHT_ASSIGN(const ImageGeometry geometry, fit_image(settings, target));
    const int64_t needed = image_bytes(settings.input_format, geometry.columns.source, geometry.rows.source);
    if (needed > bytes) {
      return invalid("{} of {}x{} takes {} bytes, but the pixels have {} for each image",
                     kPixelFormatNames[static_cast<size_t>(settings.input_format)], geometry.columns.source,
                     geometry.rows.source, needed, bytes);
    }
    const int64_t width = target.width.min;
    const auto channels = static_cast<int>(target.channels);
    for (int64_t first = 0; first < width; first += kBandColumns) {
      const int64_t count = std::min(kBandColumns, width - first);
      ImageBand band(settings, geometry, image, channels, first, count);
      for (int64_t y = begin; y < end; ++y) {
        const std::array<Band<float>, kColours>& values = band.row(y);
        if (!interleaves) {
          for (int channel = 0; channel < channels; ++channel)
            store(values[channel].data(), count, output, (channel * target.height.min + y) * width + first);
          continue;
        }
        std::array<float, kBandColumns * kColours> pixels;
        for (int64_t x = 0; x < count; ++x) {
          for (int channel = 0; channel < kColours; ++channel)
            pixels[x * kColours + channel] = values[channel][x];
        }
        store(pixels.data(), count * kColours, output, (y * width + first) * kColours);
      }
    }
    return {};
  }
};

Result<Kernel> make_preprocess(const Binding& binding) {
  CUELIGHT_ASSIGN(const ImageInput input, read_preprocess_attributes(binding.attributes()));
  const TensorType& output = binding.output(0);
  const int64_t batch = output.shape[0];
  const int64_t height = output.shape[input.channels_last ? 1 : 2];
  const int64_t width = output.shape[input.channels_last ? 2 : 3];
  const int64_t channels = target_of(input).channels;
  const ImageWriter writer{{channels, {height, height}, {width, width}},
                           input.channels_last && channels > 1,
                           half_converter(DType::kFloat32, output.dtype)};

  const bool is_dynamic = binding.has_input(1);
  const int64_t record_stride = is_dynamic && binding.input(1).shape[0] > 1 ? binding.input(1).shape[1] : 0;
  CUELIGHT_ASSIGN(const ImageSettings fixed,
                  is_dynamic ? input.settings : with_size_of(binding.input(0).shape, input.settings));
  const int64_t source_bytes = binding.input(0).size() / batch;
  const int64_t output_bytes = static_cast<int64_t>(output.byte_size()) / batch;
  constexpr int64_t kLeastRows = 8;  // Fewer do not repay a band's tables.
  const int64_t rows = std::max(kElementsPerSlice / (width * channels), kLeastRows);
  const int64_t slices_per_image = ceil_div(height, rows);

  const auto run = [=](const Slice& slice) {
    const int64_t image = slice.index / slices_per_image;
    const int64_t begin = slice.index % slices_per_image * rows;
    const Result<ImageSettings> settings =
        is_dynamic ? read_record(slice.in<double>(1) + image * record_stride) : fixed;
    const Status written = settings.and_then([&](const ImageSettings& these) {
      return writer.write(these, slice.in<uint8_t>(0) + image * source_bytes, source_bytes, begin,
                          std::min(begin + rows, height), slice.out<std::byte>(0) + image * output_bytes);
    });
    if (!written) slice.fail(fmt::format("the settings of image {}: {}", image, written.error().message));
  };
  return Kernel{.slices = batch * slices_per_image, .run = run};
}

}  // namespace

void add_preprocess_kernels(Kernels& kernels) { kernels[kPreprocessOp] = make_preprocess; }

}  // namespace cuelight::cpu
