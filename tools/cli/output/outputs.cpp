#include "output/outputs.h"

#include <dirent.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "output/tensor_report.h"
#include "output/terminal.h"

namespace cuelight::cli {
namespace {

namespace fs = std::filesystem;

// The new outputs are written in it, and it goes when all are in place. So a kill leaves it as a mark.
constexpr std::string_view kStagingFolder = "cuelight-incomplete";

// "output_3.npy", or "output_3.0.npy" for an element of a sequence, or "output_3.keys.npy" for a map's keys.
bool is_output_name(const fs::path& name, const std::string& format) {
  constexpr std::string_view kStart = "output_";
  const auto is_index = [](const std::string& text) {
    return !text.empty() && text.find_first_not_of("0123456789") == std::string::npos &&
           (text[0] != '0' || text == "0");
  };
  const std::string stem = name.stem();
  if (name.extension() != "." + format || !stem.starts_with(kStart)) return false;
  const size_t dot = stem.find('.');
  if (!is_index(stem.substr(0, dot).substr(kStart.size()))) return false;
  if (dot == std::string::npos) return true;
  const std::string part = stem.substr(dot + 1);
  return format == "npy" && (is_index(part) || part == "keys" || part == "values");
}

Failure folder_failure(const fs::path& folder, const std::error_code& error) {
  return invalid("cannot write to the folder '{}': {}", folder.string(), error.message());
}

// In the order of their names, so output 0 comes first.
Result<std::vector<fs::path>> outputs_in(const fs::path& folder, const std::string& format) {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (is_output_name(entry->path().filename(), format)) found.push_back(entry->path());
  }
  if (error) return folder_failure(folder, error);
  std::ranges::sort(found);
  return found;
}

Status check_old_output(const fs::path& path) {
  std::error_code error;
  if (!fs::exists(path, error)) return {};  // A link that leads nowhere.
  if (!fs::is_regular_file(path, error))
    return invalid("-o would replace '{}', which is not a regular file; write elsewhere", path.string());
  // Removing it would get round a read-only mode.
  if (access(path.c_str(), W_OK) != 0)
    return invalid("cannot write '{}': {}", path.string(), std::generic_category().message(errno));
  return check_tensor_destination(path);
}

Status write_outputs(const fs::path& folder, std::span<const NamedTensor> outputs,
                     const std::string& format) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (format == "pb" || is_element_type(outputs[index].tensor.dtype())) {
      CUELIGHT_TRY(write_tensor(folder / fmt::format("output_{}.{}", index, format), outputs[index]));
      continue;
    }
    // NumPy has no file for maps, or for a sequence.
    if (outputs[index].tensor.dtype() == DType::kMaps) {
      CUELIGHT_ASSIGN(const Maps maps, unpack_sorted_maps(outputs[index].tensor));
      CUELIGHT_TRY(write_tensor(folder / fmt::format("output_{}.keys.npy", index), {"", maps.keys}));
      CUELIGHT_TRY(write_tensor(folder / fmt::format("output_{}.values.npy", index), {"", maps.values}));
      continue;
    }
    const std::vector<Tensor> elements = elements_of(outputs[index].tensor);
    for (size_t element = 0; element < elements.size(); ++element)
      CUELIGHT_TRY(
          write_tensor(folder / fmt::format("output_{}.{}.npy", index, element), {"", elements[element]}));
  }
  return {};
}

// Output 0 goes first and comes last, so that whoever finds it has all of one run's outputs.
Status replace_outputs(const fs::path& folder, std::span<const fs::path> old,
                       std::span<const fs::path> staged) {
  std::error_code error;
  for (const fs::path& path : staged) {  // Some file systems have no modes.
    const fs::file_status replaced = fs::status(folder / path.filename(), error);
    if (!error) fs::permissions(path, replaced.permissions(), error);
  }
  for (const fs::path& path : old) {
    if (fs::remove(path, error); error) return folder_failure(folder, error);
  }
  for (auto path = staged.rbegin(); path != staged.rend(); ++path) {
    if (fs::rename(*path, folder / path->filename(), error); error) return folder_failure(folder, error);
  }
  return {};
}

Status clear_folder(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();) {
    fs::remove(entry->path(), error);
    if (!error) entry.increment(error);
  }
  return error ? folder_failure(folder, error) : Status();
}

}  // namespace

Status OutputFiles::prepare(const FilesInUse& used) const {
  if (folder.empty()) return {};
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) != 0) error.assign(errno, std::generic_category());
  if (error) return folder_failure(folder, error);

  for (const fs::path& path : used.paths()) {
    if (is_output_name(path.filename(), format))
      CUELIGHT_TRY(used.expect_unused("-o", folder / path.filename()));
    if (fs::equivalent(fs::canonical(path, error).parent_path(), fs::path(folder) / kStagingFolder, error))
      return invalid("-o would remove '{}', which this command also uses; write elsewhere", path.string());
  }
  CUELIGHT_ASSIGN(const std::vector<fs::path> old, outputs_in(folder, format));
  for (const fs::path& path : old) {
    CUELIGHT_TRY(used.expect_unused("-o", path));
    CUELIGHT_TRY(check_old_output(path));
  }
  return {};
}

Status OutputFiles::write(std::span<const NamedTensor> outputs) const {
  if (folder.empty()) return {};
  const HeldInterrupts held;
  // Commands that share the folder take turns, where its file system has locks.
  const std::unique_ptr<DIR, int (*)(DIR*)> lock(opendir(folder.c_str()), closedir);
  if (lock) flock(dirfd(lock.get()), LOCK_EX);

  CUELIGHT_ASSIGN(const std::vector<fs::path> old, outputs_in(folder, format));
  for (const fs::path& path : old) CUELIGHT_TRY(check_old_output(path));
  const fs::path staging = fs::path(folder) / kStagingFolder;
  std::error_code error;
  if (fs::is_symlink(staging, error)) return invalid("'{}' is a link; remove it", staging.string());
  const bool was_whole = fs::create_directory(staging, error);
  if (error) return folder_failure(staging, error);
  CUELIGHT_TRY(clear_folder(staging));
  if (Status written = write_outputs(staging, outputs, format); !written) {
    // The mark that an earlier command left must stay.
    if (clear_folder(staging) && was_whole) fs::remove(staging, error);
    return written;
  }
  CUELIGHT_ASSIGN(const std::vector<fs::path> staged, outputs_in(staging, format));
  CUELIGHT_TRY(replace_outputs(folder, old, staged));
  if (fs::remove(staging, error); error) return folder_failure(staging, error);

  // They may be a data set's expected outputs, or this command's inputs.
  CUELIGHT_ASSIGN(const std::vector<fs::path> others, outputs_in(folder, format == "pb" ? "npy" : "pb"));
  if (!others.empty()) {
    print_error(fmt::format("warning: '{}' and any other outputs of its format are not from this run",
                            others.front().string()));
  }
  return {};
}

std::vector<NamedTensor> name_outputs(const Model& model, std::span<const Tensor> tensors) {
  std::vector<NamedTensor> outputs;
  outputs.reserve(tensors.size());
  for (const Tensor& tensor : tensors) outputs.push_back({model.info().outputs[outputs.size()].name, tensor});
  return outputs;
}

}  // namespace cuelight::cli
