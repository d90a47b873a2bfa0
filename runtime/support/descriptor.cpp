#include "cuelight/runtime/support/descriptor.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "cuelight/runtime/support/fork_guard.h"

namespace cuelight {

Failure system_failure(int code) {
  constexpr std::array kResourceErrors = {ENOSPC, EDQUOT, EFBIG, EIO, ENOMEM, ENOLCK, EMFILE, ENFILE};
  const std::string message = std::generic_category().message(code);
  return std::ranges::count(kResourceErrors, code) ? unavailable("{}", message) : invalid("{}", message);
}

Status expect_regular(mode_t mode) {
  if (S_ISREG(mode)) return {};
  if (S_ISDIR(mode)) return invalid("it is a folder, not a file");
  return invalid("it is {}, not a regular file", S_ISFIFO(mode) ? "a pipe" : "a device or socket");
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close_descriptor(number_);
}

Status Descriptor::write_at(uint64_t offset, std::span<const std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        ::pwrite(number_, bytes.data() + done, bytes.size() - done, static_cast<off_t>(offset + done));
    if (count == 0) errno = ENOSPC;
    if (count > 0) {
      done += count;
    } else if (errno != EINTR) {
      return system_failure();
    }
  }
  return {};
}

}  // namespace cuelight
