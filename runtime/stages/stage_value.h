#pragma once

#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {

// A value between two stages: a tensor, a sequence, or nothing.
class StageValue {
 public:
  StageValue();
  explicit StageValue(Tensor tensor) : tensor_(std::move(tensor)) {}
  static StageValue sequence_of(std::vector<Tensor> elements);

  // From and to the one tensor that callers, links and subscribers know it as.
  static Result<StageValue> unpacked(const Tensor& tensor);
  Result<Tensor> packed() const;

  bool is_nothing() const { return !is_sequence() && tensor_.dtype() == DType::kNothing; }
  bool is_sequence() const { return elements_ != nullptr; }
  // Of a tensor.
  int64_t rank() const { return tensor_.type().rank(); }
  // These fail if it is something else. `role` names it.
  Result<Tensor> tensor(std::string_view role) const;
  Result<std::span<const Tensor>> elements(std::string_view role) const;
  // The one element of an integer or boolean tensor.
  Result<int64_t> integer(std::string_view role) const;

  // Of a sequence. It takes constant time unless another has been made from this one in the same way.
  StageValue with_last(Tensor element) const;
  // Of a sequence that has one. It takes constant time.
  StageValue without_last() const;

  // Charges this thread's budget for the list of a sequence, which may name one tensor many times.
  Status count_list() const;

  bool is_known = false;  // The schedule of the stage that made it had its data, so later ones have it too.
  bool is_fresh = false;  // Its bytes were allocated for it by this run.

 private:
  struct List {
    explicit List(std::vector<Tensor> elements) : tensors(std::move(elements)) {}
    std::vector<Tensor> tensors;
    MemoryCharge charge;
  };

  std::string_view kind() const;

  Tensor tensor_;
  // A sequence is the first `length_` of these. Those that it grew into share them.
  std::shared_ptr<List> elements_;
  size_t length_ = 0;
};

using StageValues = std::vector<StageValue>;

}  // namespace cuelight
