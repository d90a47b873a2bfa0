#include "cuelight/actors/worker/part_receiver.h"

#include "cuelight/actors/loading/open_model.h"

namespace cuelight {

Status PartReceiver::begin(const LinkMessage& incoming) {
  if (incoming.payload().size() != 1) return incoming.unexpected();
  message_ = incoming.payload().front();
  if (incoming.message.getStagePart().hasShard()) shares_ = read_shares(incoming.message.getStagePart());
  std::vector<uint32_t> wanted;
  for (const capnp::Data::Reader listed : incoming.message.getStagePart().getDigests()) {
    const std::string& digest = digests_.emplace_back(listed.begin(), listed.end());
    if (auto cached = context_.weights.find(digest)) {
      batches_.insert(std::move(cached));
    } else if (missing_.insert(digest).second) {
      wanted.push_back(digests_.size() - 1);
    }
  }
  client_.send([&](auto out) { out.setWantWeights({wanted.data(), wanted.size()}); });
  assemble_if_whole();
  return {};
}

Status PartReceiver::handle_weights(const LinkMessage& incoming) {
  std::vector<std::string> digests;
  for (const uint32_t place : incoming.message.getWeights()) {
    if (place >= digests_.size() || missing_.erase(digests_[place]) == 0) return incoming.unexpected();
    digests.push_back(digests_[place]);
  }
  if (digests.empty() || digests.size() != incoming.payload().size()) return incoming.unexpected();
  ++batches_being_stored_;
  context_.actor.background_task(
      alive_,
      [payload = payload_of(incoming.frame), digests, &log = context_.runtime->log] {
        return WeightBatch::make(std::exchange(payload->tensors, {}), digests, log);
      },
      [this](Result<std::shared_ptr<const WeightBatch>> batch) {
        if (batch) return keep(std::move(*batch));
        plan_ = Failure(batch.error());
      });
  return {};
}

void PartReceiver::keep(std::shared_ptr<const WeightBatch> batch) {
  --batches_being_stored_;
  context_.weights.add(batch);
  batches_.insert(std::move(batch));
  client_.send([](auto out) { out.setWeightsTaken(); });
  assemble_if_whole();
}

void PartReceiver::assemble_if_whole() {
  if (!missing_.empty() || batches_being_stored_ > 0) return;
  std::map<std::string_view, const Tensor*> held;
  std::vector<std::shared_ptr<const MappedFile>> files;
  for (const auto& batch : batches_) {
    for (const auto& [digest, tensor] : batch->by_digest) held.emplace(digest, &tensor);
    if (batch->file) files.push_back(batch->file);
  }
  PlanSkeleton skeleton{std::exchange(message_, {})};
  for (const std::string& digest : digests_) skeleton.weights.push_back(*held.at(digest));
  context_.actor.background_task(
      alive_,
      [skeleton, files, shares = shares_, &services = context_.runtime->services,
       &custom = context_.runtime->custom_operators]() -> Result<Plan> {
        CUELIGHT_ASSIGN(Plan plan, read_skeleton(skeleton));
        CUELIGHT_ASSIGN(plan.graph, custom.resolve(plan.graph));
        plan.weight_files = files;
        Graph graph = *plan.graph;
        if (shares) {
          CUELIGHT_TRY(apply_shares(*shares, graph));
          plan.options.shard = shares->place;
          plan.options.schedule.streams = 1;
        }
        return ready_weights(std::move(plan), std::move(graph), true, services.device.target(), services.log);
      },
      [this](Result<Plan> plan) { plan_ = std::move(plan); });
}

}  // namespace cuelight
