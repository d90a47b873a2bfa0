#include "cuelight/actors/worker/process_memory.h"

#include <unistd.h>

#include <fstream>

namespace cuelight {

size_t resident_memory() {
  size_t mapped = 0;
  size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

}  // namespace cuelight
