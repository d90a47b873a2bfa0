#include "values.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>

#include "number_lists.h"
#include "strings_and_maps.h"

namespace cuelight::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>);

struct NumpyType {
  DType dtype;
  int number;
};
constexpr std::array<NumpyType, 16> kNumpyTypes = {{
    {DType::kFloat32, NPY_FLOAT32},
    {DType::kInt64, NPY_INT64},
    {DType::kInt32, NPY_INT32},
    {DType::kBool, NPY_BOOL},
    {DType::kFloat16, NPY_FLOAT16},
    {DType::kFloat64, NPY_FLOAT64},
    {DType::kUint8, NPY_UINT8},
    {DType::kInt8, NPY_INT8},
    {DType::kUint16, NPY_UINT16},
    {DType::kInt16, NPY_INT16},
    {DType::kUint32, NPY_UINT32},
    {DType::kUint64, NPY_UINT64},
    // C's `long long` is as wide as `long`, and has its own number.
    {DType::kInt64, NPY_LONGLONG},
    {DType::kUint64, NPY_ULONGLONG},
    // The trace of a worker's part may hold these.
    {DType::kUnroundedFloat16, NPY_FLOAT32},
    {DType::kUnroundedBfloat16, NPY_FLOAT32},
}};

nb::handle conversions;  // The module cuelight._arrays.

nb::object convert(const char* function, const nb::tuple& arguments) {
  const nb::object callable = conversions.attr(function);
  return checked(parking_at_exit([&] { return PyObject_CallObject(callable.ptr(), arguments.ptr()); }));
}

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

// May replace `array` by a copy that a run can read.
DType dtype_of(nb::object& array, std::string_view name) {
  const auto* known = std::ranges::find(kNumpyTypes, PyArray_TYPE(as_array(array)), &NumpyType::number);
  if (known != kNumpyTypes.end()) return known->dtype;
  const nb::object extended = convert("as_extended", nb::make_tuple(array, std::string(name)));
  array = extended[1];
  return static_cast<DType>(nb::cast<int>(extended[0]));
}

// A new reference.
PyArray_Descr* descriptor_of(DType dtype) {
  const auto* known = std::ranges::find(kNumpyTypes, dtype, &NumpyType::dtype);
  if (known != kNumpyTypes.end()) return PyArray_DescrFromType(known->number);
  return reinterpret_cast<PyArray_Descr*>(
      convert("dtype_named", nb::make_tuple(std::string(name_of(dtype)))).release().ptr());
}

// An array of objects or of NumPy's own strings.
bool may_hold_strings(nb::handle value) {
  return PyArray_Check(value.ptr()) &&
         std::string_view("OSUT").find(PyArray_DESCR(as_array(value))->kind) != std::string_view::npos;
}

// Only where the model takes strings may other objects stand for them.
Tensor copy_of_strings(nb::handle value, std::string_view name, bool takes_any_object) {
  const nb::object flat = convert("flat_texts", nb::make_tuple(value, std::string(name), takes_any_object));
  Shape shape;
  for (const nb::handle size : flat[0]) shape.push_back(nb::cast<int64_t>(size));
  return strings_from(std::move(shape), nb::borrow<nb::list>(flat[1]), name);
}

}  // namespace

nb::object checked(PyObject* made) {
  if (!made) throw nb::python_error();
  return nb::steal(made);
}

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  conversions = nb::module_::import_("cuelight._arrays").release();
}

Tensor ArrayViews::view(nb::handle value, std::string_view name, std::optional<DType> wanted) {
  if (may_hold_strings(value) || (wanted == DType::kString && !PyArray_Check(value.ptr())))
    return copy_of_strings(value, name, wanted == DType::kString);
  if (std::optional<Tensor> numbers = wanted ? tensor_of_lists(value, *wanted) : std::nullopt)
    return *numbers;
  nb::object array = nb::borrow(value);
  // This asks for C's order, alignment and the machine's byte order.
  if (!PyArray_Check(value.ptr()) || !PyArray_ISCARRAY_RO(as_array(value))) {
    array = convert("dense", nb::make_tuple(value, std::string(name),
                                            std::string(wanted ? name_of(*wanted) : std::string_view())));
  }
  if (may_hold_strings(array)) return copy_of_strings(value, name, false);
  const DType dtype = dtype_of(array, name);
  PyArrayObject* dense = as_array(arrays_.emplace_back(std::move(array)));
  return {{dtype, Shape(PyArray_DIMS(dense), PyArray_DIMS(dense) + PyArray_NDIM(dense))},
          PyArray_DATA(dense)};
}

Tensor ArrayViews::view(nb::handle value, const Port& port) {
  if (port.is_optional && value.is_none()) return nothing();
  if (port.map_keys) return copy_of_maps(value, port);
  if (!port.is_sequence) return view(value, port.name, port.dtype);
  if (!PyList_Check(value.ptr()) && !PyTuple_Check(value.ptr()))
    raise_error(invalid("input '{}' is a sequence, and takes a list of arrays", port.name).value());
  // A tuple of its own, since to convert an element may run code that changes the list.
  const nb::object items = checked(PySequence_Tuple(value.ptr()));
  std::vector<Tensor> elements;
  for (const nb::handle item : items) elements.push_back(view(item, port.name, port.dtype));
  return unwrap(pack_sequence(elements));
}

Tensor ArrayViews::copy_of_maps(nb::handle value, const Port& port) {
  const nb::object columns = convert(
      "keys_and_values", nb::make_tuple(value, port.name, port.is_sequence, port.map_keys == DType::kString,
                                        port.dtype == DType::kString));
  Maps maps{view(columns[0], port.name, port.map_keys), view(columns[1], port.name, port.dtype)};
  if (port.is_sequence && maps.values.shape() == Shape{0}) maps.values = maps.values.reshaped({0, 0});
  Result<Tensor> packed = pack_maps(maps);
  return unwrap(packed ? std::move(packed) : within(fmt::format("input '{}'", port.name), packed.error()));
}

Tensor ArrayViews::view_any(nb::handle value, const std::string& name) {
  bool is_sequence = PyList_Check(value.ptr());
  for (Py_ssize_t index = 0; is_sequence && index < PyList_Size(value.ptr()); ++index)
    is_sequence = PyArray_Check(PyList_GetItem(value.ptr(), index));
  return view(value, Port{.name = name, .is_sequence = is_sequence, .is_optional = true});
}

nb::object array_of(Tensor tensor, Access access) {
  if (tensor.dtype() == DType::kNothing) return nb::none();
  if (tensor.dtype() == DType::kSequence)
    return list_of(unwrap(unpack_sequence(tensor)),
                   [&](const Tensor& element) { return array_of(element, access); });
  if (tensor.dtype() == DType::kMaps) return dicts_of(tensor);
  if (tensor.dtype() == DType::kString) {
    const nb::list shape = list_of(tensor.shape(), [](int64_t size) { return size; });
    return convert("object_array", nb::make_tuple(flat_list_of(tensor), shape, access == Access::kWritable));
  }
  auto* kept = new Tensor(std::move(tensor));
  nb::capsule owner(kept, [](void* ended) noexcept { delete static_cast<Tensor*>(ended); });
  nb::object array = checked(PyArray_NewFromDescr(
      &PyArray_Type, descriptor_of(kept->dtype()), static_cast<int>(kept->shape().size()),
      kept->shape().data(), nullptr, kept->mutable_data(),
      access == Access::kWritable && kept->data() ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

nb::dict read_only_arrays(const std::vector<NamedTensor>& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[nb::cast(name)] = array_of(tensor, Access::kReadOnly);
  return arrays;
}

std::optional<std::string> bytes_of(nb::handle text) noexcept {
  if (PyBytes_Check(text.ptr())) return std::string(PyBytes_AsString(text.ptr()), PyBytes_Size(text.ptr()));
  if (!PyUnicode_Check(text.ptr())) return {};
  Py_ssize_t size = 0;
  if (const char* utf8 = PyUnicode_AsUTF8AndSize(text.ptr(), &size)) return std::string(utf8, size);
  PyErr_Clear();
  const nb::object bytes = nb::steal(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (bytes.is_valid()) return bytes_of(bytes);
  PyErr_Clear();
  return {};
}

}  // namespace cuelight::python
