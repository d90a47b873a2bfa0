#include <utility>

#include "cuelight/runtime/ops/common/checks.h"
#include "cuelight/runtime/ops/matrix/einsum.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// Labels are numbered in the order of an implicit output: the axes of the ellipsis, then these.
constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
constexpr size_t kFirstLetter = kMaxRank;
constexpr size_t kLabelCount = kFirstLetter + kLetters.size();
constexpr std::string_view kEllipsis = "...";

using Labels = std::vector<size_t>;

// An ellipsis takes the last labels before the letters, so that shorter ones broadcast from the right.
Result<Labels> term_labels(std::string_view term, size_t ellipsis_axes) {
  Labels labels;
  const size_t ellipsis = term.find(kEllipsis);
  for (size_t at = 0; at < term.size(); ++at) {
    if (at == ellipsis) {
      for (size_t left = ellipsis_axes; left > 0; --left) labels.push_back(kFirstLetter - left);
      at += kEllipsis.size() - 1;
    } else if (const size_t letter = kLetters.find(term[at]); letter != std::string_view::npos) {
      labels.push_back(kFirstLetter + letter);
    } else {
      return invalid("the term '{}' may hold only letters and one '...'", printable(term));
    }
  }
  return labels;
}

EinsumPlan::Strides label_strides(const Labels& labels, const Shape& shape) {
  EinsumPlan::Strides strides(kLabelCount);
  const Shape by_axis = broadcast_strides(shape, shape);
  // A repeated label walks the diagonal.
  for (size_t axis = 0; axis < labels.size(); ++axis) strides[labels[axis]] += by_axis[axis];
  return strides;
}

class EquationReader {
 public:
  Status read_input(std::string_view term, const Shape& shape) {
    const bool has_ellipsis = term.find(kEllipsis) != std::string_view::npos;
    const size_t letters = term.size() - (has_ellipsis ? kEllipsis.size() : 0);
    const size_t ellipsis_axes = shape.size() - std::min(letters, shape.size());
    CUELIGHT_ASSIGN(const Labels labels, term_labels(term, ellipsis_axes));
    if (labels.size() != shape.size())
      return invalid("the term '{}' does not fit the shape {}", printable(term), to_string(shape));
    ellipsis_axes_ = std::max(ellipsis_axes_, ellipsis_axes);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      int64_t& size = plan_.sizes[labels[axis]];
      const int64_t own = shape[std::ranges::find(labels, labels[axis]) - labels.begin()];
      if (size == 1) size = own;
      if (shape[axis] != own || (own != size && own != 1)) {
        return invalid("axis {} of '{}' has size {}, but its label has size {} elsewhere", axis, term,
                       shape[axis], size);
      }
      ++uses_[labels[axis]];
    }
    plan_.tensors.push_back(label_strides(labels, shape));
    return {};
  }

  Result<EinsumPlan> read_output(std::optional<std::string_view> term) && {
    CUELIGHT_ASSIGN(const Labels labels, term_labels(term ? *term : implicit_term(), ellipsis_axes_));
    plan_.output.reserve(labels.size());
    for (const size_t label : labels) {
      if (std::exchange(uses_[label], 0) == 0)
        return invalid("the output's label '{}' is repeated, or is in no input",
                       kLetters[label - kFirstLetter]);
      plan_.output.push_back(plan_.sizes[label]);
    }
    CUELIGHT_TRY(check_limits({DType::kUint8, plan_.output}));
    plan_.tensors.push_back(label_strides(labels, plan_.output));
    return std::move(plan_);
  }

 private:
  std::string implicit_term() const {
    std::string term(kEllipsis);
    for (size_t letter = 0; letter < kLetters.size(); ++letter) {
      if (uses_[kFirstLetter + letter] == 1) term += kLetters[letter];
    }
    return term;
  }

  EinsumPlan plan_{.sizes = Shape(kLabelCount, 1)};
  Shape uses_ = Shape(kLabelCount);
  size_t ellipsis_axes_ = 0;
};

}  // namespace

Result<EinsumPlan> read_equation(const NodeFacts& node) {
  std::string equation = node.attributes().text("equation", "");
  std::erase(equation, ' ');
  const std::string_view text = equation;
  const size_t arrow = text.find("->");
  const std::string_view inputs = text.substr(0, arrow);
  if (const size_t terms = std::ranges::count(inputs, ',') + 1; terms != node.input_count())
    return invalid("the equation has {} terms for {} inputs", terms, node.input_count());
  EquationReader reader;
  for (size_t input = 0, start = 0; input < node.input_count(); ++input) {
    const std::string_view term = inputs.substr(start, inputs.find(',', start) - start);
    CUELIGHT_TRY(reader.read_input(term, node.input(input).shape));
    start += term.size() + 1;
  }
  if (arrow == std::string_view::npos) return std::move(reader).read_output(std::nullopt);
  return std::move(reader).read_output(text.substr(arrow + 2));
}

}  // namespace cuelight
