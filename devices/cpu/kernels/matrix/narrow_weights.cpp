#include "cuelight/devices/cpu/kernels/matrix/narrow_weights.h"

#include <fmt/format.h>

#include <cmath>

#include "cuelight/devices/cpu/kernels/matrix/factor.h"
#include "cuelight/runtime/tensor/float_bits.h"

namespace cuelight::cpu {
namespace {

constexpr int64_t kLeastPairedDepth = 32;  // Below it, rounding A takes as long as the product saves.
constexpr int64_t kPairedPassRows = 128;
// Fewer stay in the cache as floats, where widening them would only add work.
constexpr int64_t kLeastNarrowedWeights = 1 << 16;

// Calls take(first column, width, floats) for each panel as pack_panels() lays it out, with a row of zeros
// below.
template <class Take>
void for_each_float_panel(const ConstantFactor& factor, Take take) {
  const auto& [b, depth, columns, scale] = factor;
  std::vector<float> floats(packed_size(depth + 1, panel_columns()));
  for (int64_t first = 0; first < columns; first += panel_columns()) {
    const int64_t count = std::min(panel_columns(), columns - first);
    const int64_t width = packed_size(1, count);
    pack_panels(b.from(0, first).data, b.row_stride, b.column_stride, depth, count,
                scale ? scale + first : nullptr, floats.data());
    std::fill_n(floats.data() + depth * width, width, 0);
    take(first, width, floats.data());
  }
}

std::string narrow_recipe(std::string_view format, const ConstantFactor& factor) {
  return fmt::format("{} panels {} of {}x{} by {},{}", format, panel_columns(), factor.depth, factor.columns,
                     factor.b.row_stride, factor.b.column_stride);
}

Result<NarrowProduct> paired_product(const Binding& binding, std::initializer_list<size_t> inputs,
                                     const ConstantFactor& factor, int64_t block_rows) {
  const int64_t depth = factor.depth;
  const int64_t pairs = ceil_div(depth, 2);
  const auto fill = [&](std::byte* packed) {
    auto* to = reinterpret_cast<uint32_t*>(packed);
    for_each_float_panel(factor, [&](int64_t /*first*/, int64_t width, const float* floats) {
      for (int64_t k = 0; k < depth; k += 2) {
        for (int64_t n = 0; n < width; ++n)
          *to++ = round_to_16_bits<7>(floats[k * width + n]) |
                  uint32_t{round_to_16_bits<7>(floats[(k + 1) * width + n])} << 16;
      }
    });
  };
  CUELIGHT_ASSIGN(const PackedWeights packed,
                  binding.pack(narrow_recipe("paired", factor), inputs,
                               packed_size(pairs, factor.columns) * sizeof(float), fill));
  const int64_t stride = in_odd_lines(pairs);
  return NarrowProduct{std::min(block_rows, kPairedPassRows) * stride * sizeof(float),
                       [=](Rows<const float> a, const Blocking::Block& block, Rows<float> c,
                           const Epilogue& epilogue, std::byte* scratch) {
                         const float* panels =
                             reinterpret_cast<const float*>(packed.get()) + packed_size(pairs, block.column);
                         for (int64_t row = 0; row < block.rows; row += kPairedPassRows) {
                           multiply_pairs(a.from(row, 0), panels, c.from(row, 0),
                                          std::min(kPairedPassRows, block.rows - row), depth, block.columns,
                                          epilogue.from(row, 0), {reinterpret_cast<float*>(scratch), stride});
                         }
                       }};
}

// Null if neither holds them all. Highway widens only finite float16 on every instruction set.
const WeightFormat* exact_half_format(std::span<const float> weights) {
  for (const WeightFormat& format : half_formats()) {
    const auto is_held = [&](float weight) {
      const uint16_t bits = narrowed(format, weight);
      return std::isfinite(weight) &&
             weight == (format.exponent_bits == 8 ? from_bfloat16(bits) : from_float16(bits));
    };
    bool holds_all = true;
    for_each_chunk(std::ssize(weights), [&](int64_t begin, int64_t end) {
      holds_all = holds_all && std::ranges::all_of(weights.subspan(begin, end - begin), is_held);
    });
    if (holds_all) return &format;
  }
  return nullptr;
}

Result<PackedWeights> pack_halves(const Binding& binding, std::initializer_list<size_t> inputs,
                                  const ConstantFactor& factor, const BlockPanels& panels) {
  const WeightFormat* format = panels.format;
  const int64_t panel = panel_columns();
  const auto fill = [&](std::byte* packed) {
    for_each_float_panel(factor, [&](int64_t first, int64_t width, const float* floats) {
      auto* to = reinterpret_cast<uint16_t*>(packed + first / panel * panels.panel_bytes);
      for (int64_t k = 0; k < factor.depth; ++k) {
        for (int64_t n = 0; n < width; ++n) to[k * panel + n] = narrowed(*format, floats[k * width + n]);
      }
    });
  };
  return binding.pack(narrow_recipe(format->name, factor), inputs, panels.bytes(), fill);
}

}  // namespace

Result<std::shared_ptr<const WeightFormat* const>> half_format_of(const Binding& binding,
                                                                  std::span<const float> weights) {
  constexpr size_t kFirstWeights = 64;  // They tell of nearly all float32 weights, which then cost no more.
  if (!exact_half_format(weights.first(std::min(kFirstWeights, weights.size())))) return nullptr;
  const auto judge = [&](const std::string&) -> Result<std::shared_ptr<const void>> {
    return std::make_shared<const WeightFormat*>(exact_half_format(weights));
  };
  CUELIGHT_ASSIGN(
      const auto verdict,
      binding.share(fmt::format("format of {} at {}", weights.size(), fmt::ptr(weights.data())), judge));
  return std::static_pointer_cast<const WeightFormat* const>(verdict);
}

Result<std::optional<NarrowProduct>> narrow_product(const Binding& binding,
                                                    std::initializer_list<size_t> inputs,
                                                    const ConstantFactor& factor, const Blocking& blocking) {
  if (binding.form<NodeForm>().may_round_to_bfloat16 && factor.depth >= kLeastPairedDepth &&
      can_multiply_pairs())
    return paired_product(binding, inputs, factor, blocking.block_rows);
  if (factor.column_scale || factor.depth * factor.columns < kLeastNarrowedWeights) return std::nullopt;
  CUELIGHT_ASSIGN(
      const auto verdict,
      half_format_of(binding, {factor.b.data, static_cast<size_t>(factor.depth * factor.columns)}));
  const WeightFormat* format = verdict ? *verdict : nullptr;
  if (!format) return std::nullopt;
  const BlockPanels panels = half_panels(*format, factor.depth, factor.columns);
  CUELIGHT_ASSIGN(const PackedWeights packed, pack_halves(binding, inputs, factor, panels));
  const BlockMultiplier multiplier = float_block_multiplier(panels, blocking.rows);
  return NarrowProduct{
      multiplier.scratch_bytes,
      [verdict, panels, packed, multiplier](Rows<const float> a, const Blocking::Block& block, Rows<float> c,
                                            const Epilogue& epilogue, std::byte* scratch) {
        const std::byte* own = packed.get() + block.column / panel_columns() * panels.panel_bytes;
        multiplier.multiply(a, panels, own, c, {0, block.rows, 0, block.columns}, epilogue, scratch);
      },
      multiplier.blocking};
}

}  // namespace cuelight::cpu
