#include "server/text_file.h"

#include <fstream>
#include <sstream>

#include "cuelight/runtime/support/descriptor.h"

namespace cuelight::server {

Result<std::string> read_text(const std::filesystem::path& path) {
  constexpr size_t kLongestText = size_t{32} << 20;  // A million labels fit.
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 4096> piece{}; file && text.size() <= kLongestText;)
    text.append(piece.data(), file.read(piece.data(), piece.size()).gcount());
  if (text.size() > kLongestText)
    return invalid("{}: it has more than {} bytes", path.string(), kLongestText);
  if (!file.eof()) return within(path.string(), system_failure().value());
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

Result<std::vector<std::string>> read_lines(const std::filesystem::path& path) {
  CUELIGHT_ASSIGN(const std::string text, read_text(path));
  std::istringstream stream(text);
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    lines.push_back(line.erase(0, line.find_first_not_of(" \t")));
  }
  return lines;
}

}  // namespace cuelight::server
