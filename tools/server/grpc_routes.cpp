#include "cuelight/runtime/support/printable.h"
#include "server/protocol/grpc_messages.h"
#include "server/routes.h"

namespace cuelight::server {
namespace {

constexpr std::string_view kGrpcService = "/inference.GRPCInferenceService/";
constexpr std::string_view kStreamingMethod = "ModelStreamInfer";

std::string_view method_of(std::string_view path) {
  return path.starts_with(kGrpcService) ? path.substr(kGrpcService.size()) : "";
}

GrpcReply grpc_error(const Error& error) {
  const auto code_of = [&] {
    if (error.cause == ErrorCause::kMissingModel) return GrpcCode::kNotFound;
    switch (error.kind) {
      case ErrorKind::kInvalid:
        return GrpcCode::kInvalidArgument;
      case ErrorKind::kUnsupported:
        return GrpcCode::kUnimplemented;
      case ErrorKind::kUnavailable:
        return GrpcCode::kUnavailable;
      case ErrorKind::kTimedOut:
        return GrpcCode::kDeadlineExceeded;
      case ErrorKind::kCancelled:
        return GrpcCode::kCancelled;
      case ErrorKind::kInternal:
        break;
    }
    return GrpcCode::kInternal;
  };
  return {code_of(), escape_controls(error.message)};
}

GrpcReply reply_with(const google::protobuf::Message& message) {
  return {.bytes = message.SerializeAsString()};
}

template <class Message>
GrpcReply reply_with(const Result<Message>& message) {
  return message ? reply_with(*message) : grpc_error(message.error());
}

GrpcReply flag_reply(bool is_set) {
  inference::Flag flag;
  flag.set_is_set(is_set);
  return reply_with(flag);
}

// On a stream, an error is one more response.
GrpcReply inference_reply(Result<InferResponse> response, bool is_streamed, const std::string& id) {
  constexpr size_t kLargestMessage = (size_t{2} << 30) - (size_t{16} << 20);
  if (response && response->bytes() > kLargestMessage)
    response = invalid("the outputs have {} bytes, which is more than gRPC carries", response->bytes());
  if (!response && !is_streamed) return grpc_error(response.error());
  inference::StreamedResponse streamed;
  inference::ModelInferResponse& out = *streamed.mutable_infer_response();
  response ? write_grpc_response(*response, out)
           : streamed.set_error_message(escape_controls(response.error().message));
  out.set_id(id);
  if (!is_streamed) return reply_with(out);
  (*out.mutable_parameters())["triton_final_response"].set_bool_param(true);
  return reply_with(streamed);
}

void infer_over_grpc(const Service& service, GrpcMessage message, bool is_streamed) {
  const auto charge = std::make_shared<ByteBudget::Charge>(service.budget());
  std::string id;
  Result<InferRequest> request = [&]() -> Result<InferRequest> {
    inference::ModelInferRequest parsed;
    CUELIGHT_TRY(parse_grpc_request(std::exchange(message.bytes, {}), parsed, *charge));
    id = parsed.id();
    return read_grpc_request(parsed, *charge);
  }();
  const auto done = [reply = std::move(message.reply), is_streamed, id,
                     charge](Result<InferResponse> response) {
    GrpcReply written = inference_reply(std::move(response), is_streamed, id);
    charge->add(written.bytes.size());
    written.held = charge;
    reply(std::move(written));
  };
  if (!request) return done(Failure(request.error()));
  request->is_abandoned = std::move(message.is_abandoned);
  service.repository().infer(std::move(*request), done);
}

void change_over_grpc(const Service& service, const GrpcMessage& message, bool is_wanted) {
  inference::LoadRequest request;
  if (!request.ParseFromString(message.bytes))
    return message.reply({GrpcCode::kInvalidArgument, "the message is malformed"});
  std::vector<std::string> parameters;
  for (const auto& [name, value] : request.parameters()) parameters.push_back(name);
  service.change(request.model_name(), is_wanted, parameters, [reply = message.reply](const Status& status) {
    reply(status ? GrpcReply() : grpc_error(status.error()));
  });
}

GrpcReply answer_question(const Service& service, std::string_view method, const std::string& bytes) {
  if (method.find("SharedMemory") != std::string_view::npos) return {};  // There are no regions.
  if (method == "ServerMetadata") return reply_with(Service::metadata());
  inference::IndexRequest index;
  inference::ModelName model;
  if (method == "RepositoryIndex" ? !index.ParseFromString(bytes) : !model.ParseFromString(bytes))
    return {GrpcCode::kInvalidArgument, "the message is malformed"};
  if (method == "RepositoryIndex") return reply_with(service.index(index.ready()));
  if (method == "ModelReady")
    return flag_reply(service.repository().find(model.name(), model.version()).has_value());
  if (method == "ModelMetadata") return reply_with(service.metadata(model.name(), model.version()));
  if (method == "ModelStatistics") return reply_with(service.statistics(model.name(), model.version()));
  return reply_with(service.config(model.name(), model.version()).map([](inference::ModelConfig config) {
    inference::ConfigResponse response;
    *response.mutable_config() = std::move(config);
    return response;
  }));
}

}  // namespace

void route_grpc(const Service& service, const Access& access, GrpcSettings& settings) {
  settings.streaming_method = fmt::format("{}{}", kGrpcService, kStreamingMethod);
  settings.screen = [&](const std::string& path, std::string_view authorization) -> std::optional<GrpcReply> {
    static const std::set<std::string_view> methods = {"ServerMetadata",
                                                       "ModelReady",
                                                       "ModelMetadata",
                                                       "ModelConfig",
                                                       "ModelStatistics",
                                                       "ModelInfer",
                                                       kStreamingMethod,
                                                       "RepositoryIndex",
                                                       "RepositoryModelLoad",
                                                       "RepositoryModelUnload",
                                                       "SystemSharedMemoryStatus",
                                                       "SystemSharedMemoryUnregister",
                                                       "CudaSharedMemoryStatus",
                                                       "CudaSharedMemoryUnregister"};
    const std::string_view method = method_of(path);
    // Probes need no token, so their messages are never read.
    if (method == "ServerLive") return flag_reply(true);
    if (method == "ServerReady") return flag_reply(service.is_ready());
    if (path == "/grpc.health.v1.Health/Check")  // Field 1 is SERVING, or NOT_SERVING.
      return GrpcReply{.bytes = service.is_ready() ? "\x08\x01" : "\x08\x02"};
    if (!access.accepts(authorization))
      return GrpcReply{GrpcCode::kUnauthenticated, std::string(kTokenIsNeeded)};
    if (!methods.contains(method))
      return GrpcReply{GrpcCode::kUnimplemented, fmt::format("there is no method '{}'", printable(path))};
    return std::nullopt;
  };
  settings.handle = [&service](GrpcMessage message) {
    const std::string method(method_of(message.method));
    if (method == "ModelInfer" || method == kStreamingMethod)
      return infer_over_grpc(service, std::move(message), method == kStreamingMethod);
    if (method.starts_with("RepositoryModel"))
      return change_over_grpc(service, message, method.ends_with("Load"));
    message.reply(answer_question(service, method, message.bytes));
  };
}

}  // namespace cuelight::server
