#include "cuelight/actors/link/model_interface.h"

#include "cuelight/runtime/plan/plan_file.h"

namespace cuelight {

Result<ModelInterface> ModelInterface::of(const Plan& plan, const ModelInfo& info) {
  CUELIGHT_ASSIGN(Tensor encoded, encode_interface(plan));
  CUELIGHT_ASSIGN(Plan ports, read_interface(encoded));
  return ModelInterface{std::move(ports), std::move(encoded), info.nodes, info.weight_bytes, info.has_stages};
}

Result<ModelInterface> ModelInterface::read(wire::Message::Reader message, const Frame& frame) {
  if (!message.isModelOpened()) return invalid("it answered with '{}'", variant_name(message));
  CUELIGHT_TRY(read_status(message.getModelOpened()));
  const std::span<const Tensor> payload = tensors_of(frame);
  Result<Plan> ports = payload.size() == 1 ? read_interface(payload.front()) : invalid("it is missing");
  if (!ports) return within("the description of its model is malformed", ports.error());
  const wire::ModelSummary::Reader summary = message.getModelOpened().getSummary();
  return ModelInterface{std::move(*ports), payload.front(), summary.getNodes(), summary.getWeightBytes(),
                        summary.getHasStages()};
}

Frame ModelInterface::answer() const {
  const auto fill = [this](wire::Message::Builder out) {
    auto summary = out.initModelOpened().initSummary();
    summary.setNodes(nodes);
    summary.setWeightBytes(weight_bytes);
    summary.setHasStages(has_stages);
  };
  return payload_frame(fill, std::make_shared<Payload>(std::vector{encoded}));
}

Status check_model_name(std::string_view name) {
  constexpr size_t kLongestName = 255;
  if (!name.empty() && name.size() <= kLongestName && name.find('\0') == std::string_view::npos) return {};
  return invalid("a model's name must have 1 to {} bytes, and no zero byte", kLongestName);
}

Frame open_model_frame(const std::string& name, uint64_t client) {
  return make_frame({}, [&](auto out) {
    out.initOpenModel().setName(to_wire(name));
    out.getOpenModel().setClient(client);
  });
}

}  // namespace cuelight
