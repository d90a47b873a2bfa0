#include "cuelight/runtime/stages/sequences.h"

#include <map>

#include "cuelight/runtime/ops/common/checks.h"
#include "cuelight/runtime/stages/slices.h"
#include "cuelight/runtime/tensor/sequence.h"

namespace cuelight {
namespace {

struct SequenceCall {
  const Node& node;
  const StageValues& inputs;
  const StopCheck& stop_check;

  bool has_input(size_t slot) const { return slot < inputs.size() && node.inputs[slot] != kNoValue; }
  Result<std::span<const Tensor>> elements() const { return inputs[0].elements("its first input"); }

  // Counted from the front. `last` is the highest there may be, and what stands if it is omitted.
  Result<int64_t> position(size_t slot, int64_t length, int64_t last) const {
    CUELIGHT_ASSIGN(const int64_t given, has_input(slot) ? inputs[slot].integer("the position") : last);
    if (given < -length || given > last || last < 0)
      return invalid("position {} is out of range for a sequence of {} tensors", given, length);
    return given < 0 ? given + length : given;
  }
};

Result<StageValue> construct_sequence(const SequenceCall& call) {
  std::vector<Tensor> elements;
  elements.reserve(call.inputs.size());
  for (const StageValue& input : call.inputs) {
    CUELIGHT_ASSIGN(Tensor element, input.tensor("an input"));
    CUELIGHT_TRY(check_new_element(elements, element));
    elements.push_back(std::move(element));
  }
  return StageValue::sequence_of(std::move(elements));
}

Result<StageValue> insert_element(const SequenceCall& call) {
  CUELIGHT_ASSIGN(const auto elements, call.elements());
  CUELIGHT_ASSIGN(Tensor element, call.inputs[1].tensor("its second input"));
  CUELIGHT_TRY(check_new_element(elements, element));
  CUELIGHT_ASSIGN(const int64_t position, call.position(2, std::ssize(elements), std::ssize(elements)));
  if (position == std::ssize(elements)) return call.inputs[0].with_last(std::move(element));
  std::vector<Tensor> longer(elements.begin(), elements.end());
  longer.insert(longer.begin() + position, std::move(element));
  return StageValue::sequence_of(std::move(longer));
}

Result<StageValue> erase_element(const SequenceCall& call) {
  CUELIGHT_ASSIGN(const auto elements, call.elements());
  CUELIGHT_ASSIGN(const int64_t position, call.position(1, std::ssize(elements), std::ssize(elements) - 1));
  if (position == std::ssize(elements) - 1) return call.inputs[0].without_last();
  std::vector<Tensor> shorter(elements.begin(), elements.end());
  shorter.erase(shorter.begin() + position);
  return StageValue::sequence_of(std::move(shorter));
}

Result<StageValue> element_at(const SequenceCall& call) {
  CUELIGHT_ASSIGN(const auto elements, call.elements());
  CUELIGHT_ASSIGN(const int64_t position, call.position(1, std::ssize(elements), std::ssize(elements) - 1));
  return StageValue(elements[position]);
}

Result<StageValue> sequence_length(const SequenceCall& call) {
  CUELIGHT_ASSIGN(const auto elements, call.elements());
  CUELIGHT_ASSIGN(Tensor length, Tensor::of<int64_t>({}, {std::ssize(elements)}));
  return StageValue(std::move(length));
}

Result<std::vector<int64_t>> split_lengths(const SequenceCall& call, int64_t size) {
  int64_t each = 1;
  if (call.has_input(1)) {
    CUELIGHT_ASSIGN(const Tensor split, call.inputs[1].tensor("the split"));
    const Fact fact{split.type(), split};
    const Fact* input = &fact;
    CUELIGHT_ASSIGN(std::vector<int64_t> lengths, constant_integers({call.node, {&input, 1}}, 0));
    if (split.type().rank() > 0 && !lengths.empty()) {
      int64_t left = size;
      for (const int64_t length : lengths) left = length < 0 || length > left ? -1 : left - length;
      if (left != 0) return invalid("the split does not add up to the axis's size of {}", size);
      return lengths;
    }
    if (!lengths.empty()) each = lengths[0];
    if (each < 1) return invalid("the split is {}, but must be 1 or more", each);
  }
  if (std::cmp_greater(size / each, kMaxSequenceLength))
    return invalid("the sequence would be past the limit of {} tensors", kMaxSequenceLength);
  CUELIGHT_TRY(MemoryCharge().cover(size / each * kTensorOverheadBytes));  // Before any list is made.
  std::vector<int64_t> lengths(size / each, each);
  if (size % each != 0) lengths.push_back(size % each);
  return lengths;
}

// Whether keepdims counts. PyTorch writes unbind with a split of 1, beside which ONNX's text would ignore it.
bool unbinds(const SequenceCall& call) {
  if (!call.has_input(1)) return true;
  const Tensor split = *call.inputs[1].tensor({});
  return split.size() == 0 || (split.shape().empty() && split.as_double(0) == 1);
}

Result<StageValue> split_to_sequence(const SequenceCall& call) {
  CUELIGHT_ASSIGN(const Tensor whole, call.inputs[0].tensor("its first input"));
  CUELIGHT_ASSIGN(const int64_t axis,
                  normalize_axis(call.node.attributes.integer("axis", 0), whole.type().rank()));
  CUELIGHT_ASSIGN(const std::vector<int64_t> lengths, split_lengths(call, whole.shape()[axis]));
  const bool keeps_axis = call.node.attributes.integer("keepdims", 1) != 0 || !unbinds(call);
  std::vector<Tensor> elements;
  elements.reserve(lengths.size());
  int64_t first = 0;
  for (const int64_t length : lengths) {
    CUELIGHT_TRY(call.stop_check());
    CUELIGHT_ASSIGN(elements.emplace_back(), keeps_axis
                                                 ? slice_of(whole, axis, first, length, call.stop_check)
                                                 : row_of(whole, axis, first, call.stop_check));
    first += length;
  }
  return StageValue::sequence_of(std::move(elements));
}

Result<StageValue> concat_from_sequence(const SequenceCall& call) {
  CUELIGHT_ASSIGN(const auto elements, call.elements());
  if (elements.empty()) return invalid("the sequence is empty, so the result has no shape");
  const bool stacks = call.node.attributes.integer("new_axis", 0) != 0;
  const int64_t axis = call.node.attributes.integer("axis", 0);
  CUELIGHT_ASSIGN(Tensor joined,
                  (stacks ? stack_rows : concatenate)(elements, axis, "element", call.stop_check));
  StageValue result(std::move(joined));
  result.is_fresh = true;
  return result;
}

Result<StageValue> pass_through(const SequenceCall& call) {
  return call.has_input(0) ? call.inputs[0] : StageValue();
}

Result<StageValue> has_element(const SequenceCall& call) {
  const std::byte has{call.has_input(0) && !call.inputs[0].is_nothing()};
  CUELIGHT_ASSIGN(Tensor answer, Tensor::copy_of({DType::kBool, {}}, {&has, 1}));
  return StageValue(std::move(answer));
}

Result<StageValue> get_element(const SequenceCall& call) {
  if (call.inputs[0].is_nothing()) return invalid("the optional is empty");
  return call.inputs[0];
}

}  // namespace

Result<StageValue> run_sequence_op(const Node& node, const StageValues& inputs, const StopCheck& stop_check) {
  static const std::map<std::string_view, Result<StageValue> (*)(const SequenceCall&)> kOperators = {
      {"ConcatFromSequence", concat_from_sequence},
      {"Identity", pass_through},
      {"Optional", pass_through},
      {"OptionalGetElement", get_element},
      {"OptionalHasElement", has_element},
      {"SequenceAt", element_at},
      {"SequenceConstruct", construct_sequence},
      {"SequenceEmpty", construct_sequence},
      {"SequenceErase", erase_element},
      {"SequenceInsert", insert_element},
      {"SequenceLength", sequence_length},
      {"SplitToSequence", split_to_sequence}};
  const auto found = kOperators.find(node.op);
  if (found == kOperators.end()) return invalid("it cannot run between two stages");
  return found->second({node, inputs, stop_check});
}

}  // namespace cuelight
