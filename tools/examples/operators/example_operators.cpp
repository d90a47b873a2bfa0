// A library with the custom operator com.example.Cube: y = scale * x³.
//
//   cuelight worker --listen 127.0.0.1:7000 --operators libexample_operators.so &
//   cuelight run cube.onnx -i x.npy --workers 127.0.0.1:7000 --operators libexample_operators.so

#include "cuelight/runtime/custom/operator.h"

namespace {

std::vector<cuelight::CustomType> infer_cube(const cuelight::CustomNode& node) {
  const cuelight::CustomType x = node.input_type(0);
  if (x.dtype != cuelight::DType::kFloat32) throw std::invalid_argument("its input must be float32");
  return {x};
}

void compute_cube(cuelight::CustomCall& call) {
  const auto scale = call.attribute<float>("scale", 1.0F);
  const std::span<const float> x = call.input<float>(0);
  const std::span<float> y = call.output<float>(0);
  for (size_t i = 0; i < x.size(); ++i) y[i] = scale * x[i] * x[i] * x[i];
}

}  // namespace

CUELIGHT_OPERATORS(operators) {
  operators.push_back(
      {.name = "com.example.Cube", .attributes = {"scale"}, .infer = infer_cube, .compute = compute_cube});
}
