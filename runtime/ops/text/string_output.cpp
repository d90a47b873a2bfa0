#include "cuelight/runtime/ops/text/string_output.h"

namespace cuelight {

Status TokenRows::add(std::string_view token) {
  const bool grows = tokens_.size() == tokens_.capacity();
  tokens_.push_back(token);
  return grows ? count_growth() : meter_.spend(1 + std::ssize(token));
}

Status TokenRows::end_row() {
  const bool grows = bounds_.size() == bounds_.capacity();
  longest_ = std::max(longest_, tokens_.size() - bounds_.back());
  bounds_.push_back(tokens_.size());
  return grows ? count_growth() : meter_.spend(1);
}

Status TokenRows::count_growth() {
  return charge_.cover(tokens_.capacity() * sizeof(std::string_view) + bounds_.capacity() * sizeof(size_t));
}

std::span<const std::string_view> TokenRows::row(size_t index) const {
  return std::span(tokens_).subspan(bounds_[index], bounds_[index + 1] - bounds_[index]);
}

Result<Tensor> TokenRows::padded(Shape shape, std::string_view padding) const {
  shape.push_back(static_cast<int64_t>(longest_));
  return collected_strings(std::move(shape), meter_, [&](size_t index) {
    const std::span<const std::string_view> tokens = row(index / longest_);
    return index % longest_ < tokens.size() ? tokens[index % longest_] : padding;
  });
}

}  // namespace cuelight
