#include "cuelight/runtime/custom/library.h"

#include <dlfcn.h>

#include "cuelight/runtime/custom/node_view.h"

namespace cuelight {
namespace {

Status check_entry_point(const OperatorLibrary* library) {
  if (!library) {
    return invalid(
        "it has no entry point 'cuelight_operators'; define one with CUELIGHT_OPERATORS. A library for ONNX "
        "Runtime does not work here");
  }
  if (library->version != kCustomOperatorVersion) {
    return unsupported(
        "it was built for version {} of the interface for custom operators, and this cuelight has version "
        "{}; build it again with this cuelight's headers",
        library->version, kCustomOperatorVersion);
  }
  if (library->operator_bytes != sizeof(CustomOperator))
    return unsupported(
        "it was built with another C++ standard library, or another mode of it, than cuelight");
  return library->add ? Status() : invalid("its entry point has no function");
}

}  // namespace

Result<std::vector<CustomOperator>> load_operator_library(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path file = std::filesystem::canonical(path, error);
  if (error) return invalid("{}", error.message());
  if (!std::filesystem::is_regular_file(file, error)) return invalid("it is not a file");
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) {
    std::string_view reason = dlerror();
    if (reason.starts_with(file.string() + ": ")) reason.remove_prefix(file.string().size() + 2);
    return invalid("it cannot be loaded as a shared library: {}", reason);
  }
  const auto* library = static_cast<const OperatorLibrary*>(dlsym(handle, "cuelight_operators"));
  if (const Status fits = check_entry_point(library); !fits) {
    dlclose(handle);
    return Failure(fits.error());
  }
  std::vector<CustomOperator> operators;
  CUELIGHT_TRY(call_users_code([&] { library->add(operators); }));
  return operators;
}

}  // namespace cuelight
