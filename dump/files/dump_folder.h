#pragma once

#include "cuelight/dump/files/dumped_tensor.h"

namespace cuelight {

// <dump_path>/<time>, which no one else can read or write to. It is made when the first file needs it.
class DumpFolder {
 public:
  // Creates `dump_path`, and fails if it cannot be written.
  Status prepare(const std::filesystem::path& dump_path, const ObservedModel& model);

  Status write(const DumpedTensor& dumped);
  Status write_statistics(const DumpedTensor& dumped, std::span<const Statistic> chosen);
  // Makes it if need be.
  Result<std::filesystem::path> folder_of_run(uint64_t run);

  // Empty before the first file.
  const std::filesystem::path& path() const { return path_; }
  size_t tensor_count() const { return tensor_count_; }

 private:
  Status make_once();

  std::filesystem::path dump_path_;
  std::filesystem::path path_;
  std::filesystem::path model_folder_;  // <device>/<model>
  bool has_heading_ = false;
  size_t tensor_count_ = 0;
};

}  // namespace cuelight
