#include "cuelight/runtime/ops/matrix/matmul.h"

#include <cmath>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Failure depths_differ(const NodeFacts& node, int64_t a_columns, int64_t b_rows) {
  return invalid("cannot multiply {} by {}: {} columns meet {} rows", to_string(node.input(0).shape),
                 to_string(node.input(1).shape), a_columns, b_rows);
}

// Between the matrices of an operand, as the output's batch axes see them.
Shape batch_strides(const Shape& own_batch, const Shape& batch, int64_t matrix_size) {
  Shape strides = broadcast_strides(own_batch, batch);
  for (int64_t& stride : strides) stride *= matrix_size;
  return strides;
}

Result<Product> matmul_product(const NodeFacts& node) {
  Shape a = node.input(0).shape;
  Shape b = node.input(1).shape;
  if (a.empty() || b.empty())
    return invalid("cannot multiply {} by {}: each needs an axis", to_string(a), to_string(b));
  // A vector is a row on the left and a column on the right, and gives the output no axis.
  const bool a_is_vector = a.size() == 1;
  const bool b_is_vector = b.size() == 1;
  if (a_is_vector) a.insert(a.begin(), 1);
  if (b_is_vector) b.push_back(1);
  Product product{.rows = a[a.size() - 2], .depth = a.back(), .columns = b.back()};
  if (b[b.size() - 2] != product.depth) return depths_differ(node, product.depth, b[b.size() - 2]);
  a.resize(a.size() - 2);
  b.resize(b.size() - 2);
  CUELIGHT_ASSIGN(product.batch, broadcast(a, b));
  product.a_batch_strides = batch_strides(a, product.batch, product.rows * product.depth);
  product.b_batch_strides = batch_strides(b, product.batch, product.depth * product.columns);
  product.a = {product.depth, 1};
  product.b = {product.columns, 1};
  product.output = product.batch;
  if (!a_is_vector) product.output.push_back(product.rows);
  if (!b_is_vector) product.output.push_back(product.columns);
  return product;
}

Result<Product> gemm_product(const NodeFacts& node) {
  Shape a = node.input(0).shape;
  const Shape& b = node.input(1).shape;
  if (a.empty() || a.size() > 2 || b.size() != 2) {
    return invalid("A must have one or two axes and B two, but they are {} and {}", to_string(a),
                   to_string(b));
  }
  if (a.size() == 1) a.insert(a.begin(), 1);  // A row, whose axis the output keeps.
  const bool transpose_a = node.attributes().integer("transA", 0) != 0;
  const bool transpose_b = node.attributes().integer("transB", 0) != 0;
  Product product{.rows = a[transpose_a ? 1 : 0],
                  .depth = a[transpose_a ? 0 : 1],
                  .columns = b[transpose_b ? 0 : 1],
                  .a = transpose_a ? Product::Strides{1, a[1]} : Product::Strides{a[1], 1},
                  .b = transpose_b ? Product::Strides{1, b[1]} : Product::Strides{b[1], 1},
                  .alpha = node.attributes().real("alpha", 1),
                  .beta = node.attributes().real("beta", 1)};
  const int64_t b_rows = b[transpose_b ? 1 : 0];
  if (b_rows != product.depth) return depths_differ(node, product.depth, b_rows);
  product.output = {product.rows, product.columns};
  if (!node.has_input(2)) return product;
  const Shape& c = node.input(2).shape;
  if (!broadcasts_to(c, product.output)) {
    return invalid("C has shape {}, which does not broadcast to {}", to_string(c), to_string(product.output));
  }
  const Shape strides = broadcast_strides(c, product.output);
  if (product.beta != 0) product.c = {strides[0], strides[1]};
  return product;
}

bool is_small_integer(float value) { return std::abs(value) <= 0x1p31f && value == std::trunc(value); }

Result<Types> infer_product(const NodeFacts& node) {
  using enum DType;
  CUELIGHT_TRY(expect_inputs(node, {kFloat32, kFloat64, kInt32, kInt64, kUint32, kUint64}));
  CUELIGHT_ASSIGN(Product product, product_of(node));
  const DType dtype = node.input(0).dtype;
  // ONNX does not say how such a product would be rounded.
  if (!is_floating(dtype) &&
      !(is_small_integer(product.alpha) && (!product.c || is_small_integer(product.beta)))) {
    return unsupported("with {} inputs, alpha and beta must be whole numbers within 2^31, not {} and {}",
                       name_of(dtype), product.alpha, product.beta);
  }
  return Types{{dtype, std::move(product.output)}};
}

}  // namespace

double product_multiply_adds(const NodeFacts& node, const TensorType& output) {
  const Shape& a = node.input(0).shape;
  const int64_t depth = node.attributes().integer("transA", 0) != 0 ? a.front() : a.back();
  return static_cast<double>(output.size()) * static_cast<double>(depth);
}

void Product::stack_rows() {
  if (std::ranges::any_of(b_batch_strides, [](int64_t stride) { return stride != 0; })) return;
  rows *= element_count(batch);
  batch = a_batch_strides = b_batch_strides = {};
}

Result<Product> product_of(const NodeFacts& node) {
  return node.node().op == "Gemm" ? gemm_product(node) : matmul_product(node);
}

void add_matmul_rules(Rules& rules) {
  rules.push_back(
      {.name = "MatMul", .inputs = {2, 2}, .infer = infer_product, .multiply_adds = product_multiply_adds});
  rules.push_back({.name = "Gemm",
                   .since = 7,
                   .inputs = {2, 3},
                   .attributes = {{"alpha", kFloat}, {"beta", kFloat}, {"transA", kInt}, {"transB", kInt}},
                   .infer = infer_product,
                   .multiply_adds = product_multiply_adds});
}

}  // namespace cuelight
