#include "cuelight/runtime/tensor/npy.h"

#include "fuzz/target.h"

void cuelight::test::read_bytes(std::span<const std::byte> bytes) {
  const Result<Tensor> tensor = parse_npy(bytes);
  if (!tensor || !npy_can_hold(*tensor)) return;
  // What was read must also come back from a file of our own.
  auto [file, data] = encode_npy(*tensor).value();
  file.append(reinterpret_cast<const char*>(data.data()), data.bytes().size());
  const Tensor again = parse_npy(std::as_bytes(std::span(file))).value();
  if (again.type() != tensor->type() || !std::ranges::equal(again.bytes(), tensor->bytes())) std::abort();
}
