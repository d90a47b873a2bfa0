#include "cuelight/runtime/ops/ml/lookup.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "cuelight/runtime/ops/ml/features.h"
#include "cuelight/runtime/ops/text/string_output.h"

namespace cuelight {
namespace {

constexpr int64_t kKeyLookupCost = 16;  // For a WorkMeter.

constexpr int64_t kMostSmallIntegers = 1024;

int64_t place_in(const auto& table, auto key) {
  const auto found = table.find(key);
  return found == table.end() ? KeyIndex::kAbsent : found->second;
}

// Equal for equal numbers of one type, and for all NaNs.
uint64_t number_key_at(const Tensor& numbers, int64_t index) {
  if (size_of(numbers.dtype()) == sizeof(uint64_t) && !is_floating(numbers.dtype()))
    return numbers.values<uint64_t>()[index];
  const double value = numbers.as_double(index);
  if (std::isnan(value)) return UINT64_MAX;
  return value == 0 ? 0 : std::bit_cast<uint64_t>(value);
}

}  // namespace

Result<Tensor> list_as_tensor(const Attributes& attributes, std::string_view name) {
  if (const auto* texts = attributes.find<std::vector<std::string>>(name))
    return string_tensor({std::ssize(*texts)}, *texts);
  if (const auto* reals = attributes.find<std::vector<float>>(name))
    return Tensor::of({std::ssize(*reals)}, *reals);
  if (const auto* integers = attributes.find<std::vector<int64_t>>(name))
    return Tensor::of({std::ssize(*integers)}, *integers);
  const auto* tensor = attributes.find<Tensor>(name);
  return tensor ? tensor->reshaped({tensor->size()}) : Tensor();
}

Result<Tensor> one_list_of(const Attributes& attributes, std::initializer_list<std::string_view> names) {
  Tensor found;
  int count = 0;
  for (const std::string_view name : names) {
    CUELIGHT_ASSIGN(Tensor list, list_as_tensor(attributes, name));
    if (list.size() == 0) continue;
    found = std::move(list);
    ++count;
  }
  if (count != 1) return invalid("exactly one of {} must have elements", fmt::join(names, ", "));
  return found;
}

Result<KeyIndex> KeyIndex::of(Tensor keys, Options options, WorkMeter& meter) {
  KeyIndex index;
  index.keys_ = std::move(keys);
  const Tensor& list = index.keys_;
  const int64_t count = list.size();
  constexpr size_t kBytesPerKey = 56;  // Its entry and its bucket.
  CUELIGHT_TRY(index.charge_->cover(count * kBytesPerKey));
  for (int64_t step = 0; step < count; ++step) {
    const int64_t place = options.last_wins ? count - 1 - step : step;
    if (list.dtype() == DType::kString) {
      index.by_text_.emplace(string_at(list, place), place);
    } else if (options.nan_matches || !std::isnan(list.as_double(place))) {
      index.by_number_.emplace(number_key_at(list, place), place);
    }
    CUELIGHT_TRY(meter.spend(kKeyLookupCost));
  }
  const int64_t small = list.dtype() == DType::kInt64 ? std::min(2 * count, kMostSmallIntegers) : 0;
  index.by_small_integer_.reserve(small);
  for (int64_t key = 0; key < small; ++key)
    index.by_small_integer_.push_back(place_in(index.by_number_, key));
  return index;
}

Result<Tensor> KeyIndex::places_of(const Tensor& wanted, WorkMeter& meter) const {
  CUELIGHT_ASSIGN(Tensor places, Tensor::allocate({DType::kInt64, wanted.shape()}));
  const std::span<int64_t> out = places.mutable_values<int64_t>();
  if (wanted.dtype() == DType::kInt64) {
    const std::span<const uint64_t> keys = wanted.values<uint64_t>();
    CUELIGHT_TRY(meter.in_chunks(std::ssize(out), [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const uint64_t key = keys[index];
        out[index] = key < by_small_integer_.size() ? by_small_integer_[key] : place_in(by_number_, key);
      }
    }));
    return places;
  }
  for (int64_t index = 0; index < std::ssize(out); ++index) {
    const bool is_text = wanted.dtype() == DType::kString;
    const std::string_view text = is_text ? string_at(wanted, index) : std::string_view();
    out[index] = is_text ? place_in(by_text_, text) : place_in(by_number_, number_key_at(wanted, index));
    CUELIGHT_TRY(meter.spend(kKeyLookupCost + std::ssize(text)));
  }
  return places;
}

Result<Tensor> take_or(const Tensor& values, const Tensor& places, const Tensor& fallback, WorkMeter& meter) {
  const std::span<const int64_t> from = places.values<int64_t>();
  if (values.dtype() == DType::kString) {
    return collected_strings(places.shape(), meter, [&](int64_t index) {
      return from[index] == KeyIndex::kAbsent ? string_at(fallback, 0) : string_at(values, from[index]);
    });
  }
  CUELIGHT_ASSIGN(Tensor result, Tensor::allocate({values.dtype(), places.shape()}));
  const size_t width = size_of(values.dtype());
  const std::byte* table = values.data();
  std::byte* to = result.mutable_data();
  CUELIGHT_TRY(meter.in_chunks(std::ssize(from), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const bool is_absent = from[index] == KeyIndex::kAbsent;
      const std::byte* value = is_absent ? fallback.data() : table + from[index] * width;
      // The usual widths need no call.
      if (width == 4) {
        std::memcpy(to + index * 4, value, 4);
      } else if (width == 8) {
        std::memcpy(to + index * 8, value, 8);
      } else {
        std::memcpy(to + index * width, value, width);
      }
    }
  }));
  return result;
}

Result<Tensor> truncated_to_int64(const Tensor& numbers, WorkMeter& meter) {
  if (numbers.dtype() == DType::kInt64) return numbers;
  CUELIGHT_ASSIGN(Tensor result, Tensor::allocate({DType::kInt64, numbers.shape()}));
  const std::span<int64_t> out = result.mutable_values<int64_t>();
  CUELIGHT_TRY(meter.in_chunks(std::ssize(out), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const double value = numbers.as_double(index);
      out[index] = std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : INT64_MIN;
    }
  }));
  return result;
}

Result<Tensor> one_string(std::string_view text) {
  return string_tensor({}, std::span<const std::string_view>(&text, 1));
}

}  // namespace cuelight
