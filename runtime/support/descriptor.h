#pragma once

#include <sys/types.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "cuelight/messages/result.h"

namespace cuelight {

// It is kUnavailable if the same call may work later.
Failure system_failure(int code = errno);
// Says what else a file of that mode is.
Status expect_regular(mode_t mode);

// Owns a file descriptor, or the -1 of a call that failed. Errors do not name the file.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }
  // The caller owns it from now on.
  int release() { return std::exchange(number_, -1); }
  Status write_at(uint64_t offset, std::span<const std::byte> bytes) const;

 private:
  int number_;
};

}  // namespace cuelight
