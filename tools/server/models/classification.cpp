#include "server/models/classification.h"

#include <cmath>
#include <numeric>

#include "cuelight/runtime/tensor/strings.h"

namespace cuelight::server {

Result<Tensor> classify(const Tensor& scores, bool has_rows, uint64_t count,
                        std::span<const std::string> labels) {
  if (scores.dtype() == DType::kString || scores.dtype() == DType::kBool)
    return invalid("it has no scores to classify by");
  Shape shape(scores.shape().begin(), scores.shape().begin() + (has_rows && !scores.shape().empty()));
  const int64_t rows = element_count(shape);
  std::vector<int64_t> order(element_count(std::span(scores.shape()).subspan(shape.size())));
  shape.push_back(static_cast<int64_t>(std::min<uint64_t>(count, order.size())));
  std::vector<std::string> texts;
  for (int64_t row = 0; row < rows; ++row) {
    const auto score_of = [&](int64_t index) { return scores.as_double(row * std::ssize(order) + index); };
    // A NaN comes first, so that it is seen. Equal scores keep their order.
    const auto rank_of = [&](int64_t index) {
      return std::tuple(!std::isnan(score_of(index)), std::isnan(score_of(index)) ? 0 : -score_of(index),
                        index);
    };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + shape.back(), {}, rank_of);
    for (const int64_t index : std::span(order).first(shape.back())) {
      const bool has_label = index < std::ssize(labels) && !labels[index].empty();
      texts.push_back(fmt::format("{:.{}f}:{}{}", score_of(index), is_floating(scores.dtype()) ? 6 : 0, index,
                                  has_label ? ":" + labels[index] : ""));
    }
  }
  return string_tensor(std::move(shape), texts);
}

}  // namespace cuelight::server
