#include "cuelight/actors/link/tensor_transfer.h"

namespace cuelight {

std::vector<Tensor> write_transfers(wire::Message::Remote::Builder out,
                                    std::span<const TensorTransfer> transfers) {
  std::vector<Tensor> payload;
  auto list = out.initTransfers(transfers.size());
  for (unsigned index = 0; index < list.size(); ++index) {
    const auto& [port, tensor, is_known, has_data] = transfers[index];
    list[index].setPort(port);
    list[index].setIsKnown(is_known);
    if (has_data) {
      payload.push_back(tensor);
    } else {
      list[index].setDtype(static_cast<uint8_t>(tensor.dtype()));
      list[index].setShape({tensor.shape().data(), tensor.shape().size()});
    }
  }
  return payload;
}

Result<std::vector<TensorTransfer>> read_transfers(const LinkMessage& incoming, size_t port_count) {
  const auto list = incoming.message.getRemote().getTransfers();
  if (list.size() > port_count) return invalid("it sent {} tensors for {} ports", list.size(), port_count);
  std::span<const Tensor> payload = incoming.payload();
  std::vector<TensorTransfer> transfers;
  for (const auto in : list) {
    TensorTransfer& transfer =
        transfers.emplace_back(TensorTransfer{in.getPort(), {}, in.getIsKnown(), in.getDtype() == 0});
    if (transfer.port >= port_count)
      return invalid("it sent a tensor for port {} of {}", transfer.port, port_count);
    if (transfer.has_data) {
      if (payload.empty()) return invalid("it sent fewer tensors than it listed");
      transfer.tensor = payload.front();
      payload = payload.subspan(1);
      continue;
    }
    const std::optional<DType> dtype = dtype_from_stored(in.getDtype());
    if (!dtype || transfer.is_known) return invalid("it sent a tensor without its type or data");
    TensorType type{*dtype};
    for (const int64_t size : in.getShape()) type.shape.push_back(size);
    CUELIGHT_TRY(check_limits(type));
    transfer.tensor = Tensor(std::move(type), nullptr);
  }
  return transfers;
}

}  // namespace cuelight
