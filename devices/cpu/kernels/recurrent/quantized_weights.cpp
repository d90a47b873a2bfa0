#include "cuelight/devices/cpu/kernels/recurrent/quantized_weights.h"

#include "cuelight/devices/cpu/kernels/matrix/factor.h"
#include "cuelight/devices/cpu/kernels/quantized/sum_blocks.h"
#include "cuelight/runtime/ops/recurrent/recurrent.h"

namespace cuelight::cpu {
namespace {

// The sums of one pass are on the stack. Both are whole tiles on every instruction set.
constexpr int64_t kGatePassRows = 24;
constexpr int64_t kGatePassColumns = 192;

// An odd number of cache lines, so that rows do not compete for the same sets.
int64_t quantized_row_bytes(int64_t depth) {
  return static_cast<int64_t>(round_up(depth, kTensorAlignment) | kTensorAlignment);
}

}  // namespace

void QuantizedFactor::times(Rows<const float> a, Rows<float> c, int64_t rows, bool resume) const {
  const Quantization by = a_quantization ? *a_quantization : dynamic_quantization(a.data, rows * depth);
  const auto zero = static_cast<uint8_t>(by.zero);
  const Rows<uint8_t> bytes{spare, quantized_row_bytes(depth)};
  std::array<uint32_t, kGatePassRows> row_sums;
  alignas(kTensorAlignment) std::array<int32_t, kGatePassRows * kGatePassColumns> sums;
  std::array<float, kGatePassColumns> factors, products;
  for (int64_t first = 0; first < rows; first += kGatePassRows) {
    const int64_t count = std::min(kGatePassRows, rows - first);
    for (int64_t row = 0; row < count; ++row) {
      uint8_t* const own = bytes.from(row, 0).data;
      quantize_bytes(a.from(first + row, 0).data, {&by.scale, &zero, false, range_of(DType::kUint8)}, depth,
                     own);
      std::fill(own + depth, own + depth_in_quads(depth), 0);
      row_sums[row] = sum_bytes(own, depth) - static_cast<uint32_t>(by.zero * depth);
    }
    for (int64_t column = 0; column < columns; column += kGatePassColumns) {
      const int64_t width = std::min(kGatePassColumns, columns - column);
      multiply_integers({bytes.data, bytes.stride}, by.zero, panels + packed_integer_bytes(depth, column),
                        {sums.data(), kGatePassColumns}, count, depth, width);
      for (int64_t n = 0; n < width; ++n) factors[n] = by.scale * scales[column + n];
      for (int64_t row = 0; row < count; ++row) {
        float* const to = c.from(first + row, column).data;
        scale_sums(
            {{sums.data() + row * kGatePassColumns}, 1, width, nullptr, zeros + column, &row_sums[row]},
            factors.data(), {resume ? products.data() : to});
        for (int64_t n = 0; resume && n < width; ++n) to[n] += products[n];
      }
    }
  }
}

QuantizedGateWeights::QuantizedGateWeights(size_t input, int64_t columns, int64_t /*apart*/, int64_t depth)
    : input_(input),
      scale_input_(input == RecurrentLayer::kWeights ? RecurrentLayer::kWeightScales
                                                     : RecurrentLayer::kRecurrenceScales),
      columns_(columns),
      depth_(depth) {}

Status QuantizedGateWeights::pack_constant(const Binding& binding, int64_t directions) {
  range_ = range_of(binding.input(input_).dtype);
  scales_each_ = binding.input(scale_input_).rank() > 1;
  zeros_each_ = binding.input(scale_input_ + 1).rank() > 1;
  const Tensor* weights = binding.constant(input_);
  if (!weights || depth_ == 0) return {};
  const auto fill = [&](std::byte* to) {
    for (int64_t direction = 0; direction < directions; ++direction) {
      pack(reinterpret_cast<const uint8_t*>(weights->data()), direction,
           reinterpret_cast<int8_t*>(to) + direction * panel_bytes());
    }
  };
  const std::string recipe =
      fmt::format("integer gates {} of {}x{} from {}", integer_panel_columns(), depth_, columns_, range_.low);
  CUELIGHT_ASSIGN(packed_, binding.pack(recipe, {input_}, directions * panel_bytes(), fill));
  return {};
}

int64_t QuantizedGateWeights::scratch_elements() const {
  const int64_t bytes = kGatePassRows * quantized_row_bytes(depth_) + (packed_ ? 0 : panel_bytes());
  return 2 * whole_lines(columns_) + bytes / static_cast<int64_t>(sizeof(float));
}

std::array<QuantizedFactor, 2> QuantizedGateWeights::factors(const Slice& slice, int64_t direction,
                                                             float* scratch) const {
  auto* zeros = reinterpret_cast<int32_t*>(scratch + whole_lines(columns_));
  auto* spare = reinterpret_cast<uint8_t*>(zeros + whole_lines(columns_));
  for (int64_t column = 0; column < columns_; ++column) {
    const int64_t own = direction * columns_ + column;
    scratch[column] = slice.in<float>(scale_input_)[scales_each_ ? own : direction];
    zeros[column] = range_.value_of(slice.in<uint8_t>(scale_input_ + 1)[zeros_each_ ? own : direction]) -
                    packing_shift(range_);
  }
  auto* own_panels = reinterpret_cast<int8_t*>(spare + kGatePassRows * quantized_row_bytes(depth_));
  if (depth_ == 0) {
    std::fill_n(own_panels, panel_bytes(), 0);
  } else if (!packed_) {
    pack(slice.in<uint8_t>(input_), direction, own_panels);
  }
  const int8_t* panels =
      packed_ ? reinterpret_cast<const int8_t*>(packed_.get()) + direction * panel_bytes() : own_panels;
  return {QuantizedFactor{panels, depth_, columns_, scratch, zeros, spare}};
}

int64_t QuantizedGateWeights::panel_bytes() const {
  return static_cast<int64_t>(round_up(packed_integer_bytes(depth_, columns_), kTensorAlignment));
}

void QuantizedGateWeights::pack(const uint8_t* weights, int64_t direction, int8_t* to) const {
  pack_integers({weights + direction * depth_ * columns_, columns_, 1}, range_, 1, depth_, columns_, to);
}

}  // namespace cuelight::cpu
