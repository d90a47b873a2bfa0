#include "cuelight/devices/cuda/load_module.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

#include "cuelight/runtime/support/module_folders.h"

#define CUELIGHT_QUOTE_INNER(name) #name
#define CUELIGHT_QUOTE(name) CUELIGHT_QUOTE_INNER(name)

namespace cuelight::cuda {
namespace {

namespace fs = std::filesystem;

}  // namespace

Result<std::shared_ptr<Gpu>> open_gpu(std::string_view kind, int number) {
  const std::string file = fmt::format("libcuelight_{}.so", kind);
  const std::vector<fs::path> folders = module_folders();
  std::error_code absent;
  const auto folder =
      std::ranges::find_if(folders, [&](const fs::path& it) { return fs::exists(it / file, absent); });
  if (folder == folders.end()) {
    if (kind != "cuda") return unsupported("there is no device '{}'; there are 'cpu' and 'cuda:N'", kind);
    return unsupported(
        "there is no {} in '{}'. It is built only where the CUDA toolkit and cuDNN are installed; "
        "CUELIGHT_MODULES "
        "names another folder to look in",
        file, folders.empty() ? "" : folders.front().string());
  }
  void* module = dlopen(fs::absolute(*folder / file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!module)
    return unavailable("{}; it needs the libraries of CUDA and cuDNN, which LD_LIBRARY_PATH can point to",
                       dlerror());
  auto* open = reinterpret_cast<OpenGpu*>(dlsym(module, CUELIGHT_QUOTE(CUELIGHT_OPEN_GPU)));
  if (!open) return unsupported("'{}' is of another version of cuelight", (*folder / file).string());
  Result<std::shared_ptr<Gpu>> gpu;
  open(number, gpu);
  return gpu;
}

}  // namespace cuelight::cuda
