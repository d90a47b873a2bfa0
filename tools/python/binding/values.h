#pragma once

// Arrays and text, to and from Python.

#include "cuelight/runtime/graph/port.h"
#include "cuelight/runtime/tensor/sequence.h"
#include "process.h"

namespace cuelight::python {

// Once, on import.
void import_numpy();
// Takes over a new reference, or throws the error that left it null.
nb::object checked(PyObject* made);

// Views the arrays of one call, and keeps them alive. The tensors own nothing, but strings, maps and
// lists are copied.
class ArrayViews {
 public:
  // `wanted` is the type for Python's numbers and lists, which have none of their own.
  Tensor view(nb::handle value, std::string_view name, std::optional<DType> wanted = {});
  // A sequence is a list of arrays, which are copied. Nothing is None.
  Tensor view(nb::handle value, const Port& port);
  // Likewise, where no port tells what it is: a list of only arrays is taken for a sequence.
  Tensor view_any(nb::handle value, const std::string& name);

 private:
  Tensor copy_of_maps(nb::handle value, const Port& port);

  std::vector<nb::object> arrays_;
};

enum class Access : bool { kReadOnly, kWritable };
// It shares the tensor's memory. For a sequence it is a list of arrays, and for nothing None. Strings
// are copied into an array of objects, and maps into dicts.
nb::object array_of(Tensor tensor, Access access = Access::kWritable);
nb::dict read_only_arrays(const std::vector<NamedTensor>& tensors);

// Bytes that are not UTF-8 go to and fro as surrogates, as they do in os.listdir(). Empty if `text` is
// neither str nor bytes.
std::optional<std::string> bytes_of(nb::handle text) noexcept;

template <class Items, class Convert>
nb::list list_of(Items&& items, Convert convert) {
  nb::list list;
  for (auto&& item : items) list.append(convert(item));
  return list;
}

}  // namespace cuelight::python

// In place of nanobind's own, which refuses such bytes.
template <>
struct nanobind::detail::type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    std::optional<std::string> bytes = cuelight::python::bytes_of(source);
    if (bytes) value = std::move(*bytes);
    return bytes.has_value();
  }
  static handle from_cpp(const std::string& bytes, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "surrogateescape");
  }
};
