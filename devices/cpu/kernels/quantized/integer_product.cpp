#include "cuelight/devices/cpu/kernels/quantized/integer_product.h"

#include "cuelight/devices/cpu/kernels/matrix/gemm.h"

namespace cuelight::cpu {
namespace {

// A pass copies up to this many rows of A, and its sums over this many columns stay in the cache until they
// are written. The columns are whole panels on every instruction set.
constexpr int64_t kPassRows = 64;
constexpr int64_t kPassColumns = 64;
constexpr int64_t kBlockRowUnit = 8;
// Bytes are multiplied about so many times as fast as floats.
constexpr int64_t kSpeedOverFloats = 4;

// The elements of a parameter for one matrix.
template <class T>
Strided<const T> parameter_of(const IntegerProduct& product, const ProductParameter& parameter,
                              const Slice& slice, int64_t matrix) {
  static constexpr T kZero = 0;
  if (!parameter.input) return {&kZero, 0, 0};
  return {slice.in<T>(*parameter.input) + strided_offset(matrix, product.batch, parameter.strides), 0,
          parameter.strides.back()};
}

class IntegerBlocks {
 public:
  IntegerBlocks(IntegerProduct product, IntegerProduct::ReadRows read_rows)
      : product_(std::move(product)), read_rows_(std::move(read_rows)) {
    const IntegerProduct& p = product_;
    // As many blocks as a float product of that length has, but wide, as each copies its rows of A anew.
    // One that is lower than half a pass would wait for B.
    const int64_t wanted =
        block_product(p.rows, p.depth / kSpeedOverFloats, p.columns, element_count(p.batch)).count();
    const int64_t down = std::clamp<int64_t>(p.rows / (kPassRows / 2), 1, wanted);
    block_rows_ = std::min(round_up(ceil_div(p.rows, down), kBlockRowUnit), p.rows);
    const int64_t parts = ceil_div(wanted, ceil_div(p.rows, block_rows_));
    block_columns_ = round_up(ceil_div(p.columns, parts), integer_panel_columns());
    down_ = ceil_div(p.rows, block_rows_);
    across_ = ceil_div(p.columns, block_columns_);
    // An odd number of cache lines, so that rows do not compete for the same sets.
    a_stride_ = static_cast<int64_t>(round_up(p.depth, kTensorAlignment) | kTensorAlignment);
  }

  Status pack_constant(const Binding& binding) {
    const IntegerProduct& p = product_;
    const Tensor* b = binding.constant(p.at.b);
    if (!b || p.depth == 0) return {};
    const int64_t matrices = b->size() / (p.depth * p.columns);
    const int64_t size = packed_integer_bytes(p.depth, p.columns);
    const auto fill = [&](std::byte* packed) {
      for (int64_t matrix = 0; matrix < matrices; ++matrix) {
        pack(b->values<uint8_t>().data(), matrix, 0, p.columns,
             reinterpret_cast<int8_t*>(packed) + matrix * size);
      }
    };
    const std::string recipe =
        fmt::format("integer quads {} of {}x{} by {},{},{} from {}", integer_panel_columns(), p.depth,
                    p.columns, p.b_row_stride, p.b_column_stride, p.taps, p.b_range.low);
    CUELIGHT_ASSIGN(packed_, binding.pack(recipe, {p.at.b}, matrices * size, fill));
    return {};
  }

  int64_t count() const { return element_count(product_.batch) * down_ * across_; }
  int64_t per_slice() const {
    return down_ * across_ > 1 ? 1 : products_per_slice(product_.rows, product_.depth, product_.columns);
  }
  size_t scratch_bytes() const {
    return a_bytes() + 3 * terms_bytes() +
           (packed_ ? 0 : packed_integer_bytes(product_.depth, block_columns_));
  }

  void run(const Slice& slice, int64_t index) const {
    const IntegerProduct& p = product_;
    const int64_t matrix = index / (down_ * across_);
    // Neighbouring blocks share the larger factor.
    const int64_t first_row = (p.rows > p.columns ? index / across_ : index) % down_ * block_rows_;
    const int64_t column = (p.rows > p.columns ? index : index / down_) % across_ * block_columns_;
    const int64_t end_row = std::min(first_row + block_rows_, p.rows);
    const int64_t columns = std::min(block_columns_, p.columns - column);

    // What follows the depth in a row meets only zeros of B.
    auto* copy = reinterpret_cast<uint8_t*>(slice.scratch);
    auto* zeros = reinterpret_cast<int32_t*>(slice.scratch + a_bytes());
    auto* factors = reinterpret_cast<float*>(slice.scratch + a_bytes() + 2 * terms_bytes());
    const int8_t* panels = panels_of(slice, matrix, column, columns);
    const auto b_zeros = parameter_of<uint8_t>(p, p.b_zero, slice, matrix);
    const bool has_zeros = !p.has_centred_b;
    for (int64_t n = 0; has_zeros && n < columns; ++n)
      zeros[n] = p.b_range.value_of(b_zeros.at(0, column + n)) - packing_shift(p.b_range);
    const bool requantizes = p.at.requantizes();
    if (requantizes) p.read_factors(slice, matrix, first_row, column, columns, factors);
    for (int64_t n = 0; p.floats && n < columns; ++n)
      factors[n] = slice.in<float>(MatMulIntegerInput::kScale)[p.floats->scales_each ? column + n : 0];

    // Rows that have scales or zero points of their own go one by one.
    const bool rows_differ = p.a_scale.strides.back() != 0 || p.a_zero.strides.back() != 0;
    const int64_t passes = ceil_div(end_row - first_row, kPassRows);
    const int64_t pass_rows =
        rows_differ ? 1 : std::min(round_up(ceil_div(end_row - first_row, passes), kBlockRowUnit), kPassRows);
    std::array<uint32_t, kPassRows> row_sums;
    alignas(kTensorAlignment) std::array<int32_t, kPassRows * kPassColumns> sums;
    SumBlock block{.sums = {sums.data(), kPassColumns},
                   .zeros = has_zeros ? zeros : nullptr,
                   .row_sums = row_sums.data()};
    p.read_bias(slice, matrix, column, columns, slice.scratch + a_bytes() + terms_bytes(), block);
    for (int64_t row = first_row; row < end_row; row += pass_rows) {
      const int64_t rows = std::min(pass_rows, end_row - row);
      const Rows<const uint8_t> a = read_rows_(p, slice, matrix, row, rows, {copy, a_stride_});
      const int32_t a_zero = p.a_zero_at(slice, matrix, row) + p.a_range.sign_bit();
      for (int64_t r = 0; has_zeros && r < rows; ++r)
        row_sums[r] = sum_bytes(a.from(r, 0).data, p.depth) - static_cast<uint32_t>(a_zero * p.depth);
      if (rows_differ && requantizes) p.read_factors(slice, matrix, row, column, columns, factors);
      const int64_t start = matrix * p.y_matrix_stride + row * p.y_row_stride;
      int64_t n = 0;
      if (requantizes && !has_zeros) {
        const Requantizing output{block.bias,    factors,
                                  block.addends, p.y_range.value_of(*slice.in<uint8_t>(p.at.y_zero)),
                                  p.y_range,     {slice.out<uint8_t>(0) + start + column, p.y_row_stride}};
        n = multiply_and_requantize(a, a_zero, panels, output, rows, p.depth, columns);
      }
      for (; n < columns; n += kPassColumns) {
        const int64_t width = std::min(kPassColumns, columns - n);
        multiply_integers(a, a_zero, panels + packed_integer_bytes(p.depth, n), {sums.data(), kPassColumns},
                          rows, p.depth, width);
        p.write(slice, block.of_pass(rows, n, width), factors + n, start + column + n);
        if (p.floats) finish_floats(slice, start, rows, column + n, width);
      }
    }
  }

 private:
  // From the output's element `start`, which begins a row.
  void finish_floats(const Slice& slice, int64_t start, int64_t rows, int64_t column, int64_t columns) const {
    const IntegerProduct::Floats& floats = *product_.floats;
    const int64_t stride = product_.y_row_stride;
    const Epilogue epilogue{
        floats.has_bias ? slice.in<float>(MatMulIntegerInput::kBias) : nullptr,
        {floats.has_residual ? slice.in<float>(MatMulIntegerInput::kResidual) + start : nullptr, stride},
        floats.activation};
    float* const y = slice.out<float>(0) + start + column;
    apply_epilogue(epilogue.from(0, column), {y, stride}, {y, stride}, rows, columns);
  }

  size_t a_bytes() const { return std::min(kPassRows, block_rows_) * a_stride_; }
  size_t terms_bytes() const { return round_up(block_columns_ * 4, kTensorAlignment); }

  void pack(const uint8_t* b, int64_t matrix, int64_t column, int64_t columns, int8_t* to) const {
    const IntegerProduct& p = product_;
    const Strided<const uint8_t> whole{b + matrix * p.depth * p.columns, p.b_row_stride, p.b_column_stride};
    pack_integers(whole.from(0, column), p.b_range, p.taps, p.depth / p.taps, columns, to);
  }

  // A B that comes with the run is packed anew for each block.
  const int8_t* panels_of(const Slice& slice, int64_t matrix, int64_t column, int64_t columns) const {
    const IntegerProduct& p = product_;
    const int64_t own = strided_offset(matrix, p.batch, p.b_matrix_strides);
    if (packed_) {
      return reinterpret_cast<const int8_t*>(packed_.get()) + own * packed_integer_bytes(p.depth, p.columns) +
             packed_integer_bytes(p.depth, column);
    }
    auto* panels = reinterpret_cast<int8_t*>(slice.scratch + a_bytes() + 3 * terms_bytes());
    if (p.depth > 0) {
      pack(slice.in<uint8_t>(p.at.b), own, column, columns, panels);
    } else {
      std::fill_n(panels, packed_integer_bytes(0, columns), 0);
    }
    return panels;
  }

  IntegerProduct product_;
  IntegerProduct::ReadRows read_rows_;
  int64_t block_rows_, block_columns_, down_, across_;
  int64_t a_stride_;
  PackedWeights packed_;
};

}  // namespace

IntegerProduct::IntegerProduct(const Binding& binding, Shape batch, int64_t rows, int64_t depth,
                               int64_t columns)
    : at(integer_inputs(binding)),
      a_range(range_of(binding.input(0).dtype)),
      b_range(range_of(binding.input(at.b).dtype)),
      y_range(range_of(binding.output(0).dtype)),
      batch(std::move(batch)),
      rows(rows),
      depth(depth),
      columns(columns) {
  const auto single = [&](size_t input) {
    return ProductParameter{binding.has_input(input) ? std::optional(input) : std::nullopt,
                            Shape(this->batch.size() + 1, 0)};
  };
  a_scale = single(at.a_scale);
  a_zero = single(at.a_zero);
  b_scale = single(at.b_scale);
  b_zero = single(at.b_zero);
  bias = single(at.bias);
  const Tensor* zeros = b_zero.input ? binding.constant(at.b_zero) : nullptr;
  const auto is_centre = [&](std::byte zero) {
    return b_range.value_of(static_cast<uint8_t>(zero)) == packing_shift(b_range);
  };
  has_centred_b = zeros ? std::ranges::all_of(zeros->bytes(), is_centre) : !b_zero.input && is_centre({});
  has_float_bias = bias.input && binding.input(at.bias).dtype == DType::kFloat32;
}

int32_t IntegerProduct::a_zero_at(const Slice& slice, int64_t matrix, int64_t row) const {
  return a_range.value_of(parameter_of<uint8_t>(*this, a_zero, slice, matrix).at(0, row));
}

int32_t IntegerProduct::b_zero_at(const Slice& slice, int64_t matrix, int64_t column) const {
  return b_range.value_of(parameter_of<uint8_t>(*this, b_zero, slice, matrix).at(0, column));
}

void IntegerProduct::read_bias(const Slice& slice, int64_t matrix, int64_t column, int64_t count,
                               std::byte* room, SumBlock& sums) const {
  if (has_float_bias) {
    const auto given = parameter_of<float>(*this, bias, slice, matrix);
    const float scale = *slice.in<float>(at.y_scale);
    auto* addends = reinterpret_cast<float*>(room);
    for (int64_t n = 0; n < count; ++n) addends[n] = given.at(0, column + n) / scale;
    sums.addends = addends;
  } else if (bias.input) {
    const auto given = parameter_of<int32_t>(*this, bias, slice, matrix);
    auto* terms = reinterpret_cast<int32_t*>(room);
    if (given.column_stride == 0) std::fill_n(terms, count, given.at(0, 0));
    sums.bias = given.column_stride == 0 ? terms : &given.at(0, column);
  }
}

void IntegerProduct::read_factors(const Slice& slice, int64_t matrix, int64_t row, int64_t column,
                                  int64_t count, float* to) const {
  const float left = parameter_of<float>(*this, a_scale, slice, matrix).at(0, row);
  const auto right = parameter_of<float>(*this, b_scale, slice, matrix);
  const float output = *slice.in<float>(at.y_scale);
  if (right.column_stride == 0) return void(std::fill_n(to, count, left * right.at(0, 0) / output));
  for (int64_t n = 0; n < count; ++n) to[n] = left * right.data[column + n] / output;
}

void IntegerProduct::write(const Slice& slice, const SumBlock& sums, const float* factors,
                           int64_t offset) const {
  if (floats) return scale_sums(sums, factors, {slice.out<float>(0) + offset, y_row_stride});
  if (!at.requantizes()) return write_sums(sums, {slice.out<int32_t>(0) + offset, y_row_stride});
  requantize_sums(sums, factors, y_range.value_of(*slice.in<uint8_t>(at.y_zero)), y_range,
                  {slice.out<uint8_t>(0) + offset, y_row_stride});
}

Result<Kernel> integer_product_kernel(const Binding& binding, IntegerProduct product,
                                      IntegerProduct::ReadRows read_rows) {
  IntegerBlocks blocks(std::move(product), std::move(read_rows));
  CUELIGHT_TRY(blocks.pack_constant(binding));
  return over_indices(blocks.count(), blocks.per_slice(),
                      [blocks](const Slice& slice, int64_t index) { blocks.run(slice, index); })
      .with_scratch(blocks.scratch_bytes());
}

}  // namespace cuelight::cpu
