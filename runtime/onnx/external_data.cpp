#include "cuelight/runtime/onnx/external_data.h"

#include <algorithm>

#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/parse_integer.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/input_file.h"

namespace cuelight {
namespace {

constexpr size_t kLongestLocation = 1024;  // Four names of the greatest length; keeps messages short.
// Tied weights share a range, but each use may become a copy, so a small model could ask for any amount.
constexpr uint64_t kMostReadings = 64;

Result<uint64_t> byte_count(std::string_view key, std::string_view text) {
  if (const auto count = parse_integer<uint64_t>(text.empty() ? "0" : text)) return *count;
  return invalid("its external data has the {} '{}', which is no number of bytes", key, printable(text));
}

// Checks the text alone; check_links looks at the disk.
Result<std::filesystem::path> inside_folder(std::string_view location) {
  if (location.empty()) return invalid("its external data has no location");
  if (location.size() <= kLongestLocation && location.find('\0') == std::string_view::npos) {
    std::filesystem::path path = std::filesystem::path(location).lexically_normal();
    if (path.is_relative() && *path.begin() != "..") return path;
  }
  return invalid("its external data is at '{}', which is not a relative path inside the model's folder",
                 printable(location));
}

// Where the links of this model's data may lead. A folder that cannot be found is empty.
std::vector<std::filesystem::path> home_folders(const std::filesystem::path& model) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path folder = fs::canonical(model.parent_path() / ".", ignored);
  std::vector<fs::path> homes = {folder, fs::canonical(model, ignored).parent_path()};
  // In the Hugging Face cache each file is a link into <cache>/<repository>/blobs. From there, a large one
  // may be linked on into <cache>/blobs, which the repositories share.
  const fs::path blobs = fs::canonical((folder / fs::read_symlink(model, ignored)).parent_path(), ignored);
  if (blobs.filename() == "blobs")
    homes.insert(homes.end(), {blobs, blobs.parent_path().parent_path() / "blobs"});
  return homes;
}

// An unpacked archive may hold a link to any file of the user's, which the model would then give out.
Status check_links(const std::filesystem::path& data, const std::filesystem::path& model) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(data, error);
  if (error) return invalid("{}", error.message());
  const auto holds_it = [&](const std::filesystem::path& home) {
    return !home.empty() && std::ranges::mismatch(home, real).in1 == home.end();
  };
  if (std::ranges::any_of(home_folders(model), holds_it)) return {};
  return invalid("it is a link to '{}', outside the model's folder; move or copy the file there",
                 printable(real.native(), kLongestLocation));
}

}  // namespace

ExternalData::ExternalData(std::filesystem::path model, const SuppliedFiles& supplied)
    : model_(std::move(model)) {
  for (const auto& [name, bytes] : supplied)
    supplied_[std::filesystem::path(name).lexically_normal()] = bytes;
}

Result<Tensor> ExternalData::file_at(std::string_view location) {
  CUELIGHT_ASSIGN(const std::filesystem::path relative, inside_folder(location));
  if (const auto found = supplied_.find(relative); found != supplied_.end()) return found->second;
  if (model_.empty()) {
    std::vector<std::string_view> names;
    for (const auto& [name, bytes] : supplied_) names.push_back(name);
    return invalid(
        "its data is in '{}', so the model must be loaded from its file, or be given that as external data{}",
        printable(location), did_you_mean(location, names));
  }
  const std::filesystem::path path = model_.parent_path() / relative;
  if (const auto found = files_.find(path); found != files_.end()) return found->second;
  CUELIGHT_TRY(naming_file("read", path, check_links(path, model_)));
  CUELIGHT_ASSIGN(const auto file, InputFile::open(path));
  CUELIGHT_ASSIGN(const Snapshot copy, naming_file("read", path, file->snapshot()));
  CUELIGHT_TRY(naming_file("read", path, expect_content(copy.bytes.bytes())));
  if (copy.mapping) mapped_.push_back(copy.mapping);
  return files_[path] = copy.bytes;
}

std::vector<std::string> ExternalData::paths() const {
  std::vector<std::string> paths;
  paths.reserve(files_.size());
  for (const auto& [path, file] : files_) paths.push_back(path);
  return paths;
}

Result<Tensor> ExternalData::read(TensorType type, const ExternalPlace& place) {
  CUELIGHT_ASSIGN(const uint64_t offset, byte_count("offset", place.offset));
  CUELIGHT_ASSIGN(const uint64_t length, byte_count("length", place.length));
  const size_t size = type.byte_size();
  if (length != 0 && length != size) {
    return invalid("{} takes {} bytes, but its external data has the length {}", to_string(type), size,
                   length);
  }
  if (size == 0) return Tensor::allocate(std::move(type));

  CUELIGHT_ASSIGN(auto file, file_at(place.location));
  const std::span<const std::byte> all = file.bytes();
  if (offset > all.size() || size > all.size() - offset) {
    return invalid("'{}' is truncated: it has {} bytes, but the tensor takes {} from offset {}",
                   printable(place.location), all.size(), size, offset);
  }
  if ((bytes_read_[all.data()] += size) > kMostReadings * all.size()) {
    return unsupported("the tensors in '{}' add up to more than {} times its size, which is the limit",
                       printable(place.location), kMostReadings);
  }
  if (reinterpret_cast<uintptr_t>(all.data() + offset) % size_of(type.dtype) != 0 ||
      type.dtype == DType::kBool) {
    return tensor_from_bytes(std::move(type), all.subspan(offset, size));
  }
  return Tensor(std::move(type), all.data() + offset, std::make_shared<Tensor>(std::move(file)));
}

}  // namespace cuelight
