#include "cuelight/runtime/support/fork_guard.h"

#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <thread>

namespace cuelight {
namespace {

int count_open_sockets() {
  constexpr int kDescriptorsExamined = 256;  // A new one gets the lowest free number.
  int count = 0;
  for (int descriptor = 0; descriptor < kDescriptorsExamined; ++descriptor) {
    struct stat facts {};
    count += ::fstat(descriptor, &facts) == 0 && S_ISSOCK(facts.st_mode);
  }
  return count;
}

TEST(ForkGuard, AChildKeepsNoSocketThatIsBeingClosed) {
  const int inherited = count_open_sockets();
  const std::jthread closer([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::array<int, 2> ends{};
      {
        const ForkGuard guard;
        ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
        for (const int end : ends) close_in_forked_children(end);
      }
      for (const int end : ends) close_descriptor(end);
      std::this_thread::yield();
    }
  });
  for (int attempt = 0; attempt < 200; ++attempt) {
    const pid_t child = ::fork();
    ASSERT_GE(child, 0);
    if (child == 0) ::_exit(count_open_sockets() == inherited ? 0 : 1);
    int status = -1;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    ASSERT_EQ(status, 0) << "fork " << attempt;
  }
}

}  // namespace
}  // namespace cuelight
