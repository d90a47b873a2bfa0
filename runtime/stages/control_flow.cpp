#include "cuelight/runtime/stages/control_flow.h"

#include "cuelight/runtime/ops/common/checks.h"
#include "cuelight/runtime/ops/control/bodies.h"
#include "cuelight/runtime/ops/text/string_output.h"
#include "cuelight/runtime/stages/slices.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/sequence.h"

namespace cuelight {
namespace {

// What each iteration gave for the last outputs of a body, those that are not carried on.
class Collected {
 public:
  Collected(const Body& body, size_t first, const BodyCallbacks& calls)
      : body_(body), first_(first), calls_(calls), rows_(body.outputs.size() - first) {}

  size_t count() const { return rows_.size(); }
  std::vector<Tensor>& rows(size_t output) { return rows_[output]; }

  // Leaves the others in `outputs`.
  Status take_from(StageValues& outputs) {
    for (size_t output = 0; output < count(); ++output) {
      Result<Tensor> row = outputs[first_ + output].tensor("it");
      const Status fits = row ? check_new_element(rows_[output], *row) : Failure(row.error());
      if (!fits) return naming(output, fits.error());
      rows_[output].push_back(std::move(*row));
    }
    outputs.resize(first_);
    if (rows_.empty()) return {};
    const Status fits = charge_.cover(count() * rows_[0].capacity() * kTensorOverheadBytes);
    return fits ? fits : within(fmt::format("the rows of {} iterations", rows_[0].size()), fits.error());
  }

  Result<StageValue> stacked(size_t output, int64_t axis) {
    Result<Tensor> whole = stack(output, axis);
    if (!whole) return naming(output, whole.error());
    StageValue result(std::move(*whole));
    result.is_fresh = true;
    return result;
  }

 private:
  Result<Tensor> stack(size_t output, int64_t axis) {
    const std::vector<Tensor> rows = std::move(rows_[output]);
    if (!rows.empty()) return stack_rows(rows, axis, "iteration", calls_.stop_check);
    const Port& declared = body_.outputs[first_ + output];
    const bool is_fixed =
        declared.dtype && declared.dims && std::ranges::all_of(*declared.dims, &Dim::is_fixed);
    if (!is_fixed && inferred_.empty()) inferred_ = calls_.infer();
    TensorType type;
    if (!is_fixed && inferred_[first_ + output]) {
      type = inferred_[first_ + output]->type;
    } else {
      if (!declared.dtype)
        return invalid("there was no iteration, and the body declares no element type for it");
      if (!declared.dims) return Tensor::allocate({*declared.dtype, {0}});
      type.dtype = *declared.dtype;
      std::ranges::transform(*declared.dims, std::back_inserter(type.shape), &Dim::min);
    }
    CUELIGHT_ASSIGN(axis, normalize_axis(axis, type.rank() + 1));
    type.shape.insert(type.shape.begin() + axis, 0);
    return Tensor::allocate(type);
  }

  Failure naming(size_t output, const Error& error) const {
    return within(fmt::format("the body's output '{}'", printable(body_.outputs[first_ + output].name)),
                  error);
  }

  const Body& body_;
  size_t first_;
  const BodyCallbacks& calls_;
  MaybeFacts inferred_;
  std::vector<std::vector<Tensor>> rows_;
  MemoryCharge charge_;  // For the lists, which may name one tensor many times.
};

Result<StageValues> run_if(const Node& node, const StageValues& inputs, const BodyCallbacks& calls) {
  CUELIGHT_ASSIGN(const int64_t condition, inputs[0].integer("the condition"));
  const std::string_view taken = condition ? "then_branch" : "else_branch";
  return calls.run(*std::ranges::find(node.bodies, taken, &Body::name), std::nullopt, {});
}

Result<StageValues> run_loop(const Node& node, StageValues inputs, const BodyCallbacks& calls) {
  const Body& body = node.bodies[0];
  CUELIGHT_ASSIGN(const int64_t trips,
                  node.inputs[0] == kNoValue ? INT64_MAX : inputs[0].integer("the trip count"));
  StageValues carried(std::move_iterator(inputs.begin() + 1),
                      std::move_iterator(inputs.end()));  // The condition first.
  if (node.inputs[1] == kNoValue) {
    static constexpr bool kTrue = true;
    carried[0] = StageValue(Tensor({DType::kBool, {}}, &kTrue));
  }
  const int64_t* condition_rank = node.attributes.find<int64_t>(kConditionRank);
  Collected collected(body, carried.size(), calls);
  for (int64_t iteration = 0; iteration < trips; ++iteration) {
    // Also where the node has no first condition: that is how exporters write a `for` with a `break`.
    CUELIGHT_ASSIGN(const int64_t goes_on, carried[0].integer("the condition"));
    if (!goes_on) break;
    if (condition_rank && carried[0].rank() != *condition_rank)
      carried[0] = StageValue(carried[0].tensor({})->reshaped(Shape(*condition_rank > 0 ? 1 : 0, 1)));
    CUELIGHT_ASSIGN(carried, calls.run(body, iteration, std::move(carried)));
    CUELIGHT_TRY(collected.take_from(carried));
  }
  carried.erase(carried.begin());
  for (size_t output = 0; output < collected.count(); ++output) {
    CUELIGHT_ASSIGN(carried.emplace_back(), collected.stacked(output, 0));
  }
  return carried;
}

Result<std::vector<int64_t>> one_for_each(const Node& node, std::string_view attribute, size_t count) {
  std::vector<int64_t> listed = node.attributes.integers(attribute, std::vector<int64_t>(count));
  if (listed.size() != count)
    return invalid("{} has {} entries, but must have {}", attribute, listed.size(), count);
  return listed;
}

// `inputs` are the states and then what is scanned. Iterations are numbered from `first_iteration`.
Result<StageValues> scan_once(const Node& node, StageValues inputs, const BodyCallbacks& calls,
                              int64_t first_iteration) {
  const auto count = static_cast<size_t>(node.attributes.integer("num_scan_inputs", 1));
  const size_t states = inputs.size() - count;
  Collected collected(node.bodies[0], states, calls);
  CUELIGHT_ASSIGN(std::vector<int64_t> axes, one_for_each(node, "scan_input_axes", count));
  CUELIGHT_ASSIGN(const auto reads_backwards,
                  one_for_each(node, is_batched_scan(node) ? "directions" : "scan_input_directions", count));
  CUELIGHT_ASSIGN(const auto output_axes, one_for_each(node, "scan_output_axes", collected.count()));
  CUELIGHT_ASSIGN(const auto writes_backwards,
                  one_for_each(node, "scan_output_directions", collected.count()));

  std::vector<Tensor> scanned(count);
  int64_t length = 0;
  for (size_t index = 0; index < count; ++index) {
    CUELIGHT_ASSIGN(scanned[index], inputs[states + index].tensor("a scanned input"));
    CUELIGHT_ASSIGN(axes[index], normalize_axis(axes[index], scanned[index].type().rank()));
    const int64_t size = scanned[index].shape()[axes[index]];
    if (index > 0 && size != length)
      return invalid("scanned input {} has length {}, but the first has {}", index, size, length);
    length = size;
  }
  inputs.resize(states);
  for (int64_t step = 0; step < length; ++step) {
    for (size_t index = 0; index < count; ++index) {
      CUELIGHT_ASSIGN(Tensor row,
                      row_of(scanned[index], axes[index], reads_backwards[index] ? length - 1 - step : step,
                             calls.stop_check));
      inputs.emplace_back(std::move(row));
    }
    CUELIGHT_ASSIGN(inputs, calls.run(node.bodies[0], first_iteration + step, std::move(inputs)));
    CUELIGHT_TRY(collected.take_from(inputs));
  }
  for (size_t output = 0; output < collected.count(); ++output) {
    if (writes_backwards[output]) std::ranges::reverse(collected.rows(output));
    CUELIGHT_ASSIGN(inputs.emplace_back(), collected.stacked(output, output_axes[output]));
  }
  return inputs;
}

Result<Tensor> padded_with_zeros(const Tensor& tensor, int64_t length, const StopCheck& stop_check) {
  TensorType type = tensor.type();
  type.shape[0] = length;
  if (type.dtype == DType::kString) {
    WorkMeter meter(stop_check);
    return collected_strings(type.shape, meter, [&, count = tensor.size()](int64_t index) {
      return index < count ? string_at(tensor, index) : std::string_view();
    });
  }
  CUELIGHT_ASSIGN(Tensor padded, Tensor::allocate(type));
  std::byte* const end = padded.mutable_data() + type.byte_size();
  std::fill(std::ranges::copy(tensor.bytes(), padded.mutable_data()).out, end, std::byte{0});
  return padded;
}

// Each row of the batch is scanned by itself, up to its own length.
Result<StageValues> run_batched_scan(const Node& node, const StageValues& inputs,
                                     const BodyCallbacks& calls) {
  const size_t states = inputs.size() - 1 - node.attributes.integer("num_scan_inputs", 1);
  CUELIGHT_ASSIGN(const Tensor last, inputs.back().tensor("a scanned input"));
  if (last.type().rank() < 2 || last.shape()[0] == 0)
    return invalid("{} has no batch of sequences", to_string(last.type()));
  const Shape front(last.shape().begin(), last.shape().begin() + 2);  // The batch, and the longest length.
  const auto row_of_input = [&](size_t slot, int64_t row) -> Result<Tensor> {
    CUELIGHT_ASSIGN(const Tensor whole, inputs[slot].tensor("an input"));
    const int64_t axes = slot > states ? 2 : 1;
    if (whole.type().rank() < axes || !std::equal(front.begin(), front.begin() + axes, whole.shape().begin()))
      return invalid("input {} is {}, but the last is {}", slot, to_string(whole.type()),
                     to_string(last.type()));
    return row_of(whole, 0, row, calls.stop_check);
  };

  Collected rows(node.bodies[0], 0, calls);
  for (int64_t row = 0; row < front[0]; ++row) {
    int64_t length = front[1];
    if (node.inputs[0] != kNoValue) {
      CUELIGHT_ASSIGN(const Tensor given, row_of_input(0, row));
      CUELIGHT_ASSIGN(length, StageValue(given).integer("a length"));
      if (length < 0 || length > front[1])
        return invalid("a length is {}, but the sequences have {}", length, front[1]);
    }
    StageValues own;
    for (size_t slot = 1; slot < inputs.size(); ++slot) {
      CUELIGHT_ASSIGN(const Tensor tensor, row_of_input(slot, row));
      CUELIGHT_ASSIGN(Tensor used, slot > states ? slice_of(tensor, 0, 0, length, calls.stop_check) : tensor);
      own.emplace_back(std::move(used));
    }
    CUELIGHT_ASSIGN(own, scan_once(node, std::move(own), calls, row * front[1]));
    for (size_t output = states; output < own.size(); ++output) {
      CUELIGHT_ASSIGN(Tensor padded, padded_with_zeros(*own[output].tensor({}), front[1], calls.stop_check));
      own[output] = StageValue(std::move(padded));
    }
    CUELIGHT_TRY(rows.take_from(own));
  }
  StageValues outputs(rows.count());
  for (size_t output = 0; output < outputs.size(); ++output) {
    CUELIGHT_ASSIGN(outputs[output], rows.stacked(output, 0));
  }
  return outputs;
}

Result<StageValues> run_sequence_map(const Node& node, const StageValues& inputs,
                                     const BodyCallbacks& calls) {
  CUELIGHT_ASSIGN(const auto first, inputs[0].elements("its first input"));
  const size_t length = first.size();
  Collected collected(node.bodies[0], 0, calls);
  for (const StageValue& input : inputs) {
    if (input.is_sequence() && input.elements({})->size() != length)
      return invalid("a sequence has {} tensors, but the first has {}", input.elements({})->size(), length);
  }
  for (size_t index = 0; index < length; ++index) {
    StageValues own = inputs;
    for (StageValue& input : own) {
      if (input.is_sequence()) input = StageValue((*input.elements({}))[index]);
    }
    CUELIGHT_ASSIGN(own, calls.run(node.bodies[0], static_cast<int64_t>(index), std::move(own)));
    CUELIGHT_TRY(collected.take_from(own));
  }
  StageValues outputs(collected.count());
  for (size_t output = 0; output < outputs.size(); ++output)
    outputs[output] = StageValue::sequence_of(std::move(collected.rows(output)));
  return outputs;
}

}  // namespace

Result<StageValues> run_control_flow(const Node& node, StageValues inputs, const BodyCallbacks& calls) {
  if (node.op == "If") return run_if(node, inputs, calls);
  if (node.op == "Loop") return run_loop(node, std::move(inputs), calls);
  if (node.op == "SequenceMap") return run_sequence_map(node, inputs, calls);
  return is_batched_scan(node) ? run_batched_scan(node, inputs, calls)
                               : scan_once(node, std::move(inputs), calls, 0);
}

}  // namespace cuelight
