#include "cuelight/runtime/support/size_text.h"

#include <fmt/format.h>

namespace cuelight {

std::string size_text(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGT";
  for (; amount >= 1024 && prefixes.size() > 1; amount /= 1024) prefixes.remove_prefix(1);
  return fmt::format("{} bytes ({:.1f} {}iB)", bytes, amount, prefixes.front());
}

std::string mebibytes_text(size_t bytes) {
  return fmt::format("{:.2f} MiB", static_cast<double>(bytes) / (1 << 20));
}

}  // namespace cuelight
