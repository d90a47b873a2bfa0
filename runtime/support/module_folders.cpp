#include "cuelight/runtime/support/module_folders.h"

#include <dlfcn.h>
#include <link.h>

namespace cuelight {
namespace {

// The program or library that this code is in. For a program, dladdr() only repeats what it was called by.
std::filesystem::path own_file() {
  Dl_info object{};
  link_map* map = nullptr;
  const bool is_library = dladdr1(reinterpret_cast<void*>(&own_file), &object, reinterpret_cast<void**>(&map),
                                  RTLD_DL_LINKMAP) != 0 &&
                          *map->l_name != 0;
  std::error_code unknown;
  return std::filesystem::canonical(is_library ? map->l_name : "/proc/self/exe", unknown);
}

}  // namespace

// Beside it in a build and for the shared library, in bin for Python's module, and with the libraries for the
// installed command.
std::vector<std::filesystem::path> module_folders() {
  if (const char* chosen = secure_getenv("CUELIGHT_MODULES"); chosen && *chosen) return {chosen};
  const std::filesystem::path own = own_file().parent_path();
  if (own.empty()) return {};
  return {own, own.filename() == "bin" ? (own / CUELIGHT_BIN_TO_LIB).lexically_normal() : own / "bin"};
}

}  // namespace cuelight
