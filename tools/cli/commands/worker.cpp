#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "commands.h"
#include "output/terminal.h"
#include "server/server.h"

namespace cuelight::cli {
namespace {

// A parent reads one line of a child's standard output, and no more. So what custom operators print goes to
// standard error, and this returns the descriptor for that line.
int reserve_output_for_parent() {
  const int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  if (output < 0) return STDOUT_FILENO;
  dup2(STDERR_FILENO, STDOUT_FILENO);
  return output;
}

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
  const int output = arguments.is_child ? reserve_output_for_parent() : STDOUT_FILENO;
  const CancellingInterrupts interrupts(AfterInterrupt::kGoOn);
  WorkerOptions options = arguments.options;
  if (arguments.is_child) options.listen = "fd/3";  // The parent has bound it, and keeps it for a restart.
  const Result<Worker> started = Worker::start(options);
  if (!started) {
    if (!arguments.is_child) return Failure(started.error());
    announce(output, text_line("cannot start: {}", started.error().message));  // The parent reports it.
    return Exit::kFailed;
  }
  std::unique_ptr<server::WorkerMonitor> monitor;
  if (!arguments.metrics_address.empty()) {
    CUELIGHT_ASSIGN(monitor,
                    server::WorkerMonitor::start(*started, arguments.metrics_address, arguments.access));
  }
  announce(output, text_line("listening on {}", started->address()));
  if (monitor) announce(output, text_line("metrics on {}", monitor->address()));
  const Status served = started->wait(interrupts.token());
  started->drain();
  CUELIGHT_TRY(served);
  return Exit::kDone;
}

}  // namespace cuelight::cli
