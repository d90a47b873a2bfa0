#include "cuelight/runtime/tensor/tensor.h"

#include <cmath>
#include <cstdlib>

#include "cuelight/runtime/support/work_limits.h"
#include "cuelight/runtime/tensor/narrow_floats.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

std::string to_string(std::span<const int64_t> shape) {
  std::string text = "[";
  for (size_t axis = 0; axis < shape.size(); ++axis) text += (axis ? "," : "") + std::to_string(shape[axis]);
  return text + "]";
}

std::string to_string(const TensorType& type) {
  if (!is_element_type(type.dtype)) return std::string(name_of(type.dtype));
  return std::string(name_of(type.dtype)) + to_string(type.shape);
}

Status check_limits(const TensorType& type) {
  if (type.shape.size() > kMaxRank) {
    return invalid("a tensor has {} axes, and the limit is {}", type.shape.size(), kMaxRank);
  }
  // An empty axis counts as 1, so that strides over the other axes cannot overflow either.
  auto bytes = static_cast<int64_t>(size_of(type.dtype));
  for (const int64_t size : type.shape) {
    if (size < 0) return invalid("{} has a negative size", to_string(type));
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) || bytes > kMaxTensorBytes) {
      return invalid("{} is past the limit of 1 TiB for one tensor", to_string(type));
    }
  }
  return {};
}

Result<Tensor> Tensor::allocate(TensorType type) {
  CUELIGHT_TRY(check_limits(type));
  const size_t bytes = type.byte_size();
  CUELIGHT_ASSIGN(Tensor tensor, allocate(std::move(type), bytes));
  if (tensor.dtype() == DType::kString) CUELIGHT_TRY(fill_with_zeros({tensor.mutable_data(), bytes}));
  return tensor;
}

Result<Tensor> Tensor::allocate(TensorType type, size_t bytes) {
  if (bytes > kMaxTensorBytes)
    return invalid("{} is past the limit of 1 TiB for one tensor", to_string(type));
  // Aligning by hand keeps small tensors on malloc's fast path, which aligned_alloc leaves.
  size_t space = bytes + kTensorAlignment;
  struct Block {
    MemoryCharge charge;
    std::unique_ptr<void, void (*)(void*)> memory{nullptr, std::free};
  };
  auto owner = std::make_shared<Block>();
  if (const Status fits = owner->charge.cover(space + kTensorOverheadBytes); !fits)
    return within("a tensor of type " + to_string(type), fits.error());
  owner->memory.reset(std::malloc(space));
  void* block = owner->memory.get();
  if (!block) return unavailable("out of memory for a tensor of type {}", to_string(type));
  const void* data = std::align(kTensorAlignment, bytes, block, space);
  return Tensor(std::move(type), data, std::move(owner));
}

Result<Tensor> Tensor::at_start_of(TensorType type, std::span<const std::byte> bytes,
                                   std::shared_ptr<const void> owner) {
  CUELIGHT_TRY(check_limits(type));
  const size_t least = type.byte_size();
  if (bytes.size() < least)
    return invalid("{} takes {} bytes, but {} were given", to_string(type), least, bytes.size());
  Tensor tensor(std::move(type), bytes.data(), std::move(owner));
  if (tensor.dtype() == DType::kString) CUELIGHT_TRY(check_strings(tensor, bytes.size() - least));
  return tensor;
}

Result<Tensor> Tensor::view_of(TensorType type, std::span<const std::byte> bytes,
                               std::shared_ptr<const void> owner) {
  CUELIGHT_ASSIGN(Tensor tensor, at_start_of(std::move(type), bytes, std::move(owner)));
  if (tensor.bytes().size() == bytes.size()) return tensor;
  return invalid("{} takes {} bytes, but {} were given", to_string(tensor.type()), tensor.bytes().size(),
                 bytes.size());
}

std::span<const std::byte> Tensor::bytes() const {
  return {data_, type_.byte_size() + (dtype() == DType::kString ? text_bytes(*this) : 0)};
}

Result<Tensor> Tensor::copy_of(TensorType type, std::span<const std::byte> bytes) {
  CUELIGHT_ASSIGN(Tensor view, view_of(std::move(type), bytes, nullptr));
  CUELIGHT_ASSIGN(Tensor tensor, allocate(std::move(view.type_), bytes.size()));
  for (size_t done = 0; done < bytes.size(); done += kBytesPerStopCheck) {
    if (done > 0) CUELIGHT_TRY(check_stop());
    std::copy_n(bytes.data() + done, std::min(kBytesPerStopCheck, bytes.size() - done),
                tensor.mutable_data() + done);
  }
  return tensor;
}

double Tensor::as_double(int64_t index) const {
  const auto at = [&]<class T>(T) { return reinterpret_cast<const T*>(data_)[index]; };
  switch (dtype()) {
    case DType::kFloat32:
    case DType::kUnroundedFloat16:
    case DType::kUnroundedBfloat16:
      return at(float{});
    case DType::kFloat64:
      return at(double{});
    case DType::kFloat16:
      return float16_to_float(at(uint16_t{}));
    case DType::kBfloat16:
      return bfloat16_to_float(at(uint16_t{}));
    case DType::kFloat8E4M3Fn:
    case DType::kFloat8E4M3Fnuz:
    case DType::kFloat8E5M2:
    case DType::kFloat8E5M2Fnuz:
    case DType::kFloat8E8M0:
    case DType::kFloat4E2M1:
      return from_narrow_float(dtype(), at(uint8_t{}));
    case DType::kString:
      return NAN;
    case DType::kBool:
      return at(uint8_t{}) != 0;
    case DType::kInt2:
    case DType::kInt4:
    case DType::kInt8:
      return at(int8_t{});
    case DType::kInt16:
      return at(int16_t{});
    case DType::kInt32:
      return at(int32_t{});
    case DType::kInt64:
      return static_cast<double>(at(int64_t{}));
    case DType::kUint2:
    case DType::kUint4:
    case DType::kUint8:
    case DType::kSequence:
    case DType::kMaps:
    case DType::kNothing:
      return at(uint8_t{});
    case DType::kUint16:
      return at(uint16_t{});
    case DType::kUint32:
      return at(uint32_t{});
    case DType::kUint64:
      return static_cast<double>(at(uint64_t{}));
  }
  __builtin_unreachable();
}

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  const std::less<> is_before;
  return !a.empty() && !b.empty() && is_before(a.data(), b.data() + b.size()) &&
         is_before(b.data(), a.data() + a.size());
}

}  // namespace cuelight
