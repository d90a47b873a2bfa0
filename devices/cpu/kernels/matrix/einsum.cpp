#include "cuelight/runtime/ops/matrix/einsum.h"

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/matrix/contraction.h"
#include "cuelight/devices/cpu/kernels/matrix/factor.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"

namespace cuelight::cpu {
namespace {

// The results between the steps are in a core's scratch.
class EinsumSteps {
 public:
  EinsumSteps(const Binding& binding, const EinsumPlan& plan)
      : steps_(plan.steps),
        inputs_(binding.input_count()),
        width_(static_cast<int64_t>(size_of(binding.output(0).dtype))),
        shared_strides_(plan.tensors.size()) {
    for (const size_t label : plan.shared_labels) {
      shared_.push_back(plan.sizes[label]);
      for (size_t tensor = 0; tensor < plan.tensors.size(); ++tensor)
        shared_strides_[tensor].push_back(plan.tensors[tensor][label]);
    }
    contractions_.reserve(steps_.size());
    results_at_.reserve(steps_.size());
    for (size_t index = 0; index < steps_.size(); ++index) {
      contractions_.push_back(
          make_contraction(binding.output(0).dtype, axes_of(plan, index), steps_[index].right ? 2 : 1));
      working_bytes_ = std::max(working_bytes_, contractions_.back().scratch_bytes);
      results_at_.push_back(working_at_);
      if (index + 1 < steps_.size())
        working_at_ += whole_lines(steps_[index].elements) * std::max<int64_t>(width_, 4);
    }
  }

  // One step is cut into its parts. A chain is cut only by its shared labels, as cores cannot wait for each
  // other.
  Kernel kernel(double multiply_adds) const {
    const int64_t chains = element_count(shared_);
    const double chains_per_slice = kElementsPerSlice / (multiply_adds / static_cast<double>(chains) + 1);
    const bool is_chain = steps_.size() > 1;
    const auto body = [*this, is_chain](const Slice& slice, int64_t begin, int64_t end) {
      if (!is_chain) return contractions_[0].run(operands(slice, 0, 0), begin, end);
      for (int64_t chain = begin; chain < end; ++chain) run_chain(slice, chain);
    };
    return over_range(is_chain ? chains : contractions_[0].parts,
                      is_chain ? static_cast<int64_t>(chains_per_slice) : contractions_[0].parts_per_slice,
                      body)
        .with_scratch(working_at_ + working_bytes_);
  }

 private:
  std::vector<ContractedAxis> axes_of(const EinsumPlan& plan, size_t index) const {
    const EinsumPlan::Step& step = steps_[index];
    std::vector<ContractedAxis> axes;
    for (size_t label = 0; label < plan.sizes.size(); ++label) {
      const ContractedAxis axis{plan.sizes[label], plan.tensors[step.left][label],
                                step.right ? plan.tensors[*step.right][label] : 0,
                                plan.tensors[inputs_ + index][label]};
      if ((axis.left != 0 || axis.right != 0) && !std::ranges::count(plan.shared_labels, label))
        axes.push_back(axis);
    }
    return axes;
  }

  void run_chain(const Slice& slice, int64_t chain) const {
    for (size_t index = 0; index < steps_.size(); ++index) {
      const Contraction& step = contractions_[index];
      const Contraction::Operands at = operands(slice, index, chain);
      const int64_t grain = std::max<int64_t>(step.parts_per_slice, 1);
      for (int64_t part = 0; part < step.parts; part += grain) {
        if (part > 0) stop_point();
        step.run(at, part, std::min(step.parts, part + grain));
      }
    }
  }

  Contraction::Operands operands(const Slice& slice, size_t index, int64_t chain) const {
    const auto offset = [&](size_t tensor) {
      return strided_offset(chain, shared_, shared_strides_[tensor]) * width_;
    };
    const auto source = [&](size_t tensor) -> const std::byte* {
      return tensor < inputs_ ? slice.in<std::byte>(tensor) + offset(tensor)
                              : slice.scratch + results_at_[tensor - inputs_];
    };
    const EinsumPlan::Step& step = steps_[index];
    return {source(step.left), step.right ? source(*step.right) : nullptr,
            index + 1 < steps_.size() ? slice.scratch + results_at_[index]
                                      : slice.out<std::byte>(0) + offset(inputs_ + index),
            slice.scratch + working_at_};
  }

  std::vector<EinsumPlan::Step> steps_;
  size_t inputs_;
  int64_t width_;
  Shape shared_;                       // The sizes of the shared labels,
  std::vector<Shape> shared_strides_;  // and each tensor's strides for them.
  std::vector<Contraction> contractions_;
  Shape results_at_;  // In bytes.
  int64_t working_at_ = 0;
  size_t working_bytes_ = 0;
};

Result<Kernel> make_einsum(const Binding& binding) {
  CUELIGHT_ASSIGN(const EinsumPlan plan, plan_einsum(binding));
  if (plan.steps.empty()) return fill_kernel(binding.output(0), {});
  return EinsumSteps(binding, plan).kernel(plan.multiply_adds);
}

}  // namespace

void add_einsum_kernels(Kernels& kernels) { kernels["Einsum"] = make_einsum; }

}  // namespace cuelight::cpu
