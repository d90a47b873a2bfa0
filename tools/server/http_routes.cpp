#include "cuelight/runtime/support/parse_integer.h"
#include "cuelight/runtime/support/printable.h"
#include "server/protocol/json_request.h"
#include "server/protocol/json_response.h"
#include "server/routes.h"

namespace cuelight::server {
namespace {

using Path = std::span<const std::string>;

bool is_path(Path path, std::initializer_list<std::string_view> wanted) {
  return std::ranges::equal(path, wanted);
}

template <class Message>
HttpResponse response_for(const Result<Message>& message) {
  return message ? HttpResponse{.body = message_json(*message)} : http_error(message.error());
}

HttpResponse response_for(Result<InferResponse> response) {
  Result<JsonBody> body = response.and_then(write_json_response);
  if (!body) return http_error(body.error());
  return {200, std::move(body->bytes), body->json_length ? "application/octet-stream" : "application/json",
          body->json_length};
}

// The body is freed when this returns.
Result<InferRequest> read_http_inference(HttpRequest request, size_t most_bytes) {
  CUELIGHT_TRY(decompress(request, most_bytes));
  const std::string_view body = request.body;
  const std::optional<size_t> length =
      request.json_length.empty() ? body.size() : parse_integer<size_t>(request.json_length);
  if (!length || *length == 0 || *length > body.size()) {
    if (request.json_length.empty()) return invalid("the body is empty");
    return invalid("Inference-Header-Content-Length is '{}', but must be from 1 to the body's {} bytes",
                   printable(request.json_length), body.size());
  }
  CUELIGHT_ASSIGN(InferRequest read,
                  read_json_request(body.substr(0, *length), body.substr(*length), *request.charge));
  read.arrival = request.arrival;
  read.is_abandoned = std::move(request.is_abandoned);
  return read;
}

void infer_over_http(const Service& service, std::string name, std::string version, HttpRequest request,
                     const Respond& respond) {
  const auto charge = request.charge;
  Result<InferRequest> read = read_http_inference(std::move(request), service.options().limits.request_bytes);
  if (!read) return respond_with(respond, http_error(read.error()));
  read->model = std::move(name);
  read->version = std::move(version);
  service.repository().infer(std::move(*read), [respond, charge](Result<InferResponse> response) {
    const size_t bytes = response ? response->bytes() : 0;
    charge->add(bytes);
    respond(bytes, [response = std::move(response)]() mutable { return response_for(std::move(response)); });
  });
}

std::optional<HttpResponse> get_model(const Service& service, const std::string& name,
                                      const std::string& version, Path rest) {
  if (rest.empty()) return response_for(service.metadata(name, version));
  if (is_path(rest, {"config"})) return response_for(service.config(name, version));
  if (is_path(rest, {"stats"})) return response_for(service.statistics(name, version));
  if (!is_path(rest, {"ready"})) return std::nullopt;
  const auto model = service.repository().find(name, version);
  return model ? HttpResponse() : http_error(model.error());
}

std::optional<HttpResponse> get_server(const Service& service, Path path) {
  if (path.empty()) return HttpResponse{.body = message_json(Service::metadata())};
  if (is_path(path, {"health", "live"})) return HttpResponse();
  if (is_path(path, {"health", "ready"}))
    return service.is_ready() ? HttpResponse() : http_error(503, "the server is loading or stopping");
  if (is_path(path, {"models", "stats"})) return response_for(service.statistics("", ""));
  return std::nullopt;
}

// False if there is no such path.
bool post_to_repository(const Service& service, Path path, const HttpRequest& request,
                        const Respond& respond) {
  const bool is_change =
      path.size() == 3 && path[0] == "models" && (path[2] == "load" || path[2] == "unload");
  if (!is_change && !is_path(path, {"index"})) return false;
  const Result<RepositoryRequest> read = read_repository_request(request.body);
  if (!read) {
    respond_with(respond, http_error(read.error()));
  } else if (is_change) {
    service.change(path[1], path[2] == "load", read->parameters, [respond](const Status& status) {
      respond_with(respond, status ? HttpResponse() : http_error(status.error()));
    });
  } else {
    respond_with(respond, {.body = first_field_json(service.index(read->only_ready))});
  }
  return true;
}

}  // namespace

std::vector<std::string> path_segments(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::vector<std::string> segments(1);
  for (size_t at = 0; at < target.size(); ++at) {
    const auto escaped = target[at] == '%' && at + 2 < target.size()
                             ? parse_integer<uint8_t>(target.substr(at + 1, 2), 16)
                             : std::nullopt;
    if (target[at] == '/') {
      segments.emplace_back();
    } else {
      segments.back() += escaped ? static_cast<char>(*escaped) : target[at];
    }
    at += escaped ? 2 : 0;
  }
  std::erase(segments, "");
  return segments;
}

void route_http(const Service& service, Path path, HttpRequest request, const Respond& respond) {
  const bool is_ours = !path.empty() && path.front() == "v2";
  path = path.subspan(is_ours);
  std::optional<HttpResponse> response =
      is_ours && !request.is_post ? get_server(service, path) : std::nullopt;
  // Clients clear their regions as a matter of course, and there are none.
  if (is_ours && path.size() >= 2 && path[0].ends_with("sharedmemory") &&
      path.back() == (request.is_post ? "unregister" : "status"))
    response = HttpResponse{.body = request.is_post ? "" : "[]"};
  if (!response && is_ours && path.size() >= 2 && path[0] == "models") {
    const bool has_version = path.size() >= 4 && path[2] == "versions";
    const std::string version = has_version ? path[3] : "";
    const Path rest = path.subspan(has_version ? 4 : 2);
    if (is_path(rest, {"infer"}) && request.is_post)
      return infer_over_http(service, path[1], version, std::move(request), respond);
    if (is_path(rest, {"infer"})) response = http_error(405, "an inference is a POST");
    if (!response && !request.is_post) response = get_model(service, path[1], version, rest);
  }
  if (is_ours && request.is_post && !path.empty() && path[0] == "repository" &&
      post_to_repository(service, path.subspan(1), request, respond))
    return;
  respond_with(respond, response ? std::move(*response)
                                 : http_error(404, fmt::format("there is nothing to {} at '{}'",
                                                               request.is_post ? "POST" : "GET",
                                                               printable(request.target))));
}

}  // namespace cuelight::server
