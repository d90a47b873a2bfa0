#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string_view>
#include <unordered_map>

namespace cuelight {

// Finds many names in one list, in linear time altogether. Callers mostly keep the list's order, and then it
// allocates nothing. `name_of` gives a reference to an item's name.
template <class Items, class NameOf>
class NameFinder {
 public:
  NameFinder(const Items& items, NameOf name_of) : items_(items), name_of_(name_of) {}

  std::optional<size_t> find(std::string_view name) {
    const size_t count = items_.size();
    for (size_t tried = 0; tried < std::min(count, kMostTried); ++tried, next_ = (next_ + 1) % count) {
      if (name_at(next_) == name) return next_;
    }
    if (count <= kMostTried) return {};
    if (places_.empty()) {
      places_.reserve(count);
      for (size_t place = 0; place < count; ++place) places_.emplace(name_at(place), place);
    }
    const auto found = places_.find(name);
    if (found == places_.end()) return {};
    return next_ = found->second;
  }

 private:
  static constexpr size_t kMostTried = 8;  // So many comparisons cost less than an entry of the table.

  std::string_view name_at(size_t place) const { return std::invoke(name_of_, items_[place]); }

  const Items& items_;
  NameOf name_of_;
  size_t next_ = 0;
  std::unordered_map<std::string_view, size_t> places_;
};

}  // namespace cuelight
