#include <bit>

#include "cuelight/devices/cpu/kernels/convolution/conv.h"
#include "cuelight/devices/cpu/kernels/convolution/window_lines.h"
#include "cuelight/devices/cpu/kernels/matrix/factor.h"
#include "cuelight/devices/cpu/kernels/matrix/narrow_weights.h"

// Each group is a product of [pixels, taps * channels] and [taps * channels, filters]. The left side is the
// input itself for a plain 1x1 convolution, and is otherwise read from a padded copy of the input's lines.

namespace cuelight::cpu {
namespace {

bool reads_in_place(const Convolution& conv) {
  return conv.channels == 0 || std::ranges::all_of(conv.window.axes, [](const WindowAxis& axis) {
           return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
         });
}

// Narrow groups are gathered together, as a copy of a few channels takes as long as one of a cache line or
// two.
int64_t groups_per_slice(const Convolution& conv) {
  constexpr int64_t kMostChannels = 64;
  int64_t groups = reads_in_place(conv) ? 1 : std::max<int64_t>(kMostChannels / conv.channels, 1);
  while (conv.groups % groups != 0) --groups;
  return groups;
}

// Gathering is repeated for each block of columns, and reading the weights for each block of rows.
Blocking block_gathered(const Convolution& conv, int64_t groups) {
  constexpr double kLeastWork = 1 << 19;  // Multiply-adds, below which sharing a step does not pay.
  constexpr double kMostWork = 1 << 25;   // Under a millisecond.
  constexpr int64_t kEnoughBlocks = 16;
  constexpr int64_t kLeastRows = 32;  // Fewer cannot hide the fetching of the weights.
  // Narrow layers need more rows to repay a slice. Deep windows get fewer, to keep their copy in the cache.
  const int64_t depth = conv.depth() * groups;
  const int64_t most_rows = std::min(std::clamp<int64_t>((1 << 20) / depth / conv.filters, 112, 1024),
                                     std::max<int64_t>((1 << 19) / depth, 8));
  const int64_t panel = panel_columns();
  const int64_t panels = ceil_div(conv.filters, panel);
  // Powers of two, which most core counts share evenly.
  auto row_parts = static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(conv.pixels(), most_rows)));
  int64_t column_parts = 1;
  while (true) {
    const Blocking blocking{conv.pixels(), conv.filters, ceil_div(conv.pixels(), row_parts),
                            ceil_div(panels, column_parts) * panel};
    const double work =
        static_cast<double>(blocking.block_rows * std::min(blocking.block_columns, conv.filters)) *
        static_cast<double>(depth);
    const bool too_few =
        conv.groups / groups * row_parts * column_parts < kEnoughBlocks && work > 2 * kLeastWork;
    if (too_few && blocking.block_rows >= 2 * kLeastRows) {
      row_parts *= 2;
    } else if ((too_few || work > kMostWork) && column_parts < panels) {
      column_parts *= 2;
    } else {
      return blocking;
    }
  }
}

class GatheredProduct {
 public:
  explicit GatheredProduct(const Convolution& conv)
      : conv_(conv),
        groups_(groups_per_slice(conv)),
        blocking_(reads_in_place(conv) ? block_product(conv.pixels(), conv.channels, conv.filters)
                                       : block_gathered(conv, groups_)) {
    if (!reads_in_place(conv)) lines_.emplace(conv, blocking_.block_rows, groups_);
  }

  Status pack_constant_weights(const Binding& binding) {
    const int64_t floats = packed_floats(conv_.filters);
    const auto fill = [&](std::byte* packed) {
      const float* scale = constant_scale(binding);
      std::vector<float> spare(spare_floats());
      for (int64_t group = 0; group < conv_.groups; ++group) {
        const int64_t filter = group * conv_.filters;
        pack(constant_weights(binding) + filter * conv_.depth(), scale ? scale + filter : nullptr,
             conv_.filters, spare.data(), reinterpret_cast<float*>(packed) + group * floats);
      }
    };
    const std::string recipe = fmt::format("conv.product/{}/{}", conv_.groups, panel_columns());
    CUELIGHT_ASSIGN(weights_, binding.pack(recipe, {ConvInput::kWeights, ConvInput::kScale},
                                           conv_.groups * floats * sizeof(float), fill));
    return {};
  }

  int64_t slices() const { return conv_.groups / groups_ * blocking_.count(); }
  size_t scratch_bytes() const {
    const int64_t for_weights = weights_ ? 0 : packed_floats(blocking_.block_columns) + spare_floats();
    return lines_bytes() + for_weights * sizeof(float);
  }

  void operator()(const Slice& slice) const {
    const int64_t first = slice.index / blocking_.count() * groups_;
    const Blocking::Block block = blocking_.block(slice.index % blocking_.count());
    const Rows<const float> x = Rows<const float>{slice.in<float>(ConvInput::kX), conv_.all_channels()}.from(
        0, first * conv_.channels);
    IndexedMatrix windows =
        lines_ ? lines_->gather(x.data, block.row, block.rows, slice.scratch) : IndexedMatrix();
    for (int64_t group = first; group < first + groups_; ++group) {
      const int64_t filter = group * conv_.filters + block.column;
      const float* const packed =
          filters_of(slice, group, block, reinterpret_cast<float*>(slice.scratch + lines_bytes()));
      const Rows<float> y = conv_.output(slice, block.row, filter);
      const Epilogue epilogue = conv_.epilogue(slice, block.row, filter);
      if (!lines_)
        return multiply(x.from(block.row, 0), packed, y, block.rows, conv_.channels, block.columns, epilogue);
      multiply_indexed(windows, packed, y, block.rows, conv_.depth(), block.columns, epilogue);
      windows.data += conv_.channels;
    }
  }

 private:
  size_t lines_bytes() const { return lines_ ? lines_->scratch_bytes() : 0; }
  int64_t packed_floats(int64_t filters) const { return whole_lines(packed_size(conv_.depth(), filters)); }
  int64_t spare_floats() const { return conv_.window.taps() > 1 ? panel_columns() * conv_.depth() : 0; }

  // With the channels of one tap together.
  void pack(const float* weights, const float* scale, int64_t filters, float* spare, float* packed) const {
    const int64_t taps = conv_.window.taps();
    const int64_t channels = conv_.channels;
    const int64_t depth = conv_.depth();
    if (depth == 0) return;
    if (taps == 1) return pack_panels(weights, 1, depth, depth, filters, scale, packed);
    for (int64_t first = 0; first < filters; first += panel_columns()) {
      const int64_t count = std::min(panel_columns(), filters - first);
      float* to = spare;
      for (int64_t filter = first; filter < first + count; ++filter) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          for (int64_t channel = 0; channel < channels; ++channel)
            *to++ = weights[filter * depth + channel * taps + tap];
        }
      }
      pack_panels(spare, 1, depth, depth, count, scale ? scale + first : nullptr,
                  packed + packed_size(depth, first));
    }
  }

  // The block's own. Weights that come with the run are packed anew by each slice.
  const float* filters_of(const Slice& slice, int64_t group, const Blocking::Block& block,
                          float* scratch) const {
    if (weights_) {
      return reinterpret_cast<const float*>(weights_.get()) + group * packed_floats(conv_.filters) +
             packed_size(conv_.depth(), block.column);
    }
    pack(slice.in<float>(ConvInput::kWeights) + (group * conv_.filters + block.column) * conv_.depth(),
         nullptr, block.columns, scratch + packed_floats(block.columns), scratch);
    return scratch;
  }

  Convolution conv_;
  int64_t groups_;  // Of one slice.
  Blocking blocking_;
  std::optional<WindowLines> lines_;  // Empty where the input is read in place.
  PackedWeights weights_;             // Null unless they are constant.
};

Kernel narrow_pointwise_kernel(const Convolution& conv, const Blocking& blocking,
                               const NarrowProduct& weights) {
  return Kernel{blocking.count(), weights.scratch_bytes, [=](const Slice& slice) {
                  const Blocking::Block block = blocking.block(slice.index);
                  weights.multiply(
                      {slice.in<float>(ConvInput::kX) + block.row * conv.channels, conv.channels}, block,
                      conv.output(slice, block.row, block.column),
                      conv.epilogue(slice, block.row, block.column), slice.scratch);
                }};
}

}  // namespace

Result<Kernel> make_product_convolution(const Binding& binding, const Convolution& conv) {
  if (conv.groups == 1 && conv.channels > 0 && reads_in_place(conv) &&
      binding.constant(ConvInput::kWeights)) {
    const ConstantFactor filters{
        {constant_weights(binding), 1, conv.channels}, conv.channels, conv.filters, constant_scale(binding)};
    const Blocking blocking = block_product(conv.pixels(), conv.channels, conv.filters);
    CUELIGHT_ASSIGN(const std::optional<NarrowProduct> narrow,
                    narrow_product(binding, {ConvInput::kWeights, ConvInput::kScale}, filters, blocking));
    if (narrow) return narrow_pointwise_kernel(conv, blocking, *narrow);
  }
  GatheredProduct product(conv);
  if (binding.constant(ConvInput::kWeights) && conv.depth() > 0) {
    CUELIGHT_TRY(product.pack_constant_weights(binding));
  }
  return Kernel{.slices = product.slices(), .scratch_bytes = product.scratch_bytes(), .run = product};
}

}  // namespace cuelight::cpu
