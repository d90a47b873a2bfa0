#include "cuelight/runtime/tensor/maps.h"

#include <array>

#include "cuelight/runtime/tensor/gather_elements.h"
#include "cuelight/runtime/tensor/key_order.h"
#include "cuelight/runtime/tensor/strings.h"
#include "cuelight/runtime/tensor/tensor_list.h"

namespace cuelight {
namespace {

Status check_maps(const Maps& maps) {
  const TensorType& keys = maps.keys.type();
  const TensorType& values = maps.values.type();
  CUELIGHT_TRY(check_limits(keys));
  CUELIGHT_TRY(check_limits(values));
  if ((keys.dtype != DType::kInt64 && keys.dtype != DType::kString) || keys.rank() != 1)
    return invalid("a map's keys are {}, but must be a list of int64 or of strings", to_string(keys));
  if (!is_element_type(values.dtype) || values.rank() < 1 || values.rank() > 2 ||
      values.shape.back() != keys.size()) {
    return invalid("a map's values are {0}, but for {1} keys must have the shape [{1}] or [maps,{1}]",
                   to_string(values), keys.size());
  }
  return {};
}

}  // namespace

Result<Tensor> pack_maps(const Maps& maps) {
  CUELIGHT_TRY(check_maps(maps));
  return pack_tensor_list(DType::kMaps, std::array{maps.keys, maps.values});
}

Result<Maps> unpack_maps(const Tensor& packed) {
  if (packed.dtype() != DType::kMaps) return invalid("{} is no map", to_string(packed.type()));
  const auto malformed = [] { return invalid("the map is malformed; make it with pack_maps"); };
  Maps maps;
  int count = 0;
  CUELIGHT_TRY(unpack_tensor_list(packed, [&](Tensor tensor) -> Status {
    if (++count > 2) return malformed();
    (count == 1 ? maps.keys : maps.values) = std::move(tensor);
    return {};
  }));
  if (count != 2) return malformed();
  CUELIGHT_TRY(check_maps(maps));
  return maps;
}

Result<Maps> unpack_sorted_maps(const Tensor& packed) {
  CUELIGHT_ASSIGN(Maps maps, unpack_maps(packed));
  const std::vector<int64_t> order = order_of_distinct_keys(maps.keys);
  const int64_t keys = maps.keys.size();
  if (std::ssize(order) == keys && std::ranges::is_sorted(order)) return maps;
  std::vector<int64_t> places;
  places.reserve(maps.count() * order.size());
  for (int64_t row = 0; row < maps.count(); ++row) {
    for (const int64_t key : order) places.push_back(row * keys + key);
  }
  Shape shape = maps.values.shape();
  shape.back() = std::ssize(order);
  CUELIGHT_ASSIGN(maps.keys, gather_elements(maps.keys, {shape.back()}, order));
  CUELIGHT_ASSIGN(maps.values, gather_elements(maps.values, std::move(shape), places));
  return maps;
}

}  // namespace cuelight
