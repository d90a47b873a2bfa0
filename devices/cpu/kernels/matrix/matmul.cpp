#include "cuelight/runtime/ops/matrix/matmul.h"

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/matrix/factor.h"
#include "cuelight/devices/cpu/kernels/matrix/narrow_weights.h"
#include "cuelight/devices/cpu/kernels/matrix/product_pieces.h"
#include "cuelight/devices/cpu/kernels/matrix/wide_product.h"

namespace cuelight::cpu {
namespace {

template <class T>
Strided<const T> matrix_a(const Product& product, const Slice& slice, int64_t matrix) {
  return {slice.in<T>(0) + strided_offset(matrix, product.batch, product.a_batch_strides), product.a.row,
          product.a.column};
}

template <class T>
Strided<const T> matrix_b(const Product& product, const Slice& slice, int64_t matrix) {
  return {slice.in<T>(1) + strided_offset(matrix, product.batch, product.b_batch_strides), product.b.row,
          product.b.column};
}

// Empty unless the product has a C.
template <class T>
std::optional<Strided<const T>> matrix_c(const Product& product, const Slice& slice) {
  if (!product.c) return std::nullopt;
  return Strided<const T>{slice.in<T>(MatMulInput::kBias), product.c->row, product.c->column};
}

class FloatProduct {
 public:
  FloatProduct(const Binding& binding, Product product)
      : product_(std::move(product)),
        blocking_(
            block_product(product_.rows, product_.depth, product_.columns, element_count(product_.batch))),
        activation_(binding.form<NodeForm>().activation),
        has_residual_(binding.has_input(MatMulInput::kResidual)) {
    const auto& c = product_.c;
    const bool c_is_bias =
        c && product_.beta == 1 && c->row == 0 && (c->column == 1 || product_.columns == 1);
    scales_ = product_.alpha != 1 || (c && !c_is_bias);
    has_bias_ = binding.node().op == "Gemm" ? c_is_bias && !scales_ : binding.has_input(MatMulInput::kBias);
  }

  // Where it can, packs all of B's matrices ahead of the runs.
  Status pack_constant(const Binding& binding) {
    const Product& p = product_;
    if (!binding.constant(1) || p.depth == 0 || p.a.column != 1) return {};
    if (binding.input(1).size() == p.depth * p.columns) {
      const Strided<const float> b{binding.constant(1)->values<float>().data(), p.b.row, p.b.column};
      CUELIGHT_ASSIGN(narrow_, narrow_product(binding, {1}, {b, p.depth, p.columns}, blocking_));
      if (narrow_ && element_count(p.batch) == 1) blocking_ = narrow_->blocking.value_or(blocking_);
      if (narrow_) return {};
    }
    CUELIGHT_ASSIGN(packed_, pack_matrices(binding, 1, p.depth, p.columns, p.b.row, p.b.column));
    return {};
  }

  int64_t blocks() const { return element_count(product_.batch) * blocking_.count(); }
  int64_t blocks_per_slice() const {
    return blocking_.count() > 1 ? 1 : products_per_slice(product_.rows, product_.depth, product_.columns);
  }
  size_t scratch_bytes() const {
    if (narrow_) return narrow_->scratch_bytes;
    return packed_ ? 0 : piece_floats(product_.a.column) * sizeof(float);
  }

  void run_block(const Slice& slice, int64_t index) const {
    const Product& p = product_;
    const int64_t matrix = index / blocking_.count();
    const Blocking::Block block = blocking_.block(index % blocking_.count());
    const int64_t start = (matrix * p.rows + block.row) * p.columns + block.column;
    const Rows<float> y{slice.out<float>(0) + start, p.columns};
    const Epilogue epilogue{
        has_bias_ ? slice.in<float>(MatMulInput::kBias) + block.column : nullptr,
        {has_residual_ ? slice.in<float>(MatMulInput::kResidual) + start : nullptr, p.columns},
        activation_};
    const Epilogue fused = scales_ ? Epilogue{} : epilogue;
    const auto a = matrix_a<float>(p, slice, matrix).from(block.row, 0);
    if (narrow_) {
      narrow_->multiply({a.data, a.row_stride}, block, y, fused, slice.scratch);
    } else if (packed_) {
      const int64_t b_matrix = strided_offset(matrix, p.batch, p.b_batch_strides) / (p.depth * p.columns);
      const float* panels = reinterpret_cast<const float*>(packed_.get()) +
                            b_matrix * packed_size(p.depth, p.columns) + packed_size(p.depth, block.column);
      multiply({a.data, a.row_stride}, panels, y, block.rows, p.depth, block.columns, fused);
    } else {
      multiply_in_pieces(a, matrix_b<float>(p, slice, matrix).from(0, block.column), y,
                         {block.rows, p.depth, block.columns}, fused,
                         reinterpret_cast<float*>(slice.scratch));
    }
    if (scales_) {
      scale_and_add(slice, block, y);
      apply_epilogue(epilogue, {y.data, y.stride}, y, block.rows, block.columns);
    }
  }

 private:
  // y = alpha y + beta C
  void scale_and_add(const Slice& slice, const Blocking::Block& block, Rows<float> y) const {
    const auto c = matrix_c<float>(product_, slice);
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t column = 0; column < block.columns; ++column) {
        float& sum = y.data[row * y.stride + column];
        sum *= product_.alpha;
        if (c) sum += product_.beta * c->at(block.row + row, block.column + column);
      }
    }
  }

  Product product_;
  Blocking blocking_;
  PackedWeights packed_;
  std::optional<NarrowProduct> narrow_;
  Activation activation_;
  bool has_residual_;
  bool has_bias_;
  bool scales_;  // Gemm's alpha, beta or C is more than an epilogue can do.
};

Result<Kernel> float_kernel(const Binding& binding, Product product) {
  FloatProduct work(binding, std::move(product));
  CUELIGHT_TRY(work.pack_constant(binding));
  return over_indices(work.blocks(), work.blocks_per_slice(),
                      [work](const Slice& slice, int64_t block) { work.run_block(slice, block); })
      .with_scratch(work.scratch_bytes());
}

// Signed integers are computed as unsigned ones, which wrap around to the same bits.
template <class T>
Kernel wide_kernel(const Product& product) {
  using Factor = std::conditional_t<std::is_integral_v<T>, int64_t, T>;
  const auto alpha = static_cast<T>(static_cast<Factor>(product.alpha));
  const auto beta = static_cast<T>(static_cast<Factor>(product.c ? product.beta : 0));
  // A block's rows of A stay in the second-level cache. One of few rows reads long runs of B.
  constexpr int64_t kBlockRows = 192;
  const int64_t block_rows = std::min(product.rows, kBlockRows);
  const int64_t block_columns = std::min<int64_t>(product.columns, block_rows > 2 ? 64 : 512);
  const int64_t across = ceil_div(product.columns, block_columns);
  const int64_t blocks = ceil_div(product.rows, block_rows) * across;
  const auto run_block = [=](const Slice& slice, int64_t index) {
    // The divisions would take as long as a small matrix.
    const int64_t matrix = blocks == 1 ? index : index / blocks;
    const int64_t top = blocks == 1 ? 0 : index % blocks / across * block_rows;
    const int64_t left = blocks == 1 ? 0 : index % blocks % across * block_columns;
    const int64_t rows = std::min(block_rows, product.rows - top);
    const int64_t columns = std::min(block_columns, product.columns - left);
    const Rows<T> y{slice.out<T>(0) + (matrix * product.rows + top) * product.columns + left,
                    product.columns};
    multiply_wide<T>({matrix_a<T>(product, slice, matrix).from(top, 0),
                      matrix_b<T>(product, slice, matrix).from(0, left), y, rows, product.depth, columns});
    const auto c = matrix_c<T>(product, slice);
    for (int64_t row = 0; row < rows && (c || alpha != 1); ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        T& sum = y.data[row * y.stride + column];
        sum = c ? alpha * sum + beta * c->at(top + row, left + column) : alpha * sum;
      }
    }
  };
  return over_indices(element_count(product.batch) * blocks,
                      4 * kElementsPerSlice / (block_rows * block_columns * (product.depth + 1) + 64),
                      run_block);
}

Result<Kernel> make_product(const Binding& binding) {
  CUELIGHT_ASSIGN(Product product, product_of(binding));
  if (product.depth == 0) product.a = product.b = {};  // There are no elements to point at.
  product.stack_rows();
  const DType dtype = binding.output(0).dtype;
  if (dtype == DType::kFloat32) return float_kernel(binding, std::move(product));
  if (dtype == DType::kFloat64) return wide_kernel<double>(product);
  return size_of(dtype) == 4 ? wide_kernel<uint32_t>(product) : wide_kernel<uint64_t>(product);
}

}  // namespace

void add_matmul_kernels(Kernels& kernels) {
  kernels["MatMul"] = make_product;
  kernels["Gemm"] = make_product;
}

}  // namespace cuelight::cpu
