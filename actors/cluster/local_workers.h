#pragma once

#include "cuelight/actors/cuelight.h"

namespace cuelight {

class Log;

// Worker processes on this machine. They end with this object, or with this process however it ends. One that
// ends sooner is started again at the same address, and dials wait for it meanwhile.
class LocalWorkers {
 public:
  // Returns when all are listening. `keys` is the folder that they use.
  static Result<std::unique_ptr<LocalWorkers>> start(const RuntimeOptions& options, int threads_each,
                                                     const std::filesystem::path& keys, const Log& log);
  virtual ~LocalWorkers() = default;

  virtual std::vector<std::string> addresses() const = 0;
};

}  // namespace cuelight
