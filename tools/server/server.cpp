#include "server/server.h"

#include <dlfcn.h>
#include <sys/resource.h>

#include <future>

#include "cuelight/runtime/support/module_folders.h"
#include "server/limits.h"
#include "server/metrics.h"
#include "server/routes.h"
#include "server/transport/http_listener.h"

namespace cuelight::server {
namespace {

// For the errors of the requests that a drain has given up on.
constexpr std::chrono::seconds kTimeForLastWords{1};

Result<OpenGrpcListener*> load_grpc_module() {
  constexpr std::string_view kFile = "libcuelight_grpc.so";
  for (const std::filesystem::path& folder : module_folders()) {
    if (std::error_code absent; !std::filesystem::exists(folder / kFile, absent)) continue;
    void* const module = dlopen(std::filesystem::absolute(folder / kFile).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!module) return unavailable("{}", dlerror());
    if (void* const open = dlsym(module, kOpenGrpcListener)) return reinterpret_cast<OpenGrpcListener*>(open);
    return unsupported("{} is of another version of cuelight", (folder / kFile).string());
  }
  return unsupported("gRPC needs {}, which is built only where gRPC is installed", kFile);
}

// The usual soft limit of 1,024 is less than the connections may take.
void allow_all_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

class InferenceServer final : public Server {
 public:
  InferenceServer(ServerOptions options, Access access, std::unique_ptr<TraceKeeper> traces)
      : options_(std::move(options)), access_(std::move(access)), traces_(std::move(traces)) {}
  ~InferenceServer() override { repository_.close(); }

  Status start(const std::stop_token& cancel) {
    allow_all_descriptors();
    if (!options_.http_address.empty()) {
      CUELIGHT_ASSIGN(http_, HttpListener::start(options_.http_address, access_, options_.limits, budget_,
                                                 std::bind_front(&InferenceServer::handle, this)));
      counted_ = http_.get();
    }
    if (!options_.grpc_address.empty()) CUELIGHT_TRY(listen_for_grpc());
    return repository_.start(cancel);
  }

  std::string http_address() const override { return http_ ? http_->address() : ""; }
  std::string grpc_address() const override { return grpc_address_; }

  void drain(std::chrono::nanoseconds patience) override {
    const Clock::time_point deadline = Clock::now() + patience;
    service_.begin_drain();
    const std::future<void> grpc = std::async(std::launch::async, [&] {
      if (grpc_) grpc_->drain(deadline + kTimeForLastWords);
    });
    if (http_) http_->drain(deadline);
    grpc.wait_until(deadline);
    repository_.close();
    if (http_) http_->drain(Clock::now() + kTimeForLastWords);
  }

 private:
  void handle(HttpRequest request, const Respond& respond) {
    const std::vector<std::string> path = path_segments(request.target);
    if (request.is_post || path.size() != 1 || path[0] != "metrics")
      return route_http(service_, path, std::move(request), respond);
    const HttpListener* const listener = counted_;
    respond_with(respond, server_metrics(service_, listener ? listener->connections() : 1));
  }

  Status listen_for_grpc() {
    CUELIGHT_ASSIGN(SocketAddress address, access_.check_listening(options_.grpc_address));
    CUELIGHT_ASSIGN(OpenGrpcListener* const open, load_grpc_module());
    const TlsTexts& tls = access_.tls();
    GrpcSettings settings{address.text(),
                          tls.certificate,
                          tls.key,
                          tls.client_authority,
                          options_.limits.request_bytes,
                          options_.limits.held_bytes,
                          options_.limits.connections,
                          kIdleConnectionTime,
                          time_to_transfer};
    route_grpc(service_, access_, settings);
    grpc_.reset(open(&settings));
    if (!grpc_)
      return unavailable("cannot listen for gRPC on {}: the port is in use{}", address.text(),
                         tls.key.empty() ? "" : ", or the TLS files are wrong");
    address.port = grpc_->port();
    grpc_address_ = address.text();
    return {};
  }

  const ServerOptions options_;
  const Access access_;
  ByteBudget budget_{options_.limits.held_bytes};
  std::unique_ptr<TraceKeeper> traces_;
  Repository repository_{options_, traces_.get()};
  Service service_{options_, repository_, budget_};
  std::atomic<const HttpListener*> counted_ = nullptr;  // A request may come before `http_` is set.
  std::unique_ptr<HttpListener> http_;
  std::unique_ptr<GrpcListener> grpc_;
  std::string grpc_address_;
};

class HttpWorkerMonitor final : public WorkerMonitor {
 public:
  HttpWorkerMonitor(Worker worker, Access access) : worker_(std::move(worker)), access_(std::move(access)) {}

  Status listen(const std::string& address) {
    CUELIGHT_ASSIGN(
        http_,
        HttpListener::start(
            address, access_, kLimits, budget_, [this](const HttpRequest& request, const Respond& respond) {
              // Asking the worker blocks, so it counts as large.
              respond(SIZE_MAX, [this, path = path_segments(request.target)] { return answer(path); });
            }));
    return {};
  }

  std::string address() const override { return http_->address(); }

 private:
  static constexpr TrafficLimits kLimits{
      .request_bytes = 1024, .held_bytes = size_t{16} << 20, .connections = 64};

  HttpResponse answer(const std::vector<std::string>& path) const {
    using Path = std::vector<std::string>;
    if (path == Path{"v2", "health", "live"}) return {};
    if (path != Path{"metrics"} && path != Path{"v2", "health", "ready"})
      return http_error(404, "a worker has only /metrics, /v2/health/live and /v2/health/ready");
    const Result<WorkerStatus> status = worker_.status();
    if (!status) return http_error(503, "the worker is draining, or does not answer");
    return path.size() == 1 ? worker_metrics(*status) : HttpResponse();
  }

  Worker worker_;
  const Access access_;
  ByteBudget budget_{kLimits.held_bytes};
  std::unique_ptr<HttpListener> http_;
};

}  // namespace

Result<std::unique_ptr<Server>> Server::start(ServerOptions options, const std::stop_token& cancel) {
  CUELIGHT_ASSIGN(Access access, Access::read(options.access));
  std::unique_ptr<TraceKeeper> traces;
  if (!options.traces.folder.empty()) {
    CUELIGHT_ASSIGN(traces, TraceKeeper::create(options.traces, options.note));
  }
  auto server = std::make_unique<InferenceServer>(std::move(options), std::move(access), std::move(traces));
  CUELIGHT_TRY(server->start(cancel));
  return server;
}

Status check_grpc_module() {
  return load_grpc_module().map([](OpenGrpcListener*) {});
}

Result<std::unique_ptr<WorkerMonitor>> WorkerMonitor::start(const Worker& worker, const std::string& address,
                                                            const AccessOptions& options) {
  CUELIGHT_ASSIGN(Access access, Access::read(options));
  auto monitor = std::make_unique<HttpWorkerMonitor>(worker, std::move(access));
  CUELIGHT_TRY(monitor->listen(address));
  return monitor;
}

}  // namespace cuelight::server
