#include "server/transport/grpc_listener.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

// It drives a completion queue itself, as the callback interface of gRPC 1.51 sleeps for 100 ms whenever it
// is idle.

namespace cuelight::server {
namespace {

using Clock = std::chrono::steady_clock;
using Completion = std::function<void(bool ok)>;

// A stream is read no further while this many of its requests have not been answered.
constexpr size_t kMostRequestsOnAStream = 64;

void* tag_for(Completion completion) { return new Completion(std::move(completion)); }

class Call;

struct Shared {
  GrpcSettings settings;
  std::atomic<bool> is_draining = false;
  std::mutex mutex;
  std::condition_variable_any call_ended;
  std::set<std::shared_ptr<Call>> calls;
};

class Call : public std::enable_shared_from_this<Call> {
 public:
  explicit Call(Shared& shared) : shared_(shared) {}

  // The first is for when the call has ended, and never comes if the call does not.
  void request(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue,
               const std::function<void()>& on_arrival) {
    void* const ended = tag_for([self = shared_from_this()](bool) { self->note_end(); });
    context_.AsyncNotifyWhenDone(ended);
    service.RequestCall(&context_, &stream_, &queue, &queue,
                        tag_for([self = shared_from_this(), ended, on_arrival](bool ok) {
                          if (!ok) return delete static_cast<Completion*>(ended);
                          on_arrival();
                          self->begin();
                        }));
  }

  void check(Clock::time_point now) {
    const std::lock_guard lock(mutex_);
    if (now > deadline_ && !has_ended_) context_.TryCancel();
    advance();
  }

 private:
  void begin() {
    std::unique_lock all(shared_.mutex);
    shared_.calls.insert(shared_from_this());
    const bool is_one_too_many = shared_.calls.size() > shared_.settings.most_calls;
    all.unlock();
    const auto found = context_.client_metadata().find("authorization");
    const std::string_view authorization = found == context_.client_metadata().end()
                                               ? ""
                                               : std::string_view(found->second.data(), found->second.size());
    std::optional<GrpcReply> screened = shared_.settings.screen(context_.method(), authorization);
    if (!screened && is_one_too_many)
      screened = GrpcReply{GrpcCode::kUnavailable, "the server is overloaded: it has too many calls"};
    const std::lock_guard lock(mutex_);
    has_begun_ = true;
    is_stream_ = context_.method() == shared_.settings.streaming_method;
    if (screened) replies_.push_back(std::move(screened));
    // The size of a message is not known until it is whole.
    constexpr size_t kAssumedBytes = size_t{4} << 20;
    if (!is_stream_) deadline_ = Clock::now() + shared_.settings.time_to_transfer(kAssumedBytes);
    advance();
  }

  void note_end() {
    const std::lock_guard lock(mutex_);
    has_ended_ = true;
    is_abandoned_ = true;
    advance();
  }

  // With the mutex held, after each change.
  void advance() {
    if (!has_begun_) return;
    if (has_ended_ && unanswered_ == 0 && !is_reading_) {
      const std::lock_guard lock(shared_.mutex);
      shared_.calls.erase(shared_from_this());
      return shared_.call_ended.notify_all();
    }
    if (has_ended_ || is_finishing_) return;
    if (!is_writing_ && !replies_.empty() && replies_.front()) write_next();
    if (is_finishing_) return;
    const bool is_quiet = unanswered_ == 0 && !is_writing_;
    if (is_quiet && has_read_all_)
      return finish(is_stream_ ? grpc::Status::OK
                               : grpc::Status(grpc::INVALID_ARGUMENT, "the call has no request"));
    if (is_stream_ && shared_.is_draining) {
      if (is_quiet) finish({grpc::UNAVAILABLE, "the server is stopping"});
      return;
    }
    if (!is_reading_ && !has_read_all_ && replies_.size() < kMostRequestsOnAStream) {
      is_reading_ = true;
      stream_.Read(&incoming_, tag_for([self = shared_from_this()](bool ok) { self->take_message(ok); }));
    }
  }

  void take_message(bool ok) {
    std::unique_lock lock(mutex_);
    has_read_all_ = !ok || !is_stream_;
    if (ok && !is_finishing_ && !has_ended_) {
      ++unanswered_;
      std::optional<GrpcReply>* const place = &replies_.emplace_back();
      if (!is_writing_) deadline_ = Clock::time_point::max();
      lock.unlock();
      const auto self = shared_from_this();
      GrpcMessage message{context_.method(),
                          {},
                          [self] { return self->is_abandoned_.load(); },
                          [self, place](GrpcReply reply) { self->take_reply(*place, std::move(reply)); }};
      std::vector<grpc::Slice> slices;
      std::ignore = incoming_.Dump(&slices);
      message.bytes.reserve(incoming_.Length());
      for (const grpc::Slice& slice : std::exchange(slices, {}))
        message.bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
      incoming_.Clear();
      shared_.settings.handle(std::move(message));
      lock.lock();
    }
    is_reading_ = false;
    advance();
  }

  void take_reply(std::optional<GrpcReply>& place, GrpcReply reply) {
    const std::lock_guard lock(mutex_);
    --unanswered_;
    place = std::move(reply);
    advance();
  }

  void write_next() {
    auto reply = std::make_unique<GrpcReply>(std::move(*replies_.front()));
    replies_.pop_front();
    constexpr size_t kLongestError =
        2048;  // It is a header, and clients take 8 KiB of those once it is escaped.
    if (reply->code != GrpcCode::kOk)
      return finish({static_cast<grpc::StatusCode>(reply->code), reply->bytes.substr(0, kLongestError)});
    deadline_ = Clock::now() + shared_.settings.time_to_transfer(reply->bytes.size());
    std::string& bytes = reply->bytes;
    const grpc::Slice slice(
        bytes.data(), bytes.size(), [](void* owner) { delete static_cast<GrpcReply*>(owner); },
        reply.release());
    const grpc::ByteBuffer buffer(&slice, 1);
    is_writing_ = true;
    is_finishing_ = !is_stream_;
    void* const tag = tag_for([self = shared_from_this()](bool) {
      const std::lock_guard lock(self->mutex_);
      self->is_writing_ = false;
      self->deadline_ = Clock::time_point::max();
      self->advance();
    });
    is_stream_ ? stream_.Write(buffer, tag) : stream_.WriteAndFinish(buffer, {}, grpc::Status::OK, tag);
  }

  void finish(const grpc::Status& status) {
    is_finishing_ = true;
    deadline_ = Clock::now() + shared_.settings.time_to_transfer(0);
    stream_.Finish(status, tag_for([self = shared_from_this()](bool) {}));
  }

  Shared& shared_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer incoming_;
  std::atomic<bool> is_abandoned_ = false;

  std::mutex mutex_;
  std::deque<std::optional<GrpcReply>> replies_;           // In the order of the requests, as clients expect.
  Clock::time_point deadline_ = Clock::time_point::max();  // For its client to send or to take a message.
  size_t unanswered_ = 0;
  bool has_begun_ = false;
  bool is_stream_ = false;
  bool is_reading_ = false;  // Until the message has been handed over.
  bool has_read_all_ = false;
  bool is_writing_ = false;
  bool is_finishing_ = false;
  bool has_ended_ = false;
};

std::shared_ptr<grpc::ServerCredentials> credentials_for(const GrpcSettings& settings) {
  if (settings.key.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(settings.client_authority.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = settings.client_authority;
  options.pem_key_cert_pairs.push_back({settings.key, settings.certificate});
  return grpc::SslServerCredentials(options);
}

class Listener final : public GrpcListener {
 public:
  explicit Listener(const GrpcSettings& settings) : shared_{settings} {
    const auto milliseconds = [](auto time) {
      return static_cast<int>(std::chrono::duration_cast<std::chrono::milliseconds>(time).count());
    };
    grpc::ServerBuilder builder;
    builder.AddListeningPort(settings.address, credentials_for(settings), &port_);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT,
                               0);  // Or a second server would silently share the port.
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, milliseconds(settings.idle_time));
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                               milliseconds(settings.time_to_transfer(0)));
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, milliseconds(settings.idle_time));
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, static_cast<int>(settings.most_calls));
    builder.SetMaxReceiveMessageSize(static_cast<int>(settings.most_message_bytes));
    builder.SetResourceQuota(
        grpc::ResourceQuota().Resize(std::max(settings.most_held_bytes, 4 * settings.most_message_bytes)));
    builder.RegisterAsyncGenericService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) return;
    constexpr int kAwaitedCalls = 16;
    for (int call = 0; call < kAwaitedCalls; ++call) await_call();
    for (unsigned thread = 0; thread < std::clamp(std::thread::hardware_concurrency() / 4, 1U, 8U); ++thread)
      threads_.emplace_back([this] { complete_all(); });
    checker_ = std::jthread([this](const std::stop_token& stop) {
      std::condition_variable_any never;
      std::mutex own;
      for (std::unique_lock lock(own);
           !never.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); });)
        check_calls();
    });
  }

  ~Listener() override {
    if (server_) drain(Clock::now());
    checker_ = {};
    queue_->Shutdown();
    threads_.clear();
    complete_all();
    server_.reset();
  }

  bool is_listening() const { return server_ != nullptr; }
  uint16_t port() const override { return port_; }

  void drain(Clock::time_point deadline) override {
    {
      const std::lock_guard lock(awaiting_mutex_);
      if (shared_.is_draining.exchange(true)) return;
    }
    check_calls();
    server_->Shutdown(std::chrono::system_clock::now() + (deadline - Clock::now()));
    std::unique_lock lock(shared_.mutex);
    shared_.call_ended.wait(lock, [this] { return shared_.calls.empty(); });
  }

 private:
  void await_call() {
    const std::lock_guard lock(awaiting_mutex_);
    if (!shared_.is_draining)
      std::make_shared<Call>(shared_)->request(service_, *queue_, [this] { await_call(); });
  }

  void complete_all() {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);)
      (*std::unique_ptr<Completion>(static_cast<Completion*>(tag)))(ok);
  }

  void check_calls() {
    std::unique_lock lock(shared_.mutex);
    const std::set<std::shared_ptr<Call>> calls = shared_.calls;
    lock.unlock();
    for (const std::shared_ptr<Call>& call : calls) call->check(Clock::now());
  }

  Shared shared_;
  int port_ = 0;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::mutex awaiting_mutex_;
  std::vector<std::jthread> threads_;
  std::jthread checker_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] GrpcListener* cuelight_open_grpc_listener_2(
    const GrpcSettings* settings) {
  auto listener = std::make_unique<Listener>(*settings);
  return listener->is_listening() ? listener.release() : nullptr;
}

}  // namespace cuelight::server
