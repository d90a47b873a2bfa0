#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> generated_output(const NodeFacts& node, Shape shape) {
  CUELIGHT_ASSIGN(const DType dtype, element_type_attribute(node, "output_datatype", DType::kFloat32));
  return one_output(dtype, std::move(shape));
}

Result<Types> infer_cosine_window(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const int64_t size, single_integer(node, 0, "size"));
  return generated_output(node, {size});
}

Result<Types> infer_mel_weights(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const int64_t bands, single_integer(node, 0, "num_mel_bins"));
  CUELIGHT_ASSIGN(const int64_t length, single_integer(node, 1, "dft_length"));
  if (length < 0) return invalid("dft_length is {}, but may not be negative", length);
  CUELIGHT_TRY(expect_one_element(node, {2, 3, 4}));
  return generated_output(node, {length / 2 + 1, bands});
}

}  // namespace

void add_windows_rules(Rules& rules) {
  for (const std::string_view name : {"HannWindow", "HammingWindow", "BlackmanWindow"}) {
    rules.push_back({.name = name,
                     .since = 17,
                     .attributes = {{"output_datatype", kInt}, {"periodic", kInt}},
                     .infer = infer_cosine_window,
                     .shape_inputs = {0}});
  }
  rules.push_back({.name = "MelWeightMatrix",
                   .since = 17,
                   .inputs = {5, 5},
                   .attributes = {{"output_datatype", kInt}},
                   .infer = infer_mel_weights,
                   .shape_inputs = {0, 1}});
}

}  // namespace cuelight
