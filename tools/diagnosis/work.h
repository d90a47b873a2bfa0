#pragma once

#include "cuelight/actors/cuelight.h"

namespace cuelight::diagnosis {

using Clock = std::chrono::steady_clock;

// How long work is followed and ended.
struct Work {
  std::chrono::nanoseconds timeout = RunOptions().timeout;  // Of each run.
  std::stop_token cancel;
  std::function<void(double done, double total)> progress;
  // If set, a run that cannot be read is left out and told of here. Otherwise it is an error.
  std::function<void(const Error&)> skip;

  RunOptions run_options() const { return {.timeout = timeout, .cancel = cancel}; }
  // Fails once it is cancelled.
  Status advance(size_t done, size_t total) const;
};

// A new folder in TMPDIR, which only its owner can enter. It goes with all that it holds.
class ScratchFolder {
 public:
  static Result<std::unique_ptr<ScratchFolder>> create();
  explicit ScratchFolder(std::filesystem::path path) : path_(std::move(path)) {}
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// It reorders them. NaN if there are none.
double quantile(std::span<double> values, double share);

}  // namespace cuelight::diagnosis
