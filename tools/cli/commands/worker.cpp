#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "commands.h"
#include "output/terminal.h"

namespace cuelight::cli {
namespace {

// A worker outlives whoever reads its output. And were a standard stream left closed, a link would get its
// number, and the log's lines with it.
void survive_closed_streams() {
  std::signal(SIGPIPE, SIG_IGN);
  int spare = 0;
  while (spare >= 0 && spare <= STDERR_FILENO) spare = open("/dev/null", O_RDWR);
  if (spare >= 0) close(spare);
}

// Past stdio, where a line that nobody reads would be kept as an error.
void announce(const std::string& line) { std::ignore = write(STDOUT_FILENO, line.data(), line.size()); }

void end_with_parent() {
  std::signal(SIGTTOU, SIG_IGN);  // It logs from outside the terminal's foreground group.
  std::thread([] {
    char unused = 0;
    for (ssize_t count = 1; count > 0 || (count < 0 && errno == EINTR);)
      count = read(STDIN_FILENO, &unused, 1);
    std::_Exit(0);
  }).detach();
}

}  // namespace

Result<Exit> worker(const WorkerArguments& arguments) {
  survive_closed_streams();
  if (arguments.is_child) end_with_parent();
  const CancellingInterrupts interrupts(AfterInterrupt::kGoOn);
  WorkerOptions options = arguments.options;
  if (arguments.is_child) options.listen = "fd/3";  // The parent has bound it, and keeps it for a restart.
  const Result<Worker> started = Worker::start(options);
  if (!started) {
    if (!arguments.is_child) return Failure(started.error());
    announce(text_line("cannot start: {}", started.error().message));  // The parent reports it.
    return Exit::kFailed;
  }
  announce(text_line("listening on {}", started->address()));
  const Status served = started->wait(interrupts.token());
  started->drain();
  CUELIGHT_TRY(served);
  return Exit::kDone;
}

}  // namespace cuelight::cli
