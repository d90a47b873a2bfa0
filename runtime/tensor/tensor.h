#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cuelight/messages/result.h"
#include "cuelight/runtime/tensor/dtype.h"

namespace cuelight {

using Shape = std::vector<int64_t>;

constexpr size_t kMaxRank = 32;                        // NumPy 1's limit; real models stay under 9.
constexpr int64_t kMaxTensorBytes = int64_t{1} << 40;  // Leaves sums and products of sizes room in 64 bits.
constexpr size_t kTensorAlignment = 64;                // A cache line, and the widest vector.

int64_t element_count(std::span<const int64_t> shape);
// "[1,3,224,224]"
std::string to_string(std::span<const int64_t> shape);

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  int64_t size() const { return element_count(shape); }
  // Of strings, without their text.
  size_t byte_size() const { return static_cast<size_t>(size()) * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

// "float32[1,3,224,224]"
std::string to_string(const TensorType& type);
// Refuses negative sizes and types past the limits above. size() cannot overflow for a type that passes.
Status check_limits(const TensorType& type);

// A dense, row-major array in host memory. Copies share their bytes.
class Tensor {
 public:
  // Inside the runtime, a state tensor's value may lie in a GPU's memory, or be a CacheRows. Callers get
  // none of those.
  enum class Home : uint8_t { kHost, kDevice, kCacheRows };

  Tensor() : type_{DType::kFloat32, {0}} {}
  // Views `data`, which `owner` keeps alive; without an owner the caller must.
  Tensor(TensorType type, const void* data, std::shared_ptr<const void> owner = {}, Home home = Home::kHost)
      : type_(std::move(type)),
        data_(static_cast<const std::byte*>(data)),
        owner_(std::move(owner)),
        home_(home) {}

  // Aligned and uninitialised, but strings are empty.
  static Result<Tensor> allocate(TensorType type);
  // Wholly uninitialised, and of that many bytes, which for strings include their text.
  static Result<Tensor> allocate(TensorType type, size_t bytes);
  // Views the first of `bytes`, which may come from a file or a link. Refuses too few, and malformed strings.
  static Result<Tensor> at_start_of(TensorType type, std::span<const std::byte> bytes,
                                    std::shared_ptr<const void> owner);
  // Likewise, but refuses any that are left over.
  static Result<Tensor> view_of(TensorType type, std::span<const std::byte> bytes,
                                std::shared_ptr<const void> owner);
  // Refuses what view_of() does.
  static Result<Tensor> copy_of(TensorType type, std::span<const std::byte> bytes);
  template <class T>
  static Result<Tensor> of(Shape shape, const std::vector<T>& values) {
    static_assert(kDTypeOf<T>.has_value());
    return copy_of({*kDTypeOf<T>, std::move(shape)}, std::as_bytes(std::span(values)));
  }

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t size() const { return type_.size(); }

  Home home() const { return home_; }
  bool is_on_host() const { return home_ == Home::kHost; }
  bool has_owner() const { return owner_ != nullptr; }
  const std::byte* data() const { return data_; }
  std::span<const std::byte> bytes() const;
  // T must be the element type.
  template <class T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(data_), static_cast<size_t>(size())};
  }
  // For whoever allocated the tensor, to fill it.
  std::byte* mutable_data() { return const_cast<std::byte*>(data_); }
  template <class T>
  std::span<T> mutable_values() {
    return {reinterpret_cast<T*>(mutable_data()), static_cast<size_t>(size())};
  }

  // One element of any type. Rounds integers past 2^53. A string is NaN.
  double as_double(int64_t index) const;
  // The same bytes; `shape` must have as many elements.
  Tensor reshaped(Shape shape) const { return {{type_.dtype, std::move(shape)}, data_, owner_, home_}; }
  // The same bytes; an element of `dtype` must have as many.
  Tensor reinterpreted(DType dtype) const { return {{dtype, type_.shape}, data_, owner_, home_}; }

 private:
  TensorType type_;
  const std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
  Home home_ = Home::kHost;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b);

}  // namespace cuelight
