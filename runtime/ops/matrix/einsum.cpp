#include "cuelight/runtime/ops/matrix/einsum.h"

#include <numeric>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

// As in NumPy. Choosing the order takes time with the cube of their number.
constexpr size_t kMostEinsumInputs = 64;

// Contracts next whichever two tensors give the smallest result.
class ContractionOrder {
 public:
  explicit ContractionOrder(EinsumPlan plan)
      : plan_(std::move(plan)), output_(plan_.tensors.back()), users_(plan_.sizes.size()) {
    plan_.tensors.pop_back();
    waiting_.resize(plan_.tensors.size());
    std::iota(waiting_.begin(), waiting_.end(), 0);
    for (size_t label = 0; label < users_.size(); ++label) {
      for (const size_t tensor : waiting_) users_[label] += has(tensor, label);
      if (output_[label] != 0) ++users_[label];
      if (plan_.sizes[label] > 1) labels_.push_back(label);
    }
  }

  Result<EinsumPlan> finish() && {
    const size_t inputs = waiting_.size();
    // What only one tensor has is summed before anything multiplies it.
    std::vector<size_t> to_reduce = waiting_;
    std::erase_if(to_reduce, [&](size_t tensor) {
      return inputs > 1 && std::ranges::none_of(labels_, [&](size_t label) {
               return has(tensor, label) && users_[label] == 1;
             });
    });
    if (inputs - 1 + to_reduce.size() > 1) share_labels();
    for (const size_t tensor : to_reduce) CUELIGHT_TRY(add({tensor}));
    while (waiting_.size() > 1) CUELIGHT_TRY(add(best_pair()));
    plan_.tensors.back() = output_;
    for (const size_t label : plan_.shared_labels)
      plan_.multiply_adds *= static_cast<double>(plan_.sizes[label]);
    return std::move(plan_);
  }

 private:
  using Step = EinsumPlan::Step;

  int has(size_t tensor, size_t label) const { return plan_.tensors[tensor][label] != 0 ? 1 : 0; }
  int uses(const Step& step, size_t label) const {
    return has(step.left, label) + (step.right ? has(*step.right, label) : 0);
  }
  bool keeps(const Step& step, size_t label) const {
    return uses(step, label) > 0 && users_[label] > uses(step, label);
  }

  void share_labels() {
    const auto is_shared = [&](size_t label) { return users_[label] > std::ssize(waiting_); };
    std::ranges::copy_if(labels_, std::back_inserter(plan_.shared_labels), is_shared);
    std::erase_if(labels_, is_shared);
  }

  // The size of its result, and its multiply-adds.
  std::pair<double, double> cost(const Step& step) const {
    std::pair<double, double> cost{1, 1};
    for (const size_t label : labels_) {
      const auto size = static_cast<double>(plan_.sizes[label]);
      if (keeps(step, label)) cost.first *= size;
      if (uses(step, label) > 0) cost.second *= size;
    }
    return cost;
  }

  Step best_pair() const {
    Step best{waiting_[0], waiting_[1]};
    auto least = cost(best);
    for (size_t second = 2; second < waiting_.size(); ++second) {
      for (size_t first = 0; first < second; ++first) {
        const Step step{waiting_[first], waiting_[second]};
        if (const auto own = cost(step); own < least) std::tie(best, least) = std::pair(step, own);
      }
    }
    return best;
  }

  Status add(Step step) {
    const auto [elements, multiply_adds] = cost(step);
    if (std::max(elements * sizeof(double), multiply_adds / elements) > static_cast<double>(kMaxTensorBytes))
      return unsupported("a partial result is past the limit of 1 TiB for one tensor");
    plan_.multiply_adds += multiply_adds;
    EinsumPlan::Strides strides(users_.size());
    step.elements = 1;
    for (const size_t label : labels_) {
      const bool is_kept = keeps(step, label);
      users_[label] -= uses(step, label);
      if (!is_kept) continue;
      ++users_[label];
      strides[label] = step.elements;
      step.elements *= plan_.sizes[label];
    }
    std::erase_if(waiting_, [&](size_t tensor) { return tensor == step.left || tensor == step.right; });
    waiting_.push_back(plan_.tensors.size());
    plan_.tensors.push_back(std::move(strides));
    plan_.steps.push_back(step);
    return {};
  }

  EinsumPlan plan_;
  EinsumPlan::Strides output_;
  std::vector<int> users_;       // Of each label: the waiting tensors, and the output.
  std::vector<size_t> labels_;   // Those that the steps loop over.
  std::vector<size_t> waiting_;  // Tensors that no step has read yet.
};

Result<Types> infer_einsum(const NodeFacts& node) {
  CUELIGHT_TRY(expect_numbers(node));
  CUELIGHT_ASSIGN(EinsumPlan plan, plan_einsum(node));
  return one_output(node.input(0).dtype, std::move(plan.output));
}

double einsum_multiply_adds(const NodeFacts& node, const TensorType&) {
  return plan_einsum(node)->multiply_adds;
}

}  // namespace

Result<EinsumPlan> plan_einsum(const NodeFacts& node) {
  if (node.input_count() > kMostEinsumInputs)
    return unsupported("it has {} inputs, and the limit is {}", node.input_count(), kMostEinsumInputs);
  CUELIGHT_ASSIGN(EinsumPlan plan, read_equation(node));
  if (std::ranges::count(plan.sizes, 0) > 0) return plan;
  return ContractionOrder(std::move(plan)).finish();
}

void add_einsum_rules(Rules& rules) {
  rules.push_back({.name = "Einsum",
                   .since = 12,
                   .inputs = {1, kVariadic},
                   .attributes = {{"equation", kString, true}},
                   .infer = infer_einsum,
                   .multiply_adds = einsum_multiply_adds});
}

}  // namespace cuelight
