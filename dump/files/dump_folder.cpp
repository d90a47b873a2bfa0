#include "cuelight/dump/files/dump_folder.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <ctime>

#include "cuelight/dump/files/index.h"
#include "cuelight/dump/files/statistics_csv.h"
#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/npy.h"
#include "cuelight/runtime/tensor/tensor_file.h"

namespace cuelight {
namespace {

// With the numbers and the slot, a file's name stays under the 255 bytes that file systems allow.
constexpr size_t kLongestOpInFileName = 40;
constexpr size_t kLongestNodeInFileName = 120;

// One part of a path, which needs no quoting and is neither hidden nor "..". Names may come out the same.
std::string safe_file_name(std::string_view name, size_t longest) {
  // An exporter's long names differ at the end, so the middle goes.
  std::string safe = printable(printable(name, longest), longest);
  char before = '.';
  for (char& letter : safe) {
    const bool is_plain = static_cast<uint8_t>(letter) >= 0x80 || (letter >= '0' && letter <= '9') ||
                          (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
    if (!is_plain && ((letter != '.' && letter != '-') || before == '.')) letter = '_';
    before = letter;
  }
  if (safe.ends_with('.')) safe.back() = '_';
  return safe.empty() ? "_" : safe;
}

// "3-14". Past the room that a name has left, which only loops some ten deep need, it is a hash.
std::string iteration_in_file_name(const std::vector<int64_t>& iteration) {
  constexpr size_t kLongestIteration = 24;
  const std::string text = fmt::format("{}", fmt::join(iteration, "-"));
  return text.size() <= kLongestIteration ? text : fmt::format("_{:x}", std::hash<std::string>()(text));
}

// The node's number makes it unique, also where names repeat or case is ignored.
std::string dumped_file_name(const DumpedTensor& dumped) {
  const DumpedNode& node = dumped.node;
  std::string name = fmt::format("{}.{}.{}", safe_file_name(node.op, kLongestOpInFileName),
                                 safe_file_name(node.name, kLongestNodeInFileName), to_string(dumped.slot));
  if (node.id != kNoNode) name = fmt::format("{:04}.{}", index_of(node.id), name);
  if (dumped.element) name += fmt::format(".element{}", *dumped.element);
  if (!dumped.iteration.empty()) name += ".iteration" + iteration_in_file_name(dumped.iteration);
  if (dumped.after) name += fmt::format(".after{:04}", index_of(dumped.after->id));
  if (dumped.failed) name += ".failed";
  return name + (npy_can_hold(dumped.tensor) ? ".npy" : ".pb");
}

Failure dump_folder_failure(std::string_view action, const std::filesystem::path& path, int code) {
  const bool may_pass = code == ENOSPC || code == EDQUOT;
  return file_failure(
      action, path,
      {may_pass ? ErrorKind::kUnavailable : ErrorKind::kInvalid, std::generic_category().message(code)});
}

Status make_dump_folders(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return dump_folder_failure("create the folder", path, error.value());
  return {};
}

// "20250131-235959-123456", in local time.
std::string time_folder_name(std::chrono::microseconds since_epoch) {
  constexpr int64_t kPerSecond = std::micro::den;
  const std::time_t seconds = since_epoch.count() / kPerSecond;
  std::tm time{};
  ::localtime_r(&seconds, &time);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", &time);
  return fmt::format("{}-{:06}", text.data(), since_epoch.count() % kPerSecond);
}

}  // namespace

Status DumpFolder::prepare(const std::filesystem::path& dump_path, const ObservedModel& model) {
  if (dump_path.empty()) return invalid("the dump's folder has an empty name");
  CUELIGHT_TRY(make_dump_folders(dump_path));
  std::error_code error;
  dump_path_ = std::filesystem::absolute(dump_path, error);  // The working folder may change later.
  if (error) return dump_folder_failure("find", dump_path, error.value());
  // Permissions do not tell: some file systems refuse even those who have them.
  std::string probe = dump_path_ / ".cuelight-XXXXXX";
  if (!::mkdtemp(probe.data())) return dump_folder_failure("write in", dump_path, errno);
  ::rmdir(probe.c_str());

  const std::string& name = model.file_stem.empty() ? model.graph->name : model.file_stem;
  model_folder_ = safe_file_name(model.device, kLongestNodeInFileName);
  model_folder_ /= safe_file_name(name, kLongestNodeInFileName);
  return {};
}

Status DumpFolder::make_once() {
  using std::chrono::microseconds;
  if (!path_.empty()) return {};
  // A failure may come days after attaching, when the empty folder has been cleared away.
  CUELIGHT_TRY(make_dump_folders(dump_path_));
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  for (auto time = std::chrono::duration_cast<microseconds>(now); path_.empty(); ++time) {
    const std::filesystem::path path = dump_path_ / time_folder_name(time);
    // Of all who ask for one name, only one gets it. It will hold weights and inputs.
    if (::mkdir(path.c_str(), S_IRWXU) == 0) {
      path_ = path;
    } else if (errno != EEXIST) {
      return dump_folder_failure("create the folder", path, errno);
    }
  }
  return {};
}

Result<std::filesystem::path> DumpFolder::folder_of_run(uint64_t run) {
  CUELIGHT_TRY(make_once());
  std::filesystem::path folder = path_ / model_folder_ / std::to_string(run);
  CUELIGHT_TRY(make_dump_folders(folder));
  return folder;
}

Status DumpFolder::write(const DumpedTensor& dumped) {
  CUELIGHT_ASSIGN(const std::filesystem::path folder, folder_of_run(dumped.run));
  const std::filesystem::path file = folder / dumped_file_name(dumped);
  CUELIGHT_TRY(create_tensor_file(file, {printable(dumped.name, dumped.name.size()), dumped.tensor}));
  const std::string line = index_line(dumped, file.lexically_relative(path_).native());
  Status status = append_whole(path_ / kDumpIndexName, std::as_bytes(std::span(line)));
  if (status) {
    ++tensor_count_;
  } else {
    ::unlink(file.c_str());
  }
  return status;
}

Status DumpFolder::write_statistics(const DumpedTensor& dumped, std::span<const Statistic> chosen) {
  CUELIGHT_TRY(make_once());
  const std::string lines = (has_heading_ ? "" : statistics_heading(chosen)) + statistics_row(dumped, chosen);
  CUELIGHT_TRY(append_whole(path_ / kDumpStatisticsName, std::as_bytes(std::span(lines))));
  has_heading_ = true;
  ++tensor_count_;
  return {};
}

}  // namespace cuelight
