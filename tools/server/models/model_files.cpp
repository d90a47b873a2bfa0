#include "server/models/model_files.h"

#include <sys/stat.h>

#include <set>

#include "cuelight/runtime/support/parse_integer.h"

namespace cuelight::server {
namespace {

namespace fs = std::filesystem;

// Without hidden ones, such as those of an editor, of rsync or of a Kubernetes volume.
std::set<fs::path> entries_of(const fs::path& folder, std::error_code& error) {
  std::set<fs::path> entries;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) entries.insert(entry->path());
  }
  return entries;
}

// A version's folder may have a folder for a model and its external data.
void add_stamp(const fs::path& path, int depth, std::string& stamp) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return;
  std::error_code ignored;
  for (const fs::path& entry :
       S_ISDIR(status.st_mode) && depth > 0 ? entries_of(path, ignored) : std::set<fs::path>())
    add_stamp(entry, depth - 1, stamp);
  if (S_ISDIR(status.st_mode)) return;
  stamp += fmt::format("{} {} {} {}.{}\n", path.string(), status.st_ino, status.st_size,
                       status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

bool is_model_file(const fs::path& path) {
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  std::error_code absent;
  return (extension == ".onnx" || extension == ".plan") && fs::is_regular_file(path, absent);
}

bool is_model_folder(const fs::path& path) {
  std::error_code absent;
  return fs::exists(path / kConfigFile, absent) || !find_versions(path).empty();
}

ModelFiles files_of_folder(const fs::path& folder) {
  ModelFiles files{folder, true};
  add_stamp(folder, 3, files.stamp);
  return files;
}

// Exporters name external data after the model, as in "m.onnx.data" and "m.onnx_data".
ModelFiles files_of_file(const fs::path& file) {
  ModelFiles files{file};
  for (const char* suffix : {"", ".data", "_data"}) add_stamp(file.string() + suffix, 0, files.stamp);
  return files;
}

}  // namespace

std::map<int64_t, fs::path> find_versions(const fs::path& model_folder) {
  std::map<int64_t, fs::path> versions;
  std::error_code absent;
  for (const fs::path& entry : entries_of(model_folder, absent)) {
    const std::string name = entry.filename();
    const std::optional<int64_t> number = parse_integer<int64_t>(name);
    // As for Triton, "01" is no version.
    if (number >= 0 && name == std::to_string(*number) && fs::is_directory(entry, absent))
      versions[*number] = entry;
  }
  return versions;
}

Result<std::map<std::string, ModelFiles>> find_models(const fs::path& given) {
  using Models = std::map<std::string, ModelFiles>;
  std::error_code error;
  const fs::path root = fs::absolute(given, error);
  const bool is_folder = fs::is_directory(root, error);
  if (error) return invalid("{}: {}", given.string(), error.message());
  if (!is_folder) return Models{{root.stem(), files_of_file(root)}};
  const std::set<fs::path> entries = entries_of(root, error);
  if (error) return unavailable("{}: {}", given.string(), error.message());

  Models models;
  for (const fs::path& entry : entries) {
    const bool is_file = is_model_file(entry);
    if (!is_file && !is_model_folder(entry)) continue;
    const auto [found, is_new] = models.try_emplace(is_file ? entry.stem() : entry.filename(),
                                                    is_file ? files_of_file(entry) : files_of_folder(entry));
    if (is_new) continue;
    found->second.status =
        invalid("both {} and {} have that name; remove one", found->second.path.string(), entry.string());
    found->second.stamp += entry.string();
  }
  if (models.empty() && is_model_folder(root))
    return Models{{fs::weakly_canonical(root, error).filename(), files_of_folder(root)}};
  return models;
}

}  // namespace cuelight::server
