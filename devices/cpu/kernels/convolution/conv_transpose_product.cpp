#include <cstring>
#include <utility>

#include "cuelight/devices/cpu/kernels/convolution/conv_transpose.h"
#include "cuelight/devices/cpu/kernels/matrix/gemm.h"

// Output pixels that are a whole number of strides apart, a phase, are reached by the same taps. So a block
// of one phase is a sum of products, one for each such tap, and no zeros between the input's pixels are
// multiplied.

namespace cuelight::cpu {
namespace {

class TransposedProduct {
 public:
  explicit TransposedProduct(const TransposedConvolution& conv) : conv_(conv) {
    int64_t rows = conv.images;
    for (const WindowAxis& axis : conv.window.axes) {
      phases_ *= std::min(axis.stride, axis.input);
      rows *= ceil_div(axis.input, axis.stride);
    }
    row_blocks_ = ceil_div(rows, kMostRows);
    block_rows_ = ceil_div(rows, row_blocks_);
    constexpr int64_t kMostWork = int64_t{1} << 24;  // Multiply-adds: under a millisecond.
    const int64_t column_work = block_rows_ * conv.channels * ceil_div(conv.window.taps(), phases_);
    const int64_t panel = panel_columns();
    const int64_t panels = ceil_div(conv.filters, panel);
    const int64_t most_panels = std::clamp<int64_t>(kMostWork / column_work / panel, 1, kMostColumns / panel);
    block_columns_ = ceil_div(panels, ceil_div(panels, most_panels)) * panel;
    column_blocks_ = ceil_div(conv.filters, block_columns_);
  }

  Status pack_constant(const Binding& binding) {
    const Tensor* weights = binding.constant(1);
    if (!weights) return {};
    const int64_t taps = conv_.window.taps();
    const auto fill = [&](std::byte* packed) {
      for (int64_t matrix = 0; matrix < conv_.groups * taps; ++matrix) {
        pack(weights->values<float>().data(), matrix / taps, matrix % taps, 0, conv_.filters,
             reinterpret_cast<float*>(packed) + matrix * matrix_floats());
      }
    };
    const std::string recipe = fmt::format("conv.transposed/{}/{}", conv_.groups, panel_columns());
    CUELIGHT_ASSIGN(packed_,
                    binding.pack(recipe, {1}, conv_.groups * taps * matrix_floats() * sizeof(float), fill));
    return {};
  }

  int64_t slices() const { return row_blocks_ * phases_ * conv_.groups * column_blocks_; }
  size_t scratch_bytes() const {
    return (block_rows_ * (block_columns_ + gathered_stride()) + unpacked_floats()) * sizeof(float);
  }

  void operator()(const Slice& slice) const {
    const int64_t column = slice.index % column_blocks_ * block_columns_;
    const int64_t columns = std::min(block_columns_, conv_.filters - column);
    const int64_t group = slice.index / column_blocks_ % conv_.groups;
    const int64_t block = slice.index / column_blocks_ / conv_.groups;
    const Phase phase = phase_of(block % phases_);
    std::array<Row, kMostRows> storage;
    const std::span<const Row> rows = rows_of(phase, block / phases_ * block_rows_, storage);
    if (rows.empty()) return;

    auto* unpacked = reinterpret_cast<float*>(slice.scratch);
    const Rows<float> sums{unpacked + unpacked_floats(), block_columns_};
    float* gathered = sums.data + block_rows_ * block_columns_;
    bool has_sums = false;
    for (int64_t tap = 0; tap < conv_.window.taps(); ++tap) {
      const std::optional<Place> shift = shift_of(phase, tap);
      if (!shift) continue;
      const Rows<const float> left =
          gather(slice.in<float>(0) + group * conv_.channels, rows, *shift, gathered);
      if (!left.data) continue;
      const float* panels = unpacked;
      if (packed_) {
        panels = reinterpret_cast<const float*>(packed_.get()) +
                 (group * conv_.window.taps() + tap) * matrix_floats() + packed_size(conv_.channels, column);
      } else {
        pack(slice.in<float>(1), group, tap, column, columns, unpacked);
      }
      // Whole vectors, for which the sums have room.
      multiply(left, panels, sums, std::ssize(rows), conv_.channels, packed_size(1, columns), {},
               std::exchange(has_sums, true));
    }
    if (!has_sums) std::fill_n(sums.data, block_rows_ * block_columns_, 0.0F);
    write(slice, phase, rows, sums, group * conv_.filters + column, columns);
  }

 private:
  // Together these keep the sums and what is gathered in the second-level cache.
  static constexpr int64_t kMostRows = 96;
  static constexpr int64_t kMostColumns = 384;

  using Place = std::array<int64_t, Window::kAxes>;
  // Along each axis, its first pixel and how many it has.
  struct Phase {
    Place first, count;
  };
  // A pixel of a phase, in strides from the first.
  struct Row {
    int64_t image;
    Place steps;
  };

  int64_t matrix_floats() const { return packed_size(conv_.channels, conv_.filters); }
  int64_t unpacked_floats() const { return packed_ ? 0 : packed_size(conv_.channels, block_columns_); }
  // An odd number of cache lines, so that rows do not compete for the same sets.
  int64_t gathered_stride() const { return (ceil_div(conv_.channels, 16) | 1) * 16; }

  void pack(const float* weights, int64_t group, int64_t tap, int64_t column, int64_t columns,
            float* to) const {
    const int64_t taps = conv_.window.taps();
    pack_panels(weights + (group * conv_.channels * conv_.filters + column) * taps + tap,
                conv_.filters * taps, taps, conv_.channels, columns, nullptr, to);
  }

  Phase phase_of(int64_t index) const {
    Phase phase{};
    for (size_t at = Window::kAxes; at-- > 0;) {
      const WindowAxis& axis = conv_.window.axes[at];
      phase.first[at] = index % std::min(axis.stride, axis.input);
      phase.count[at] = ceil_div(axis.input - phase.first[at], axis.stride);
      index /= std::min(axis.stride, axis.input);
    }
    return phase;
  }

  // Some phases have fewer pixels than others, so a block may be empty.
  std::span<const Row> rows_of(const Phase& phase, int64_t first, std::span<Row> storage) const {
    Row row{.image = first};
    for (size_t at = Window::kAxes; at-- > 0; row.image /= phase.count[at])
      row.steps[at] = row.image % phase.count[at];
    int64_t count = 0;
    while (count < block_rows_ && row.image < conv_.images) {
      storage[count++] = row;
      size_t at = Window::kAxes;
      for (; at > 0 && ++row.steps[at - 1] == phase.count[at - 1]; --at) row.steps[at - 1] = 0;
      if (at == 0) ++row.image;
    }
    return storage.first(count);
  }

  // The input position that a tap carries to the phase's first pixel. Empty for a tap of another phase.
  std::optional<Place> shift_of(const Phase& phase, int64_t tap) const {
    Place shift = conv_.window.place_of(tap, &WindowAxis::kernel);
    for (size_t at = 0; at < Window::kAxes; ++at) {
      const WindowAxis& axis = conv_.window.axes[at];
      const int64_t start = phase.first[at] + axis.pad_begin - shift[at] * axis.dilation;
      if (start % axis.stride != 0) return std::nullopt;
      shift[at] = start / axis.stride;
    }
    return shift;
  }

  // The rows' input pixels, in place where they follow each other. Null if all lie outside the input.
  Rows<const float> gather(const float* x, std::span<const Row> rows, const Place& shift, float* to) const {
    const int64_t pitch = conv_.groups * conv_.channels;
    std::array<int64_t, kMostRows> sources{};
    bool follow = true;
    bool has_any = false;
    for (size_t index = 0; index < rows.size(); ++index) {
      int64_t source = rows[index].image;
      for (size_t at = 0; at < Window::kAxes && source >= 0; ++at) {
        const int64_t position = rows[index].steps[at] + shift[at];
        const int64_t size = conv_.window.axes[at].output;
        source = position >= 0 && position < size ? source * size + position : -1;
      }
      sources[index] = source;
      follow = follow && source >= 0 && (index == 0 || source == sources[index - 1] + 1);
      has_any = has_any || source >= 0;
    }
    if (!has_any) return {};
    if (follow) return {x + sources[0] * pitch, pitch};
    for (size_t index = 0; index < rows.size(); ++index) {
      float* row = to + index * gathered_stride();
      if (sources[index] < 0) {
        std::fill_n(row, conv_.channels, 0.0F);
      } else {
        std::memcpy(row, x + sources[index] * pitch, conv_.channels * sizeof(float));
      }
    }
    return {to, gathered_stride()};
  }

  void write(const Slice& slice, const Phase& phase, std::span<const Row> rows, Rows<float> sums,
             int64_t filter, int64_t columns) const {
    const float* bias = conv_.has_bias ? slice.in<float>(2) + filter : nullptr;
    for (const Row& row : rows) {
      int64_t pixel = row.image;
      for (size_t at = 0; at < Window::kAxes; ++at) {
        pixel = pixel * conv_.window.axes[at].input + phase.first[at] +
                row.steps[at] * conv_.window.axes[at].stride;
      }
      float* __restrict y = slice.out<float>(0) + pixel * conv_.groups * conv_.filters + filter;
      for (int64_t n = 0; n < columns; ++n) y[n] = bias ? sums.data[n] + bias[n] : sums.data[n];
      sums = sums.from(1, 0);
    }
  }

  TransposedConvolution conv_;
  int64_t phases_ = 1;
  int64_t block_rows_, row_blocks_, block_columns_, column_blocks_;
  PackedWeights packed_;  // Null unless the weights are constant.
};

}  // namespace

Result<Kernel> make_transposed_product(const Binding& binding, const TransposedConvolution& conv) {
  TransposedProduct product(conv);
  CUELIGHT_TRY(product.pack_constant(binding));
  return Kernel{.slices = product.slices(), .scratch_bytes = product.scratch_bytes(), .run = product};
}

}  // namespace cuelight::cpu
