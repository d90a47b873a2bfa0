#include <cstring>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/indexing/on_host.h"
#include "cuelight/runtime/tensor/narrow_floats.h"

namespace cuelight {
namespace {

// Calls found(index) for each element that is not zero. T is the unsigned integer of the elements' width.
template <class T, class Found>
Status scan_bits(const Tensor& tensor, WorkMeter& meter, Found found) {
  constexpr int64_t kRun = 4096;
  // A float's sign does not count.
  const T mask = std::numeric_limits<T>::max() >> (is_floating(tensor.dtype()) ? 1 : 0);
  for (int64_t begin = 0, size = tensor.size(); begin < size; begin += kRun) {
    for (int64_t index = begin, end = std::min(size, begin + kRun); index < end; ++index) {
      T bits;
      std::memcpy(&bits, tensor.data() + index * sizeof(T), sizeof(T));
      if (bits & mask) found(index);
    }
    CUELIGHT_TRY(meter.spend(kRun));
  }
  return {};
}

template <class Found>
Status for_each_non_zero(const Tensor& tensor, WorkMeter& meter, Found found) {
  const size_t width = size_of(tensor.dtype());
  if (width == 1) return scan_bits<uint8_t>(tensor, meter, found);
  if (width == 2) return scan_bits<uint16_t>(tensor, meter, found);
  return width == 4 ? scan_bits<uint32_t>(tensor, meter, found) : scan_bits<uint64_t>(tensor, meter, found);
}

// Where the elements that are not zero stand in the flattened tensor.
Result<Tensor> non_zero_places(const Tensor& tensor, WorkMeter& meter) {
  int64_t count = 0;
  CUELIGHT_TRY(for_each_non_zero(tensor, meter, [&](int64_t) { ++count; }));
  CUELIGHT_ASSIGN(Tensor places, Tensor::allocate({DType::kInt64, {count}}));
  int64_t* next = places.mutable_values<int64_t>().data();
  CUELIGHT_TRY(for_each_non_zero(tensor, meter, [&](int64_t index) { *next++ = index; }));
  return places;
}

Result<std::vector<Tensor>> find_non_zero(const NodeFacts& node, const StopCheck& stop_check) {
  WorkMeter meter(stop_check);
  const TensorType& input = node.input(0);
  if (input.dtype == DType::kString)
    return unsupported("the input is strings, which the operator does not take");
  if (is_narrow_float(input.dtype)) return unsupported("{} inputs are not supported", name_of(input.dtype));
  CUELIGHT_ASSIGN(const Tensor places, non_zero_places(*node.constant(0), meter));
  const int64_t count = places.size();
  CUELIGHT_ASSIGN(Tensor result, Tensor::allocate({DType::kInt64, {input.rank(), count}}));
  const std::span<const int64_t> flat = places.values<int64_t>();
  const std::span<int64_t> coordinates = result.mutable_values<int64_t>();
  for (int64_t found = 0; found < count; ++found) {
    int64_t rest = flat[found];
    for (int64_t axis = input.rank(); axis-- > 0; rest /= input.shape[axis]) {
      coordinates[axis * count + found] = rest % input.shape[axis];
    }
    CUELIGHT_TRY(meter.spend(input.rank()));
  }
  return std::vector{std::move(result)};
}

Result<std::vector<Tensor>> compress_by_condition(const NodeFacts& node, const StopCheck& stop_check) {
  CUELIGHT_TRY(expect_input_dtype(node, 1, "the condition", {DType::kBool}));
  WorkMeter meter(stop_check);
  CUELIGHT_ASSIGN(const InputAlongAxis input, InputAlongAxis::of(node));
  CUELIGHT_ASSIGN(const Tensor found, non_zero_places(*node.constant(1), meter));
  std::span<const int64_t> places = found.values<int64_t>();
  // Of the condition and the axis, the shorter counts.
  places = {places.begin(), std::ranges::lower_bound(places, input.length())};
  CUELIGHT_ASSIGN(Tensor result, input.take(places, meter));
  return std::vector{std::move(result)};
}

}  // namespace

Result<InputAlongAxis> InputAlongAxis::of(const NodeFacts& node) {
  const Tensor& input = *node.constant(0);
  if (!node.attributes().find<int64_t>("axis")) return InputAlongAxis{input.reshaped({input.size()})};
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(node, 0));
  return InputAlongAxis{input, axis};
}

Result<Tensor> InputAlongAxis::take(std::span<const int64_t> places, WorkMeter& meter) const {
  TensorType type = tensor.type();
  type.shape[axis] = std::ssize(places);
  CUELIGHT_ASSIGN(Tensor taken, Tensor::allocate(type));
  if (taken.size() == 0) return taken;
  const int64_t block = size_between(type.shape, axis + 1, type.rank());
  const int64_t bytes = block * static_cast<int64_t>(size_of(type.dtype));
  std::byte* to = taken.mutable_data();
  for (int64_t outer = 0, outers = size_between(type.shape, 0, axis); outer < outers; ++outer) {
    for (const int64_t place : places) {
      CUELIGHT_TRY(meter.copy(tensor.data() + (outer * length() + place) * bytes, bytes, to));
      to += bytes;
    }
  }
  return taken;
}

void add_non_zero_compress_rules(Rules& rules) {
  rules.push_back({.name = "NonZero", .since = 9, .on_host = find_non_zero});
  rules.push_back({.name = "Compress",
                   .since = 9,
                   .inputs = {2, 2},
                   .attributes = {{"axis", kInt}},
                   .on_host = compress_by_condition});
}

}  // namespace cuelight
