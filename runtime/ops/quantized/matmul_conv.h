#pragma once

#include "cuelight/runtime/ops/matrix/matmul.h"

namespace cuelight {

// Where the four integer products have their inputs. The left factor, a or x, is always the first.
struct IntegerInputs {
  static constexpr size_t kNone = SIZE_MAX;
  size_t a_scale = kNone, a_zero = kNone;
  size_t b = kNone, b_scale = kNone, b_zero = kNone;
  size_t y_scale = kNone, y_zero = kNone;
  size_t bias = kNone;

  bool requantizes() const { return y_scale != kNone; }
};
IntegerInputs integer_inputs(const NodeFacts& node);

// Of MatMulInteger or QLinearMatMul.
Result<Product> integer_product_of(const NodeFacts& node);

enum class ProductSide : uint8_t { kLeft, kRight };
// The strides of a scale or zero point over the product's batch axes, and then over the rows of the left
// factor or the columns of the right one.
Result<Shape> parameter_strides(const NodeFacts& node, size_t input, const Product& product,
                                ProductSide factor);

}  // namespace cuelight
