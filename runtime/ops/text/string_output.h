#pragma once

#include "cuelight/runtime/ops/common/work_meter.h"
#include "cuelight/runtime/support/work_limits.h"
#include "cuelight/runtime/tensor/strings.h"

// Making tensors of strings within a run's time and memory.

namespace cuelight {

// Calls text_at(index) for each element in order. Its texts stay where they are until this returns.
template <class TextAt>
Result<Tensor> collected_strings(Shape shape, WorkMeter& meter, TextAt text_at) {
  CUELIGHT_TRY(check_limits({DType::kString, shape}));
  const int64_t count = element_count(shape);
  CUELIGHT_ASSIGN(Tensor space, Tensor::allocate({DType::kUint8, {count, sizeof(std::string_view)}}));
  auto* texts = reinterpret_cast<std::string_view*>(space.mutable_data());
  for (int64_t index = 0; index < count; ++index) {
    CUELIGHT_TRY(meter.spend(1 + std::ssize(*std::construct_at(texts + index, text_at(index)))));
  }
  return string_tensor(std::move(shape), std::span<const std::string_view>(texts, count));
}

// For new texts. write(index, to) puts at most most_bytes(index) bytes there, and returns their end.
template <class MostBytes, class Write>
Result<Tensor> written_strings(Shape shape, WorkMeter& meter, MostBytes most_bytes, Write write) {
  CUELIGHT_TRY(check_limits({DType::kString, shape}));
  int64_t total = 0;
  for (int64_t index = 0, count = element_count(shape); index < count && total <= kMaxTensorBytes; ++index) {
    total += static_cast<int64_t>(most_bytes(index));
    CUELIGHT_TRY(meter.spend(1));
  }
  CUELIGHT_ASSIGN(Tensor space, Tensor::allocate({DType::kUint8, {total}}));
  char* next = reinterpret_cast<char*>(space.mutable_data());
  return collected_strings(std::move(shape), meter, [&](int64_t index) {
    const char* begin = std::exchange(next, write(index, next));
    return std::string_view(begin, next - begin);
  });
}

// The tokens that each element of a tensor is split into. They are views.
class TokenRows {
 public:
  explicit TokenRows(WorkMeter& meter) : meter_(meter) {}

  Status add(std::string_view token);
  Status end_row();

  std::span<const std::string_view> row(size_t index) const;
  // With a last axis for the tokens, as long as the longest row.
  Result<Tensor> padded(Shape shape, std::string_view padding) const;

 private:
  Status count_growth();

  WorkMeter& meter_;
  std::vector<std::string_view> tokens_;
  std::vector<size_t> bounds_{0};
  size_t longest_ = 0;
  MemoryCharge charge_;
};

}  // namespace cuelight
