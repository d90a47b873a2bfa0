#include "cuelight/devices/cuda/steps/products.h"

#include "cuelight/runtime/ops/common/checks.h"
#include "cuelight/runtime/ops/matrix/matmul.h"

namespace cuelight::cuda {
namespace {

// Empty unless its matrices are evenly spaced, and each has dense rows or, if allowed, dense columns.
std::optional<ProductCall::Matrices> as_matrices(const Shape& shape, const Shape& strides,
                                                 bool may_transpose) {
  const Result<Walk<1>> batch = walk_of<1>({shape.begin(), shape.end() - 2}, {strides});
  if (!batch || batch->rank > 1) return std::nullopt;
  for (const bool is_transposed : {false, true}) {
    const size_t inner = shape.size() - (is_transposed ? 2 : 1);
    const size_t outer = shape.size() - (is_transposed ? 1 : 2);
    const int64_t stride = shape[outer] == 1 ? shape[inner] : strides[outer];
    if ((shape[inner] == 1 || strides[inner] == 1) && stride >= shape[inner] &&
        (may_transpose || !is_transposed))
      return ProductCall::Matrices{is_transposed, stride, batch->strides[0].of[0]};
  }
  return std::nullopt;
}

Status matrix_product(StepBuilder& step) {
  const cpu::Binding& binding = step.binding;
  CUELIGHT_TRY(expect_floats(binding));
  CUELIGHT_ASSIGN(Product p, product_of(binding));
  p.stack_rows();
  const DType dtype = binding.output(0).dtype;
  const Shape shape = with_matrix(p.batch, p.rows, p.columns);
  Multiplication product{
      .batch = p.batch,
      .rows = p.rows,
      .depth = p.depth,
      .columns = p.columns,
      .y = {step.out(0), dtype, strides_of(shape)},
      .a = {step.in(MatMulInput::kA), dtype, with_matrix(p.a_batch_strides, p.a.row, p.a.column)},
      .b = {step.in(MatMulInput::kB), dtype, with_matrix(p.b_batch_strides, p.b.row, p.b.column)},
      .alpha = p.alpha,
      .addend = step.in(MatMulInput::kResidual),
      .activation = binding.form<NodeForm>().activation};
  if (binding.node().op == "MatMul" || (p.c && p.beta == 1 && p.c->row == 0 && p.c->column == 1)) {
    product.bias = step.in(MatMulInput::kBias);
  } else if (p.c) {
    CUELIGHT_TRY(step.map({.operation = Formula::Operation::kScale, .parameter = p.beta}, shape, step.out(0),
                          dtype, {{step.in(MatMulInput::kBias), dtype, {p.c->row, p.c->column}}}));
    if (product.addend) {
      CUELIGHT_TRY(step.map({.operation = Formula::Operation::kAdd}, shape, step.out(0), dtype,
                            {product.y, {product.addend, dtype, product.y.strides}}));
    }
    product.addend = step.out(0);
  }
  return multiply(step, std::move(product));
}

}  // namespace

Result<ProductCall::Matrices> as_factor(StepBuilder& step, const Shape& shape, View& view) {
  if (const auto matrices = as_matrices(shape, view.strides, true)) return *matrices;
  const View dense = step.dense_scratch(shape, view.dtype);
  CUELIGHT_TRY(step.move(shape, dense, std::exchange(view, dense)));
  return *as_matrices(shape, view.strides, true);
}

Status multiply(StepBuilder& step, Multiplication product) {
  const DType dtype = product.y.dtype;
  const Shape shape = with_matrix(product.batch, product.rows, product.columns);
  ProductCall call{.dtype = dtype,
                   .batch = element_count(product.batch),
                   .rows = product.rows,
                   .depth = product.depth,
                   .columns = product.columns,
                   .alpha = product.alpha,
                   .has_bias = bool(product.bias),
                   .has_addend = bool(product.addend)};
  if (call.batch > ProductCall::kMostBatch) return unsupported("it has too many matrices");
  CUELIGHT_ASSIGN(call.a,
                  as_factor(step, with_matrix(product.batch, product.rows, product.depth), product.a));
  CUELIGHT_ASSIGN(call.b,
                  as_factor(step, with_matrix(product.batch, product.depth, product.columns), product.b));
  const bool is_direct = as_matrices(shape, product.y.strides, false).has_value();
  const View sums = is_direct ? product.y : step.dense_scratch(shape, dtype);
  call.y = *as_matrices(shape, sums.strides, false);

  Status called =
      step.call(call, {sums.place, product.a.place, product.b.place, product.bias, product.addend});
  // The library has a bias for fewer sizes than it has a product. It goes first, so that a sum is rounded
  // once.
  if (!called && called.error().kind == ErrorKind::kUnsupported && std::exchange(call.has_bias, false)) {
    std::vector<View> terms{{product.bias, dtype, broadcast_strides({product.columns}, shape)}};
    if (std::exchange(call.has_addend, true)) terms.push_back({product.addend, dtype, sums.strides});
    CUELIGHT_TRY(step.map({.operation = Formula::Operation::kAdd}, shape, sums.place, dtype, terms));
    called = step.call(call, {sums.place, product.a.place, product.b.place, {}, sums.place});
  }
  CUELIGHT_TRY(called);
  if (!is_direct) return step.move(shape, product.y, sums);
  // Ours, as the library's ReLU does not promise to pass a NaN on, and its GELU is the approximate one.
  if (product.activation.kind == Activation::Kind::kNone) return {};
  return step.map({.activation = product.activation}, shape, sums.place, dtype, {sums});
}

void add_product_steps(StepFunctions& steps) { steps["MatMul"] = steps["Gemm"] = matrix_product; }

}  // namespace cuelight::cuda
