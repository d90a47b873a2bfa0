#pragma once

#include "cuelight/actors/cuelight.h"

namespace cuelight {

// Worker processes on this machine. They end with this object, or with this process however it ends.
class LocalWorkers {
 public:
  // Returns when all are listening. `keys` is the folder that they use.
  static Result<std::unique_ptr<LocalWorkers>> start(const RuntimeOptions& options, int threads_each,
                                                     const std::filesystem::path& keys);
  virtual ~LocalWorkers() = default;

  virtual std::vector<std::string> addresses() const = 0;
};

}  // namespace cuelight
