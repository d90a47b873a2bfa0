#pragma once

#include <optional>

#include "cuelight/devices/cpu/kernel.h"
#include "support/tensors.h"

// Runs one rule and its CPU kernel, with no compiler around them. Tensors go in and come out in ONNX's
// layout.

namespace cuelight::test {

struct Call {
  std::string op;
  std::vector<std::optional<Tensor>> inputs;
  std::vector<Attribute> attributes;
  int opset = 21;
  size_t outputs = 1;
  // The kernel sees the data of the inputs from this one on as constants, as well as the rule's shape inputs.
  size_t first_constant = SIZE_MAX;
  Form form;
  Layout layout = Layout::kPlain;         // Of the step, where the operator or form takes either.
  std::optional<TensorType> output_type;  // For a fused step, which has no rule.
  StopCheck stop_check;
};

Result<std::vector<Tensor>> run_all(const Call& call);
inline Tensor run(const Call& call) { return must(run_all(call))[0]; }

// Calls `body` once for each instruction set that this machine and the build share.
void for_each_instruction_set(const std::function<void()>& body);

}  // namespace cuelight::test
