#include "cuelight/devices/cpu/kernels/matrix/bfloat16_product.h"

#include "cuelight/devices/cpu/kernels/matrix/factor.h"
#include "cuelight/runtime/tensor/float_bits.h"

namespace cuelight::cpu {
namespace {

constexpr int64_t kLeastPairedDepth = 32;  // Below it, rounding A takes as long as the product saves.
constexpr int64_t kPairedPassRows = 128;

int64_t pairs_in(int64_t depth) { return ceil_div(depth, 2); }

}  // namespace

bool Bfloat16Weights::suit(const Binding& binding, int64_t depth) {
  return binding.form<NodeForm>().may_round_to_bfloat16 && depth >= kLeastPairedDepth && can_multiply_pairs();
}

Result<Bfloat16Weights> Bfloat16Weights::pack(const Binding& binding, std::initializer_list<size_t> inputs,
                                              Strided<const float> b, int64_t depth, int64_t columns,
                                              const float* column_scale) {
  const int64_t panel = panel_columns();
  const auto fill = [&](std::byte* packed) {
    // A panel of floats, with a row of zeros to complete the last pair.
    std::vector<float> floats(packed_size(depth + 1, panel));
    auto* to = reinterpret_cast<uint32_t*>(packed);
    for (int64_t first = 0; first < columns; first += panel) {
      const int64_t count = std::min(panel, columns - first);
      const int64_t width = packed_size(1, count);
      pack_panels(b.from(0, first).data, b.row_stride, b.column_stride, depth, count,
                  column_scale ? column_scale + first : nullptr, floats.data());
      std::fill_n(floats.data() + depth * width, width, 0);
      for (int64_t k = 0; k < depth; k += 2) {
        for (int64_t n = 0; n < width; ++n)
          *to++ = round_to_16_bits<7>(floats[k * width + n]) |
                  uint32_t{round_to_16_bits<7>(floats[(k + 1) * width + n])} << 16;
      }
    }
  };
  Bfloat16Weights weights;
  weights.depth_ = depth;
  const std::string recipe =
      fmt::format("pairs {} of {}x{} by {},{}", panel, depth, columns, b.row_stride, b.column_stride);
  CUELIGHT_ASSIGN(weights.packed_,
                  binding.pack(recipe, inputs, packed_size(pairs_in(depth), columns) * sizeof(float), fill));
  return weights;
}

size_t Bfloat16Weights::scratch_bytes(int64_t rows) const {
  return std::min(rows, kPairedPassRows) * in_odd_lines(pairs_in(depth_)) * sizeof(float);
}

void Bfloat16Weights::multiply(Rows<const float> a, const Blocking::Block& block, Rows<float> c,
                               const Epilogue& epilogue, std::byte* scratch) const {
  const int64_t pairs = pairs_in(depth_);
  const float* panels = reinterpret_cast<const float*>(packed_.get()) + packed_size(pairs, block.column);
  for (int64_t row = 0; row < block.rows; row += kPairedPassRows) {
    multiply_pairs(a.from(row, 0), panels, c.from(row, 0), std::min(kPairedPassRows, block.rows - row),
                   depth_, block.columns, epilogue.from(row, 0),
                   {reinterpret_cast<float*>(scratch), in_odd_lines(pairs)});
  }
}

}  // namespace cuelight::cpu
