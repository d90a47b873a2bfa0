#pragma once

// cuelight._core, which the package's Python files wrap. Its signatures are in _core.pyi.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "cuelight/actors/cuelight.h"
#include "fork_aware.h"
#include "values.h"

namespace cuelight::python {

// In seconds; none is the library's default.
std::chrono::nanoseconds timeout_of(std::optional<double> seconds);

template <class T>
bool is_cancelled(const Result<T>& result) {
  return !result && result.error().kind == ErrorKind::kCancelled;
}

// Of a call that takes a stop token, and changes nothing if it is cancelled.
template <class Call>
auto interruptible_result(const std::stop_token& callers, Call call) {
  decltype(call(callers)) result;
  work_interruptibly(callers, [&](const std::stop_token& stop) { return is_cancelled(result = call(stop)); });
  return unwrap(std::move(result));
}

// They may point into `views`.
ModelOptions model_options(const nb::dict& given, ArrayViews& views);

// A tensor is copied.
nb::object attribute_value(const AttributeValue& value);

// Each item is a library's path, or a function's number, name and string outputs.
void read_operators(nb::handle given, RuntimeOptions& options);

void bind_operators(nb::module_& module);
void bind_runs(nb::module_& module, nb::class_<ForkAware<Runtime>>& runtime,
               nb::class_<ForkAware<Model>>& model);
void bind_observers(nb::module_& module, nb::class_<ForkAware<Model>>& model);
void bind_diagnosis(nb::module_& module, nb::class_<ForkAware<Runtime>>& runtime);

}  // namespace cuelight::python
