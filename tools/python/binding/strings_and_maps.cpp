#include "strings_and_maps.h"

#include "cuelight/runtime/tensor/strings.h"
#include "values.h"

namespace cuelight::python {
namespace {

PyObject* new_element(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kString) {
    const std::string_view text = string_at(tensor, index);
    return PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  }
  if (tensor.dtype() == DType::kInt64) return PyLong_FromLongLong(tensor.values<int64_t>()[index]);
  if (tensor.dtype() == DType::kUint64) return PyLong_FromUnsignedLongLong(tensor.values<uint64_t>()[index]);
  const double value = tensor.as_double(index);
  return is_floating(tensor.dtype()) ? PyFloat_FromDouble(value) : PyLong_FromDouble(value);
}

}  // namespace

Tensor strings_from(Shape shape, const nb::list& texts, std::string_view name) {
  std::vector<std::string> all;
  all.reserve(texts.size());
  for (const nb::handle text : texts) {
    std::optional<std::string> bytes = bytes_of(text);
    if (!bytes)
      raise_error(invalid("string {} of '{}' cannot be encoded as UTF-8", all.size(), name).value());
    all.push_back(std::move(*bytes));
  }
  return unwrap(string_tensor(std::move(shape), all));
}

nb::list flat_list_of(const Tensor& tensor) {
  nb::list list;
  for (int64_t index = 0, count = tensor.size(); index < count; ++index)
    list.append(checked(new_element(tensor, index)));
  return list;
}

nb::object dicts_of(const Tensor& packed) {
  const Maps maps = unwrap(unpack_sorted_maps(packed));
  const nb::list keys = flat_list_of(maps.keys);
  nb::list dicts;
  for (int64_t row = 0, index = 0; row < maps.count(); ++row) {
    const nb::dict dict;
    for (const nb::handle key : keys) dict[key] = checked(new_element(maps.values, index++));
    dicts.append(dict);
  }
  if (maps.is_sequence()) return dicts;
  return dicts[0];
}

}  // namespace cuelight::python
