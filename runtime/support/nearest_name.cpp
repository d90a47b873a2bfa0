#include "cuelight/runtime/support/nearest_name.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

constexpr size_t kMostEdits = 4;         // More than that is another name, however long.
constexpr size_t kLongestCompared = 64;  // Between the first and last difference; the cost is its square.
constexpr size_t kFar = kMostEdits + 1;

bool same_letter(char a, char b) {
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  return lower(a) == lower(b);
}

// Insertions, deletions, replacements and swaps of neighbours. Case is free.
size_t edit_distance(std::string_view a, std::string_view b) {
  if (std::max(a.size(), b.size()) - std::min(a.size(), b.size()) > kMostEdits) return kFar;
  while (!a.empty() && !b.empty() && same_letter(a.front(), b.front())) {
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  while (!a.empty() && !b.empty() && same_letter(a.back(), b.back())) {
    a.remove_suffix(1);
    b.remove_suffix(1);
  }
  if (std::max(a.size(), b.size()) > kLongestCompared) return kFar;

  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  std::vector<size_t> two_above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + !same_letter(a[i - 1], b[j - 1])});
      if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string did_you_mean(std::string_view name, std::span<const std::string_view> candidates) {
  const std::string_view* nearest = nullptr;
  size_t fewest = kFar;
  for (const std::string_view& candidate : candidates) {
    const size_t edits = edit_distance(name, candidate);
    if (edits < fewest && edits * 3 <= std::max(name.size(), candidate.size())) {
      fewest = edits;
      nearest = &candidate;
    }
  }
  return nearest ? "; did you mean '" + printable(*nearest) + "'?" : "";
}

}  // namespace cuelight
