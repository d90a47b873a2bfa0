#include "cuelight/dump/files/tensor_listing.h"

#include <set>

#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

constexpr size_t kMostDumpsListed = 10;  // The latest, in a message.

bool holds_file(const std::filesystem::path& folder, std::string_view name) {
  std::error_code unreadable;
  return std::filesystem::exists(folder / name, unreadable);
}

bool is_time_folder(const std::filesystem::path& folder) {
  return holds_file(folder, kDumpIndexName) || holds_file(folder, kDumpStatisticsName);
}

Failure listing_failure(const std::filesystem::path& folder, std::string cause) {
  return file_failure("compare", folder, {ErrorKind::kInvalid, std::move(cause)});
}

Result<TensorListing> list_time_folder(const std::filesystem::path& folder) {
  if (!holds_file(folder, kDumpIndexName))
    return listing_failure(folder, "it holds only statistics; dump again with dump_data 'tensor'");
  CUELIGHT_ASSIGN(std::vector<ListedTensor> tensors, read_dump_index(folder));
  return TensorListing{true, std::move(tensors)};
}

Result<TensorListing> list_plain_folder(const std::filesystem::path& folder) {
  std::map<std::string, std::filesystem::path> files;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code dangling;
    if (entry->path().extension() != ".npy" || entry->is_directory(dangling)) continue;
    files.emplace(entry->path().lexically_relative(folder).replace_extension(), entry->path());
  }
  if (error) return listing_failure(folder, error.message());
  TensorListing listing;
  for (const auto& [name, file] : files) listing.tensors.push_back({.name = name, .file = file});
  return listing;
}

bool is_name_punctuation(char letter) {
  return static_cast<uint8_t>(letter) < 0x80 && !(letter >= '0' && letter <= '9') &&
         !(letter >= 'a' && letter <= 'z') && !(letter >= 'A' && letter <= 'Z');
}

// How far a file's name has come from its tensor's.
enum class NameChange : uint8_t {
  kNone,
  kAsPath,      // It lost its leading and repeated slashes.
  kUnderscores  // Some of its punctuation became '_', and any at its start may be gone.
};

std::string without_lost_characters(const std::string& name, NameChange change) {
  std::string kept;
  for (const char letter : name) {
    if (change == NameChange::kAsPath && letter == '/' && (kept.empty() || kept.back() == '/')) continue;
    if (change == NameChange::kUnderscores && kept.empty() && is_name_punctuation(letter)) continue;
    kept += letter;
  }
  return kept;
}

class TensorMatcher {
 public:
  TensorMatcher(const TensorListing& first, const TensorListing& second)
      : sides_{&first, &second}, partners_{Partners(first.tensors.size()), Partners(second.tensors.size())} {}

  // Pairs the tensors that are still alone, where each fits the other and no third.
  void match(NameChange change) {
    std::map<std::pair<uint64_t, std::string>, Group> groups;
    for (const size_t side : {0, 1}) {
      for (size_t index = 0; index < partners_[side].size(); ++index) {
        if (partners_[side][index]) continue;
        const ListedTensor& tensor = sides_[side]->tensors[index];
        std::string name = without_lost_characters(tensor.name, change);
        std::string key = name;
        if (change == NameChange::kUnderscores) std::ranges::replace_if(key, is_name_punctuation, '_');
        groups[{are_both_dumps() ? tensor.run : 0, key}][side].push_back({index, std::move(name)});
      }
    }
    for (const auto& [key, group] : groups) {
      for (const Candidate& candidate : group[0]) {
        const Candidate* other = only_fit(candidate, 0, group);
        if (!other || only_fit(*other, 1, group) != &candidate) continue;
        partners_[0][candidate.index] = other->index;
        partners_[1][other->index] = candidate.index;
      }
    }
  }

  bool are_both_dumps() const { return sides_[0]->is_dump && sides_[1]->is_dump; }
  const std::vector<std::optional<size_t>>& partners_of_first() const { return partners_[0]; }

 private:
  struct Candidate {
    size_t index = 0;
    std::string name;
  };
  using Group = std::array<std::vector<Candidate>, 2>;  // For each side.
  using Partners = std::vector<std::optional<size_t>>;

  const Candidate* only_fit(const Candidate& candidate, size_t side, const Group& group) const {
    const auto may_be_same = [&](char ours, char theirs) {
      return ours == theirs || (ours == '_' && !sides_[side]->is_dump) ||
             (theirs == '_' && !sides_[1 - side]->is_dump);
    };
    const Candidate* found = nullptr;
    for (const Candidate& other : group[1 - side]) {
      if (!std::ranges::equal(candidate.name, other.name, may_be_same)) continue;
      if (found) return nullptr;
      found = &other;
    }
    return found;
  }

  std::array<const TensorListing*, 2> sides_;
  std::array<Partners, 2> partners_;
};

}  // namespace

Result<TensorListing> list_tensors(const std::filesystem::path& folder) {
  if (!folder.empty() && is_time_folder(folder)) return list_time_folder(folder);
  std::set<std::string, std::greater<>> dumps;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (is_time_folder(entry->path())) dumps.insert(entry->path().filename());
  }
  if (error) return listing_failure(folder, error.message());
  if (dumps.empty()) return list_plain_folder(folder);
  if (dumps.size() == 1) return list_time_folder(folder / *dumps.begin());

  std::string names;
  size_t count = 0;
  for (const std::string& name : dumps) {
    if (++count <= kMostDumpsListed) names += fmt::format("{}'{}'", count > 1 ? ", " : "", printable(name));
  }
  return listing_failure(folder, fmt::format("it holds {} dumps; name one of its folders: {}{}", count, names,
                                             count > kMostDumpsListed ? ", ..." : ""));
}

std::vector<std::optional<size_t>> match_tensors(const TensorListing& first, const TensorListing& second) {
  TensorMatcher matcher(first, second);
  matcher.match(NameChange::kNone);
  if (!matcher.are_both_dumps()) {
    matcher.match(NameChange::kAsPath);
    matcher.match(NameChange::kUnderscores);
  }
  return matcher.partners_of_first();
}

}  // namespace cuelight
