// The library of custom operators that the tests load. Their domain is "test".

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "cuelight/runtime/custom/operator.h"

namespace {

using namespace cuelight;
using Types = std::vector<CustomType>;

Types same_type(const CustomNode& node) { return {node.input_type(0)}; }

// Each row is a slice.
void power(CustomCall& call) {
  const auto exponent = call.attribute<int64_t>("exponent");
  const int64_t width = call.input_type(0).shape.back();
  const std::span<const float> x = call.input<float>(0).subspan(call.slice() * width, width);
  const std::span<float> y = call.output<float>(0).subspan(call.slice() * width, width);
  for (int64_t i = 0; i < width; ++i) {
    y[i] = call.has_input(2) ? call.input<float>(2)[0] : 1;
    for (int64_t step = 0; step < exponent; ++step) y[i] *= x[i];
  }
}

void copy(CustomCall& call) {
  const DType dtype = call.input_type(0).dtype;
  const std::span<const std::byte> x = call.input_bytes(0, dtype);
  std::memcpy(call.output_bytes(0, dtype).data(), x.data(), x.size());
}

void count_up(CustomCall& call) {
  int64_t next = 0;
  for (int64_t& element : call.output<int64_t>(0)) element = next++;
}

void keep_positive(CustomCall& call) {
  std::vector<float> kept;
  for (const float x : call.input<float>(0)) {
    if (x > 0) kept.push_back(x);
  }
  call.make_output(0, {DType::kFloat32, {std::ssize(kept)}});
  std::copy(kept.begin(), kept.end(), call.output<float>(0).begin());
}

Types infer_wrongly(const CustomNode& node) {
  const auto how = node.attribute<std::string_view>("how");
  if (how == "rule throws") throw std::runtime_error("no such shape");
  if (how == "rule reads data") node.input<float>(0);
  if (how == "no type") return {};
  if (how == "negative size") return {{DType::kFloat32, {-1}}};
  if (how == "unknown type") return {{static_cast<DType>(99), {1}}};
  if (how == "undeclared type") return {{DType::kInt32, {1}}};
  return same_type(node);
}

void compute_wrongly(CustomCall& call) {
  const auto how = call.attribute<std::string_view>("how");
  if (how == "kernel throws") throw std::runtime_error("no such value");
  if (how == "throws a number") throw 7;
  if (how == "output type") call.output<double>(0);
  if (how == "input type") call.input<int64_t>(0);
  if (how == "absent input") call.input<float>(1);
  if (how == "attribute kind") call.attribute<float>("how");
  if (how == "makes an output") call.make_output(0, call.input_type(0));
  while (how == "endless" && !call.is_stopped()) {
  }
}

}  // namespace

CUELIGHT_OPERATORS(operators) {
  if (std::getenv("SAMPLE_OPERATORS_PRINT"))
    std::puts("loading the operators");  // A local worker's parent must not take this for its answer.
  std::fflush(stdout);
  operators.push_back({.name = "test.Power",
                       .inputs = {1, 3},
                       .attributes = {"exponent"},
                       .infer = same_type,
                       .slices = [](const CustomNode& node) { return node.input_type(0).shape.at(0); },
                       .compute = power});
  operators.push_back({.name = "test.Copy", .since = 2, .infer = same_type, .compute = copy});
  operators.push_back({.name = "test.Iota",
                       .infer =
                           [](const CustomNode& node) {
                             return Types{{DType::kInt64, {node.input<int64_t>(0)[0]}}};
                           },
                       .shape_inputs = {0},
                       .compute = count_up});
  operators.push_back({.name = "test.Count",
                       .inputs = {0, 1},
                       .infer =
                           [](const CustomNode&) {
                             return Types{{DType::kInt64, {1}}};
                           },
                       .compute = [count = std::make_shared<std::atomic<int64_t>>()](
                                      CustomCall& call) { call.output<int64_t>(0)[0] = ++*count; }});
  operators.push_back({.name = "test.Positive", .compute = keep_positive});
  operators.push_back(
      {.name = "test.Wrong", .attributes = {"how"}, .infer = infer_wrongly, .compute = compute_wrongly});
  operators.push_back({.name = "test.WrongOnHost", .attributes = {"how"}, .compute = compute_wrongly});
}
