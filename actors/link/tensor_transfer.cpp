#include "cuelight/actors/link/tensor_transfer.h"

namespace cuelight {

std::vector<Tensor> write_transfers(wire::Message::Remote::Builder out,
                                    std::span<const TensorTransfer> passages) {
  std::vector<Tensor> cargo;
  auto list = out.initPassages(passages.size());
  for (unsigned index = 0; index < list.size(); ++index) {
    const auto& [port, tensor, is_known, has_data] = passages[index];
    list[index].setPort(port);
    list[index].setIsKnown(is_known);
    if (has_data) {
      cargo.push_back(tensor);
    } else {
      list[index].setDtype(static_cast<uint8_t>(tensor.dtype()));
      list[index].setShape({tensor.shape().data(), tensor.shape().size()});
    }
  }
  return cargo;
}

Result<std::vector<TensorTransfer>> read_transfers(const LinkMessage& letter, size_t port_count) {
  const auto list = letter.message.getRemote().getPassages();
  if (list.size() > port_count) return invalid("it sent {} tensors for {} ports", list.size(), port_count);
  std::span<const Tensor> cargo = letter.cargo();
  std::vector<TensorTransfer> passages;
  for (const auto in : list) {
    TensorTransfer& passage =
        passages.emplace_back(TensorTransfer{in.getPort(), {}, in.getIsKnown(), in.getDtype() == 0});
    if (passage.port >= port_count)
      return invalid("it sent a tensor for port {} of {}", passage.port, port_count);
    if (passage.has_data) {
      if (cargo.empty()) return invalid("it sent fewer tensors than it listed");
      passage.tensor = cargo.front();
      cargo = cargo.subspan(1);
      continue;
    }
    const std::optional<DType> dtype = dtype_from_stored(in.getDtype());
    if (!dtype || passage.is_known) return invalid("it sent a tensor without its type or data");
    TensorType type{*dtype};
    for (const int64_t size : in.getShape()) type.shape.push_back(size);
    CUELIGHT_TRY(check_limits(type));
    passage.tensor = Tensor(std::move(type), nullptr);
  }
  return passages;
}

}  // namespace cuelight
