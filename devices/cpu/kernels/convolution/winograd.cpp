#include <bit>

#include "cuelight/devices/cpu/kernels/convolution/conv.h"
#include "cuelight/devices/cpu/kernels/convolution/winograd_tiles.h"
#include "cuelight/devices/cpu/kernels/matrix/factor.h"
#include "cuelight/runtime/ops/convolution/conv.h"

// Each point of the transform is a product of [tiles, channels] and [channels, filters]. A slice transforms a
// block of tiles, multiplies it by some blocks of filters, and transforms each of those back. A tile whose
// outputs are then in doubt is summed again, as the definition says.

namespace cuelight::cpu {
namespace {

// Together these keep a block's points and products in the second-level cache.
constexpr int64_t kBlockFilters = 64;
constexpr int64_t kBlockFloats = 64 * 1024;
// With fewer rows, a product waits for its weights to come from memory.
constexpr int64_t kLeastTiles = 16;
// Below this, the saving does not repay the transforms and weights of up to four times the size.
constexpr double kLeastSaving = 1.4;
constexpr int64_t kEnoughSlices = 8;
constexpr int64_t kMostChannels = 1024;               // Past it, a block of tiles no longer fits any cache.
constexpr int64_t kMostSliceWork = int64_t{1} << 26;  // Multiply-adds, in about 2 ms.
// A tile that is summed directly gathers this many channels at a time, which the first-level cache holds.
constexpr int64_t kDirectChannels = 32;

int64_t tile_count(const Convolution& conv, int m) {
  return conv.images * ceil_div(conv.window.axes[1].output, m) * ceil_div(conv.window.axes[2].output, m);
}

Blocking filter_blocks(int64_t filters) {
  return {1, filters, 1, std::max<int64_t>(kBlockFilters / panel_columns(), 2) * panel_columns()};
}

class Winograd {
 public:
  Winograd(const Convolution& conv, int m, bool has_scale)
      : conv_(conv), m_(m), points_(int64_t{m + 2} * (m + 2)), has_scale_(has_scale) {
    tiles_down_ = ceil_div(down().output, m);
    tiles_across_ = ceil_div(across().output, m);
    const int64_t tiles = tile_count(conv, m);
    columns_ = filter_blocks(conv.filters);
    const int64_t columns = columns_.block_columns;
    const int64_t most_tiles =
        std::max(kBlockFloats / (points_ * (conv.channels + columns)), 2 * kLeastTiles);
    // A power of two, which most core counts share evenly.
    const auto row_parts = static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(tiles, most_tiles)));
    rows_ = {tiles, 1, ceil_div(tiles, row_parts), 1};
    // Each slice transforms its tiles anew, so it takes all filters where there are slices enough.
    const int64_t work = rows_.block_rows * points_ * conv.channels * conv.filters;
    column_parts_ = std::min(
        columns_.count(), std::max(ceil_div(kEnoughSlices, rows_.count()), ceil_div(work, kMostSliceWork)));
    point_stride_ = in_odd_lines(conv.channels);
    product_stride_ = in_odd_lines(columns);
  }

  Status pack_weights(const Binding& binding) {
    const auto fill = [&](std::byte* packed) {
      for (int64_t part = 0; part < columns_.count(); ++part)
        pack_block(constant_weights(binding), constant_scale(binding), columns_.block(part),
                   reinterpret_cast<float*>(packed));
    };
    CUELIGHT_ASSIGN(weights_,
                    binding.pack(fmt::format("conv.winograd/{}/{}", m_, panel_columns()),
                                 {ConvInput::kWeights, ConvInput::kScale},
                                 points_ * packed_size(conv_.channels, conv_.filters) * sizeof(float), fill));
    return {};
  }

  int64_t slices() const { return rows_.count() * column_parts_; }
  size_t scratch_bytes() const {
    return (rows_.block_rows * (tile_stride(point_stride_) + tile_stride(product_stride_)) + point_stride_ +
            product_stride_ + direct_floats()) *
           sizeof(float);
  }

  void operator()(const Slice& slice) const {
    // Neighbouring slices share their weights.
    const Blocking::Block tiles = rows_.block(slice.index % rows_.count());
    const int64_t part = slice.index / rows_.count();
    const Rows<float> points{reinterpret_cast<float*>(slice.scratch), tile_stride(point_stride_)};
    const Rows<float> products{points.from(rows_.block_rows, 0).data, tile_stride(product_stride_)};
    float* const zeros = products.from(rows_.block_rows, 0).data;
    std::fill_n(zeros, conv_.channels, 0.F);
    for (int64_t row = 0; row < tiles.rows; ++row)
      take_inputs(slice, tiles.row + row, zeros, points.from(row, 0).data);

    for (int64_t index = part * columns_.count() / column_parts_;
         index < (part + 1) * columns_.count() / column_parts_; ++index) {
      const Blocking::Block filters = columns_.block(index);
      for (int64_t point = 0; point < points_; ++point) {
        multiply({points.data + point * point_stride_, points.stride},
                 reinterpret_cast<const float*>(weights_.get()) + weight_offset(filters, point),
                 products.from(0, point * product_stride_), tiles.rows, conv_.channels, filters.columns, {});
      }
      for (int64_t row = 0; row < tiles.rows; ++row)
        give_outputs(slice, tiles.row + row, filters, products.from(row, 0).data, zeros);
    }
  }

 private:
  struct Corner {
    int64_t image, y, x;  // In the output.
  };

  using Pixels = std::array<const float*, winograd::kMostPoints>;

  // For sum_directly: the gathered windows, the same packed, and the sums.
  static constexpr int64_t kWindowFloats = kDirectChannels * 9 * winograd::kMostOutputs;
  int64_t direct_floats() const { return 2 * kWindowFloats + product_stride_ * winograd::kMostOutputs; }

  const WindowAxis& down() const { return conv_.window.axes[1]; }
  const WindowAxis& across() const { return conv_.window.axes[2]; }
  int64_t tile_stride(int64_t stride) const { return in_odd_lines(points_ * stride); }
  // In the order in which a slice reads them.
  int64_t weight_offset(const Blocking::Block& filters, int64_t point) const {
    return points_ * packed_size(conv_.channels, filters.column) +
           point * packed_size(conv_.channels, filters.columns);
  }

  Corner corner_of(int64_t tile) const {
    return {tile / tiles_across_ / tiles_down_, tile / tiles_across_ % tiles_down_ * m_,
            tile % tiles_across_ * m_};
  }

  // A panel at a time, which stays in the cache between its transform and its packing.
  void pack_block(const float* weights, const float* scale, const Blocking::Block& filters,
                  float* packed) const {
    const int64_t channels = conv_.channels;
    const int64_t panel = panel_columns();
    const int64_t stride = in_odd_lines(panel * channels);
    std::vector<float> taps(conv_.depth());
    std::vector<float> points(points_ * stride);
    for (int64_t first = 0; first < filters.columns; first += panel) {
      const int64_t count = std::min(panel, filters.columns - first);
      for (int64_t own = 0; own < count; ++own) {
        const int64_t filter = filters.column + first + own;
        for (int64_t channel = 0; channel < channels; ++channel) {
          for (int64_t tap = 0; tap < 9; ++tap)
            taps[tap * channels + channel] = weights[(filter * channels + channel) * 9 + tap];
        }
        winograd::transform_weights(m_, taps.data(), channels, channels, scale ? scale[filter] : 1,
                                    &points[own * channels], stride);
      }
      for (int64_t point = 0; point < points_; ++point) {
        pack_panels(&points[point * stride], 1, channels, channels, count, nullptr,
                    packed + weight_offset(filters, point) + packed_size(channels, first));
      }
    }
  }

  // `zeros` stands for the padding.
  Pixels inputs_of(const Slice& slice, int64_t tile, const float* zeros) const {
    const auto [image, top, left] = corner_of(tile);
    const float* const map =
        slice.in<float>(ConvInput::kX) + image * conv_.window.input_pixels() * conv_.channels;
    Pixels pixels;  // Clearing it first would show in the time of a narrow layer.
    size_t next = 0;
    for (int64_t y = down().start(top); y < down().start(top) + m_ + 2; ++y) {
      for (int64_t x = across().start(left); x < across().start(left) + m_ + 2; ++x) {
        const bool is_inside = y >= 0 && y < down().input && x >= 0 && x < across().input;
        pixels[next++] = is_inside ? map + (y * across().input + x) * conv_.channels : zeros;
      }
    }
    return pixels;
  }

  void take_inputs(const Slice& slice, int64_t tile, const float* zeros, float* points) const {
    winograd::transform_inputs(m_, inputs_of(slice, tile, zeros).data(), conv_.channels, points,
                               point_stride_);
  }

  // After `zeros`, the scratch has room for outputs past the map's edge, and then for sum_directly.
  void give_outputs(const Slice& slice, int64_t tile, const Blocking::Block& filters, const float* products,
                    float* zeros) const {
    float* const waste = zeros + point_stride_;
    const auto [image, top, left] = corner_of(tile);
    const int64_t high = std::min<int64_t>(m_, down().output - top);
    const int64_t wide = std::min<int64_t>(m_, across().output - left);
    const int64_t first = (image * down().output + top) * across().output + left;
    const Rows<float> output = conv_.output(slice, first, filters.column);
    std::array<float*, winograd::kMostOutputs> pixels;
    uint32_t inside = 0;
    for (int64_t y = 0; y < m_; ++y) {
      for (int64_t x = 0; x < m_; ++x)
        pixels[y * m_ + x] = y < high && x < wide ? output.from(y * across().output + x, 0).data : waste;
      if (y < high) inside |= ((1U << wide) - 1) << (y * m_);
    }
    if (!winograd::transform_products(m_, products, product_stride_, filters.columns, pixels.data(), inside))
      sum_directly(slice, inputs_of(slice, tile, zeros), filters, pixels.data(), waste + product_stride_);
    for (int64_t y = 0; y < high; ++y) {
      const Rows<float> sums = output.from(y * across().output, 0);
      apply_epilogue(conv_.epilogue(slice, first + y * across().output, filters.column),
                     {sums.data, sums.stride}, sums, wide, filters.columns);
    }
  }

  // As a product of [filters, taps] and [taps, outputs], whose left side is the plain weights where they lie.
  void sum_directly(const Slice& slice, const Pixels& inputs, const Blocking::Block& filters,
                    float* const* outputs, float* windows) const {
    const int64_t count = int64_t{m_} * m_;
    float* const packed = windows + kWindowFloats;
    const Rows<float> sums{packed + kWindowFloats, count};
    const Rows<const float> weights{slice.in<float>(ConvInput::kWeights), conv_.depth()};
    for (int64_t first = 0; first < conv_.channels; first += kDirectChannels) {
      const int64_t channels = std::min(kDirectChannels, conv_.channels - first);
      for (int64_t pixel = 0; pixel < count; ++pixel) {
        for (int64_t tap = 0; tap < 9; ++tap) {
          const float* const from = inputs[(pixel / m_ + tap / 3) * (m_ + 2) + pixel % m_ + tap % 3] + first;
          for (int64_t channel = 0; channel < channels; ++channel)
            windows[(channel * 9 + tap) * count + pixel] = from[channel];
        }
      }
      pack_panels(windows, count, 1, channels * 9, count, nullptr, packed);
      multiply(weights.from(filters.column, first * 9), packed, sums, filters.columns, channels * 9, count,
               {}, first > 0);
    }
    for (int64_t own = 0; own < filters.columns; ++own) {
      const float scale = has_scale_ ? slice.in<float>(ConvInput::kScale)[filters.column + own] : 1;
      for (int64_t pixel = 0; pixel < count; ++pixel)
        outputs[pixel][own] = *sums.from(own, pixel).data * scale;
    }
  }

  Convolution conv_;
  int m_;
  int64_t points_;
  bool has_scale_;
  Blocking rows_, columns_;
  int64_t tiles_down_, tiles_across_;
  int64_t column_parts_, point_stride_, product_stride_;
  PackedWeights weights_;
};

// The side of the tile that saves most, or 0.
int tile_side(const Convolution& conv) {
  if (conv.groups != 1 || !conv.is_3x3(1) ||
      std::min(conv.channels, conv.filters) < winograd::kLeastChannels || conv.channels > kMostChannels) {
    return 0;
  }
  const auto cost = [&](int m) {
    return static_cast<double>((m + 2) * (m + 2) * std::max(tile_count(conv, m), kLeastTiles));
  };
  const int m = cost(4) < cost(2) ? 4 : 2;
  return cost(m) * kLeastSaving <= 9 * static_cast<double>(conv.pixels()) ? m : 0;
}

// Filters that count, dilate or blur give exact integers or exact zeros, which the transforms would round.
// Trained ones have both signs and long fractions. It reads only a few, as each new shape asks again.
bool looks_trained(const float* weights, int64_t filters, int64_t depth) {
  constexpr int64_t kSamples = 4;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const std::span filter(weights + sample * filters / kSamples * depth, depth);
    const auto [least, most] = std::ranges::minmax(filter);
    if (least < 0 && most > 0 && !sums_exactly(filter)) return true;
  }
  return false;
}

// Where each block of these filters ends.
Bounds block_ends(int64_t first, int64_t end) {
  const Blocking blocks = filter_blocks(end - first);
  Bounds ends;
  for (int64_t index = 0; index < blocks.count(); ++index)
    ends.push_back(first + blocks.block(index).column + blocks.block(index).columns);
  return ends;
}

}  // namespace

// A tile is summed again for a whole block of filters, so the shares must have the blocks of the whole.
Bounds divide_filters(const Tensor& weights, Bounds wanted) {
  const Shape& shape = weights.shape();
  const int64_t filters = shape[0], depth = weights.size() / filters;
  if (depth != 9 * shape[1] || shape[1] < winograd::kLeastChannels) return wanted;
  const Bounds whole_ends = block_ends(0, filters);
  const float* const values = weights.values<float>().data();
  Bounds ends;
  for (size_t shard = 1; shard < wanted.size(); ++shard) {
    const int64_t first = wanted[shard - 1];
    int64_t& end = wanted[shard];
    end = std::ranges::min(whole_ends, {}, [&](int64_t other) { return std::abs(other - end); });
    if (end == first) continue;
    if (end - first < winograd::kLeastChannels ||
        looks_trained(values + first * depth, end - first, depth) != looks_trained(values, filters, depth))
      return {};
    std::ranges::copy(block_ends(first, end), std::back_inserter(ends));
  }
  return ends == whole_ends ? wanted : Bounds();
}

Result<std::optional<Kernel>> make_winograd_convolution(const Binding& binding, const Convolution& conv) {
  const int m = tile_side(conv);
  if (m == 0 || binding.form<NodeForm>().is_literal ||
      !looks_trained(constant_weights(binding), conv.filters, conv.depth()))
    return std::nullopt;
  Winograd winograd(conv, m, binding.has_input(ConvInput::kScale));
  CUELIGHT_TRY(winograd.pack_weights(binding));
  return Kernel{.slices = winograd.slices(), .scratch_bytes = winograd.scratch_bytes(), .run = winograd};
}

}  // namespace cuelight::cpu
