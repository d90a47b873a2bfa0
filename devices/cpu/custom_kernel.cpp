#include "cuelight/devices/cpu/custom_kernel.h"

#include "cuelight/devices/cpu/compute_scope.h"
#include "cuelight/runtime/custom/node_view.h"

namespace cuelight::cpu {
namespace {

constexpr int64_t kMostCustomSlices = int64_t{1} << 24;

// What the kernel needs of a binding, which does not outlive the kernel's making.
struct CustomStep {
  Node node;
  std::vector<Fact> facts;  // Without data.
  std::vector<const Fact*> inputs;
  Types outputs;
};

class CustomKernelCall final : public CustomNodeView {
 public:
  CustomKernelCall(const CustomStep& step, const Slice& slice)
      : CustomNodeView(step.node, step.inputs), step_(step), slice_(slice) {}

  int64_t slice() const override { return slice_.index; }

  // No exception of a stop goes through the user's code, which might catch it.
  bool is_stopped() override {
    try {
      if (!stopped_) stop_point();
    } catch (const Stopped& stopped) {
      stopped_ = stopped;
    }
    return stopped_.has_value();
  }

  void run() {
    const ComputeScope scope;  // Later kernels must not get the rounding or flushing that it may set.
    const Status computed = call_users_code([this] { step_.node.custom_rule->custom->compute(*this); });
    if (stopped_) throw Stopped{stopped_->error};
    if (!computed) slice_.fail(computed.error().message);
  }

 private:
  const std::byte* input_data(size_t index) const override { return slice_.in<std::byte>(index); }
  Output output_at(size_t index) const override {
    return {step_.outputs[index], slice_.out<std::byte>(index)};
  }

  const CustomStep& step_;
  const Slice& slice_;
  std::optional<Stopped> stopped_;
};

Result<int64_t> count_custom_slices(const Binding& binding) {
  const CustomOperator& op = *binding.node().custom_rule->custom;
  int64_t slices = 1;
  if (op.slices)
    CUELIGHT_TRY(
        call_users_code([&] { slices = op.slices(CustomNodeView(binding.node(), binding.inputs())); }));
  if (slices >= 1 && slices <= kMostCustomSlices) return slices;
  return invalid("the operator asks for {} slices, but may have 1 to {}", slices, kMostCustomSlices);
}

}  // namespace

Result<Kernel> make_custom_kernel(const Binding& binding) {
  if (!binding.writes_anything()) return Kernel{.slices = 0};
  CUELIGHT_ASSIGN(const int64_t slices, count_custom_slices(binding));
  const auto step = std::make_shared<CustomStep>();
  step->node = binding.node();
  step->facts.resize(binding.input_count());
  step->inputs.resize(binding.input_count());
  for (size_t index = 0; index < binding.input_count(); ++index) {
    if (!binding.has_input(index)) continue;
    step->facts[index].type = binding.input(index);
    step->inputs[index] = &step->facts[index];
  }
  step->outputs.resize(binding.output_count());
  for (size_t index = 0; index < binding.output_count(); ++index) {
    if (binding.has_output(index)) step->outputs[index] = binding.output(index);
  }
  return Kernel{.slices = slices,
                .run = [step](const Slice& slice) { CustomKernelCall(*step, slice).run(); }};
}

}  // namespace cuelight::cpu
