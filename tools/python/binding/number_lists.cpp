#include "number_lists.h"

#include <cmath>

namespace cuelight::python {
namespace {

template <class T>
bool read_number(PyObject* item, T& number) {
  if (PyLong_CheckExact(item)) {
    int overflow = 0;
    const long long value = PyLong_AsLongLongAndOverflow(item, &overflow);
    number = static_cast<T>(value);
    // NumPy rounds a larger one once or twice, by what else the list holds.
    constexpr long long kLargestExact = 1LL << 53;
    if constexpr (std::is_floating_point_v<T>) {
      return overflow == 0 && value >= -kLargestExact && value <= kLargestExact;
    } else {
      return overflow == 0 && std::in_range<T>(value);
    }
  }
  if (!std::is_floating_point_v<T> || !PyFloat_CheckExact(item)) return false;
  const double value = PyFloat_AsDouble(item);
  if (std::isfinite(value) && std::abs(value) > static_cast<double>(std::numeric_limits<T>::max()))
    return false;
  number = static_cast<T>(value);
  return true;
}

// It runs no Python code, so no list can change meanwhile.
template <class T>
bool read_numbers(PyObject* list, std::span<const int64_t> shape, T*& next) {
  if (!PyList_CheckExact(list) || PyList_Size(list) != shape.front()) return false;
  for (Py_ssize_t index = 0; index < shape.front(); ++index) {
    PyObject* item = PyList_GetItem(list, index);
    if (!(shape.size() == 1 ? read_number(item, *next++) : read_numbers(item, shape.subspan(1), next)))
      return false;
  }
  return true;
}

template <class T>
std::optional<Tensor> tensor_of(PyObject* list, const TensorType& type) {
  Result<Tensor> tensor = Tensor::allocate(type);
  T* next = tensor ? tensor->mutable_values<T>().data() : nullptr;
  if (!next || !read_numbers(list, type.shape, next)) return {};
  return std::move(*tensor);
}

}  // namespace

std::optional<Tensor> tensor_of_lists(nb::handle value, DType dtype) {
  TensorType type{dtype, {}};
  for (PyObject* list = value.ptr(); PyList_CheckExact(list); list = PyList_GetItem(list, 0)) {
    if (PyList_Size(list) == 0 || type.shape.size() == kMaxRank) return {};
    type.shape.push_back(PyList_Size(list));
  }
  if (type.shape.empty()) return {};
  switch (dtype) {
    case DType::kFloat32:
      return tensor_of<float>(value.ptr(), type);
    case DType::kFloat64:
      return tensor_of<double>(value.ptr(), type);
    case DType::kInt32:
      return tensor_of<int32_t>(value.ptr(), type);
    case DType::kInt64:
      return tensor_of<int64_t>(value.ptr(), type);
    default:
      return {};
  }
}

}  // namespace cuelight::python
