#include "cuelight/devices/cpu/kernels/matrix/epilogue.h"

#include <cmath>
#include <utility>

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/matrix/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

struct Block {
  const float* bias;
  Rows<const float> residual, from;
  Rows<float> to;
  int64_t rows, columns;
};

// to = function(from + bias + residual)
template <class Function>
HWY_INLINE void map_block(Block block, Function function) {
  for (int64_t row = 0; row < block.rows; ++row) {
    const float* from = block.from.from(row, 0).data;
    const float* residual = block.residual.from(row, 0).data;
    float* to = block.to.from(row, 0).data;
    for_each_vector(block.columns, [&](int64_t column, int64_t count) CUELIGHT_INLINE_LAMBDA {
      Floats x = load_first(from + column, count);
      if (block.bias) x = hn::Add(x, load_first(block.bias + column, count));
      if (residual) x = hn::Add(x, load_first(residual + column, count));
      store_first(function(x), to + column, count);
    });
  }
}

HWY_INLINE Floats hard_sigmoid(Floats x, float alpha, float beta) {
  return clamp(hn::Add(hn::Mul(x, splat(alpha)), splat(beta)), splat(0), splat(1));
}

void finish_block(const Epilogue& epilogue, Rows<const float> from, Rows<float> to, int64_t rows,
                  int64_t columns) {
  using enum Activation::Kind;
  // Short rows would stall on each other's masked stores.
  if (!epilogue.bias && !epilogue.residual.data && from.stride == columns && to.stride == columns)
    columns *= std::exchange(rows, 1);
  const Block block{epilogue.bias, epilogue.residual, from, to, rows, columns};
  const bool is_relu = epilogue.activation.kind == kRelu;
  const float alpha = is_relu ? 0 : epilogue.activation.alpha;
  const float beta = is_relu ? INFINITY : epilogue.activation.beta;
  switch (epilogue.activation.kind) {
    case kNone:
      return map_block(block, [](Floats x) { return x; });
    case kRelu:
    case kClip:
      return map_block(block, [=](Floats x) { return clamp(x, splat(alpha), splat(beta)); });
    case kLeakyRelu:
      return map_block(
          block, [=](Floats x) { return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, splat(alpha)), x); });
    case kSigmoid:
      return map_block(block, [](Floats x) { return vector_sigmoid(x); });
    case kTanh:
      return map_block(block, [](Floats x) { return vector_tanh(x); });
    case kHardSigmoid:
      return map_block(block, [=](Floats x) { return hard_sigmoid(x, alpha, beta); });
    case kHardSwish:
      return map_block(block, [](Floats x) { return hn::Mul(x, hard_sigmoid(x, 1.f / 6, 0.5f)); });
    case kSilu:
      return map_block(block, [](Floats x) { return hn::Mul(x, vector_sigmoid(x)); });
    case kGelu:
      return map_block(block, [](Floats x) { return vector_gelu(x); });
    case kGeluTanh:
      return map_block(block, [](Floats x) { return vector_gelu_tanh(x); });
  }
}

void map_exp(const float* from, float* to, int64_t count) {
  map_block({nullptr, {}, {from}, {to}, 1, count}, [](Floats x) { return vector_exp(x); });
}

void map_erf(const float* from, float* to, int64_t count) {
  map_block({nullptr, {}, {from}, {to}, 1, count}, [](Floats x) { return vector_erf(x); });
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(finish_block);
HWY_EXPORT(map_exp);
HWY_EXPORT(map_erf);

void apply_epilogue(const Epilogue& epilogue, Rows<const float> from, Rows<float> to, int64_t rows,
                    int64_t columns) {
  HWY_DYNAMIC_DISPATCH(finish_block)(epilogue, from, to, rows, columns);
}

void apply_exp(const float* from, float* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(map_exp)(from, to, count);
}

void apply_erf(const float* from, float* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(map_erf)(from, to, count);
}

}  // namespace cuelight::cpu
#endif
