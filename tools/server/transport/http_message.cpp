#include "server/transport/http_message.h"

#include <zlib.h>

#include "cuelight/runtime/support/printable.h"
#include "server/protocol/json_response.h"

namespace cuelight::server {

HttpResponse http_error(int status, std::string_view message) { return {status, error_json(message)}; }

HttpResponse http_error(const Error& error) {
  const auto status_of = [&] {
    if (error.cause == ErrorCause::kMissingModel) return 404;
    switch (error.kind) {
      case ErrorKind::kInvalid:
      case ErrorKind::kUnsupported:
        return 400;
      case ErrorKind::kUnavailable:
      case ErrorKind::kCancelled:
        return 503;
      case ErrorKind::kTimedOut:
        return 504;
      case ErrorKind::kInternal:
        break;
    }
    return 500;
  };
  return http_error(status_of(), error.message);
}

Status decompress(HttpRequest& request, size_t most_bytes) {
  if (request.encoding.empty() || request.encoding == "identity") return {};
  if (request.encoding != "gzip" && request.encoding != "deflate")
    return unsupported("the body's encoding is '{}', and not gzip or deflate", printable(request.encoding));
  constexpr int kEitherHeader = 32;
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(request.body.data()),
                  .avail_in = static_cast<uInt>(request.body.size())};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK)
    return unavailable("there is no memory to decompress the body");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, inflateEnd);
  std::string plain;
  int code = Z_OK;
  while (code == Z_OK && plain.size() <= most_bytes) {
    constexpr size_t kPieceBytes = 64 << 10;
    CUELIGHT_TRY(request.charge->grow(kPieceBytes));
    plain.resize(plain.size() + kPieceBytes);
    stream.next_out = reinterpret_cast<Bytef*>(plain.data() + stream.total_out);
    stream.avail_out = kPieceBytes;
    code = inflate(&stream, Z_NO_FLUSH);
    plain.resize(stream.total_out);
  }
  if (plain.size() > most_bytes)
    return invalid("the body has more than {} bytes once it is decompressed", most_bytes);
  if (code != Z_STREAM_END || stream.avail_in > 0)
    return invalid("the body is not {} data", request.encoding);
  request.body = std::move(plain);
  return {};
}

}  // namespace cuelight::server
