#include <unistd.h>

#include <future>

#include "commands.h"
#include "output/terminal.h"
#include "server/server.h"

namespace cuelight::cli {

Result<Exit> serve(const ServeArguments& arguments) {
  survive_closed_streams();
  const CancellingInterrupts interrupts(AfterInterrupt::kGoOn);
  server::ServerOptions options = arguments.options;
  options.models = arguments.model.path;
  options.runtime = arguments.model.runtime;
  options.model = arguments.model.options;
  options.timeout = from_seconds(arguments.timeout_seconds);
  options.note = [](std::string_view line) { print_note(fmt::format("cuelight: {}", line)); };
  if (options.http_address.empty() && options.grpc_address.empty()) {
    options.http_address = "127.0.0.1:8000";  // Triton's ports.
    const Status grpc = server::check_grpc_module();
    grpc ? void(options.grpc_address = "127.0.0.1:8001") : options.note(grpc.error().message);
  }
  const auto started = server::Server::start(std::move(options), interrupts.token());
  if (!started)
    return interrupts.token().stop_requested() ? Result<Exit>(Exit::kDone) : Failure(started.error());
  server::Server& server = **started;
  if (!server.http_address().empty())
    announce(STDOUT_FILENO, text_line("HTTP listening on {}", server.http_address()));
  if (!server.grpc_address().empty())
    announce(STDOUT_FILENO, text_line("gRPC listening on {}", server.grpc_address()));

  std::promise<void> stopped;
  const std::stop_callback on_stop(interrupts.token(), [&] { stopped.set_value(); });
  stopped.get_future().wait();
  server.drain(from_seconds(arguments.drain_seconds));
  return Exit::kDone;
}

}  // namespace cuelight::cli
