#include "fuzz/target.h"
#include "server/protocol/json_request.h"

// The first zero byte, which no JSON has, parts the JSON from the binary tensors.
void cuelight::test::read_bytes(std::span<const std::byte> bytes) {
  const std::string_view body(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const std::string_view json = body.substr(0, body.find('\0'));
  server::ByteBudget budget(size_t{64} << 20);
  server::ByteBudget::Charge charge(budget);
  std::ignore = server::read_json_request(json, body.substr(std::min(json.size() + 1, body.size())), charge);
  std::ignore = server::read_repository_request(json);
}
