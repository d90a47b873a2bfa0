#include "diagnosis/work.h"

#include <cmath>

#include "cuelight/runtime/support/descriptor.h"

namespace cuelight::diagnosis {

Status Work::advance(size_t done, size_t total) const {
  if (progress) progress(static_cast<double>(done), static_cast<double>(total));
  return cancel.stop_requested() ? failure(ErrorKind::kCancelled, "the work was cancelled") : Status();
}

Result<std::unique_ptr<ScratchFolder>> ScratchFolder::create() {
  std::error_code error;
  std::string path = std::filesystem::temp_directory_path(error) / "cuelight-XXXXXX";
  if (error) return unavailable("there is no temporary folder: {}", error.message());
  if (!::mkdtemp(path.data())) return within("cannot make a temporary folder", system_failure().value());
  return std::make_unique<ScratchFolder>(path);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

double quantile(std::span<double> values, double share) {
  if (values.empty()) return NAN;
  const auto place = values.begin() + std::lround(share * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, place);
  return *place;
}

}  // namespace cuelight::diagnosis
