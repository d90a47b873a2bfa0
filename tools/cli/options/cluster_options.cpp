#include "options/cluster_options.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

#include "cuelight/runtime/support/parse_integer.h"

namespace cuelight::cli {
namespace {

constexpr double kMaxSize = 0x1p60;  // Leaves sums of sizes room in 64 bits.

std::optional<double> bytes_in(std::string unit) {
  std::ranges::transform(unit, unit.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "i" || rest == "ib" || rest == "b"))
    return std::nullopt;
  return std::pow(rest == "b" ? 1000.0 : 1024.0, static_cast<double>(power + 1));
}

}  // namespace

Result<size_t> parse_size(std::string_view text) {
  double number = -1;
  const char* end = text.data() + text.size();
  const char* rest = std::from_chars(text.data(), end, number, std::chars_format::fixed).ptr;
  const std::optional<double> unit = bytes_in({rest != end && *rest == ' ' ? rest + 1 : rest, end});
  // A fraction of a byte is most likely a forgotten unit.
  if (!unit || !(number >= 0 && number * *unit <= kMaxSize) || (*unit == 1 && number != std::floor(number)))
    return invalid("'{}' is not a size such as 512M, 1.5G, 2GiB or a number of bytes", text);
  return static_cast<size_t>(std::ceil(number * *unit));
}

Result<std::optional<LinkCost>> parse_link(std::string_view text) {
  double microseconds = -1, gigabits = 0;
  const char* const end = text.data() + text.size();
  const char* const comma = std::from_chars(text.data(), end, microseconds).ptr;
  if (comma == end || *comma != ',' || std::from_chars(comma + 1, end, gigabits).ptr != end ||
      !(microseconds >= 0 && gigabits > 0 && std::isfinite(microseconds + gigabits)))
    return invalid("'{}' is not a latency in microseconds and a bandwidth in Gbit/s, such as 30,10", text);
  return LinkCost{microseconds / 1e6, gigabits * 1e9 / 8};
}

Result<std::string> parse_address(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && colon > 0 && parse_integer<uint16_t>(text.substr(colon + 1)))
    return std::string(text);
  return invalid("'{}' is not HOST:PORT, such as 127.0.0.1:7000", text);
}

Result<std::vector<std::string>> parse_addresses(std::string_view text) {
  std::vector<std::string> addresses;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find(',', begin), text.size());
    CUELIGHT_ASSIGN(addresses.emplace_back(), parse_address(text.substr(begin, end - begin)));
    begin = end + 1;
  }
  return addresses;
}

}  // namespace cuelight::cli
