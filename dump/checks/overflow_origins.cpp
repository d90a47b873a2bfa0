#include "cuelight/dump/checks/overflow_origins.h"

#include <cmath>

#include "cuelight/dump/files/statistics.h"
#include "cuelight/runtime/stages/assign.h"

namespace cuelight {
namespace {

bool attribute_has_infinity(const Attribute& attribute) {
  const auto is_infinite = [](float value) { return std::isinf(value); };
  if (const auto* real = std::get_if<float>(&attribute.value)) return is_infinite(*real);
  if (const auto* reals = std::get_if<std::vector<float>>(&attribute.value))
    return std::ranges::any_of(*reals, is_infinite);
  const auto* tensor = std::get_if<Tensor>(&attribute.value);
  return tensor && find_non_finite(*tensor).infinity;
}

// The element that broadcasting puts at a flat index of `shape`.
double broadcast_element(const Tensor& tensor, const Shape& shape, int64_t index) {
  int64_t own_index = 0;
  int64_t stride = 1;
  auto size = shape.rbegin();
  for (auto own = tensor.shape().rbegin(); own != tensor.shape().rend(); index /= *size++, stride *= *own++) {
    own_index += index % *size % *own * stride;
  }
  return tensor.as_double(own_index);
}

// Exporters write a mask as the type's lowest value. In float16, adding an ordinary score rounds that to
// -inf.
bool is_mask_and_score(double a, double b, DType dtype) {
  constexpr double kLowestHalf = -65504;
  return dtype == DType::kFloat16 && std::min(a, b) == kLowestHalf && std::max(a, b) > kLowestHalf / 16;
}

// The first infinity in `output` that does not come from a constant. The inputs have no fault.
std::optional<int64_t> first_new_infinity(const Node& node, const NodeReport& report, const Operand& output,
                                          int64_t first) {
  if (std::ranges::any_of(node.attributes.all, attribute_has_infinity)) return std::nullopt;
  const auto has_infinity = [](const Operand& input) {
    return find_non_finite(input.tensor).infinity.has_value();
  };
  const bool by_element = report.is_elementwise;
  if (!by_element && std::ranges::any_of(report.inputs, has_infinity)) return std::nullopt;
  // Such as the logarithm of a triangle of zeros.
  const bool may_build_a_mask = std::ranges::all_of(report.inputs, &Operand::is_constant);

  const Tensor& tensor = output.tensor;
  for (int64_t index = first, size = tensor.size(); index < size; ++index) {
    const double value = tensor.as_double(index);
    if (!std::isinf(value) || (value < 0 && may_build_a_mask)) continue;
    if (!by_element) return index;
    const auto element = [&](const Operand& input) {
      return broadcast_element(input.tensor, tensor.shape(), index);
    };
    if (std::ranges::any_of(report.inputs, [&](const Operand& input) { return std::isinf(element(input)); }))
      continue;
    if (node.op != "Add" ||
        !is_mask_and_score(element(report.inputs[0]), element(report.inputs[1]), tensor.dtype()))
      return index;
  }
  return std::nullopt;
}

std::optional<int64_t> earlier_element(const FirstNonFinite& first) {
  if (first.nan && first.infinity) return std::min(*first.nan, *first.infinity);
  return first.nan ? first.nan : first.infinity;
}

// NaN or +inf. -inf is how masks are written.
std::optional<int64_t> first_beyond_masks(const Tensor& tensor) {
  for (int64_t index = 0, size = tensor.size(); index < size; ++index) {
    if (!(tensor.as_double(index) < std::numeric_limits<double>::infinity())) return index;
  }
  return std::nullopt;
}

// A constant that is meant to be infinite, a mask or a bound, has no variety among its finite values, or is
// added rather than multiplied by.
std::optional<int64_t> fault_in_weight(const Node& reader, const Tensor& weight) {
  constexpr std::array<std::string_view, 7> kMultiplying = {
      "Conv", "ConvTranspose", "Einsum", "Gemm", "LayerNormalization", "MatMul", "Mul"};
  const FirstNonFinite first = find_non_finite(weight);
  if (first.nan || !first.infinity) return earlier_element(first);
  const TensorStatistics finite = measure_tensor(weight);
  if (!(finite.min < finite.max)) return std::nullopt;
  return std::ranges::count(kMultiplying, reader.op) > 0 ? first.infinity : first_beyond_masks(weight);
}

Overflow::InputRange input_range_of(const std::string& name, const Tensor& tensor) {
  const TensorStatistics statistics = measure_tensor(tensor);
  Overflow::InputRange range{name, statistics.min, statistics.max};
  const auto include = [&](double value) {
    range.min = std::fmin(range.min, value);
    range.max = std::fmax(range.max, value);
  };
  if (statistics.negative_infinities > 0) include(-std::numeric_limits<double>::infinity());
  if (statistics.positive_infinities > 0) include(std::numeric_limits<double>::infinity());
  return range;
}

}  // namespace

OverflowOrigins::OverflowOrigins(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {
  if (!graph_) return;
  for (const Node& node : graph_->nodes) {
    if (!is_on_device(node)) between_stages_.insert(node.outputs.begin(), node.outputs.end());
    for (const Body& body : node.bodies) between_stages_.insert(body.inputs.begin(), body.inputs.end());
  }
}

bool OverflowOrigins::check_input(uint64_t run, const Operand& input) {
  const bool is_sent = input.slot < graph_->inputs.size() && graph_->inputs[input.slot].is_internal;
  const std::optional<int64_t> index =
      is_sent ? first_beyond_masks(input.tensor) : earlier_element(find_non_finite(input.tensor));
  if (!index || input.is_constant) return false;
  faulty_[run].insert(input.value);
  if (Overflow* origin = note_origin({false, input.slot}, run, input, *index)) {
    origin->node = origin->tensor;
    origin->op = is_sent ? kEarlierPartOp : kModelInputOp;
  }
  return true;
}

bool OverflowOrigins::check_weights(const NodeReport& report) {
  const Node& node = graph_->nodes[report.node];
  for (const Operand& input : report.inputs) {
    if (!input.is_constant || !graph_->values[input.value].constant) continue;
    const std::optional<int64_t> index = fault_in_weight(node, input.tensor);
    if (!index || !faulty_[report.run].insert(input.value).second) continue;
    if (Overflow* origin = note_origin({true, index_of(report.node)}, report.run, input, *index)) {
      origin->node = origin->tensor;
      origin->op = kWeightOp;
      origin->reader = node.name;
    }
    return true;
  }
  return false;
}

bool OverflowOrigins::check_node(const NodeReport& report) {
  bool is_origin = check_weights(report);
  const Node& node = graph_->nodes[report.node];
  std::set<ValueId>& faulty = faulty_[report.run];
  const bool passes_on = std::ranges::any_of(report.inputs, [&](const Operand& input) {
    // In a loop, the fault may be that of an earlier iteration.
    const bool may_have_fault =
        faulty.contains(input.value) || (!faulty.empty() && between_stages_.contains(input.value));
    return may_have_fault && earlier_element(find_non_finite(input.tensor));
  });
  for (const Operand& output : report.outputs) {
    FirstNonFinite first = find_non_finite(output.tensor);
    if (first.infinity && !passes_on)
      first.infinity = first_new_infinity(node, report, output, *first.infinity);
    const std::optional<int64_t> index = earlier_element(first);
    if (!index) continue;
    faulty.insert(output.value);
    if (passes_on || std::exchange(is_origin, true)) continue;
    if (Overflow* origin = note_origin({true, index_of(report.node)}, report.run, output, *index)) {
      origin->node = node.name;
      origin->op = node.op;
      origin->iteration = report.iteration;
      for (const Operand& input : report.inputs)
        origin->inputs.push_back(input_range_of(graph_->values[input.value].name, input.tensor));
    }
  }
  return is_origin;
}

Overflow* OverflowOrigins::note_origin(Place place, uint64_t run, const Operand& operand, int64_t index) {
  const auto [known, is_new] = origins_.try_emplace(place);
  // Runs overlap, so an earlier one may come later.
  if (!is_new && known->second.run <= run) return nullptr;
  known->second = {.run = run,
                   .tensor = graph_->values[operand.value].name,
                   .dtype = operand.tensor.dtype(),
                   .index = index,
                   .value = operand.tensor.as_double(index)};
  return &known->second;
}

std::vector<Overflow> OverflowOrigins::origins() const {
  std::multimap<uint64_t, const Overflow*> by_run;  // Equal keys keep their order.
  for (const auto& [place, origin] : origins_) by_run.emplace(origin.run, &origin);
  std::vector<Overflow> sorted;
  for (const auto& [run, origin] : by_run) sorted.push_back(*origin);
  return sorted;
}

}  // namespace cuelight
