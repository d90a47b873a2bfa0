#include "cuelight/actors/worker/hosted_part.h"

#include "cuelight/runtime/compiler/parts/partition.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

std::vector<Routes::Edge> read_edges(capnp::List<wire::Part::Edge>::Reader list) {
  std::vector<Routes::Edge> edges;
  for (const auto in : list) edges.push_back({in.getOutput(), in.getPort()});
  return edges;
}

}  // namespace

HostedPart::HostedPart(WorkerContext& context, uint64_t part_id, uint64_t token, Link client,
                       std::string client_address)
    : context_(context),
      token_(token),
      client_(std::move(client)),
      summary_{.id = part_id, .client = std::move(client_address)} {}

std::optional<HostedModel> HostedPart::summary() const {
  if (phase_ == Phase::kOffered) return std::nullopt;
  HostedModel summary = summary_;
  if (runs_) {
    summary.is_loaded = true;
    summary.runs_ended = runs_->ended();
    summary.runs_waiting = runs_->waiting();
    summary.runs_in_hand = runs_->in_hand();
  }
  return summary;
}

Status HostedPart::handle(const LinkMessage& incoming) {
  if (runs_ && (incoming.message.isFetchState() || incoming.message.isForgetState()))
    return runs_->handle_state_message(incoming);
  if (connected_ && incoming.message.isSubscribe()) return incoming.unexpected();  // Its client has no nodes.
  if (phase_ == Phase::kServing) return runs_->handle(incoming);
  if (phase_ == Phase::kOffered && incoming.message.isStagePart()) return stage(incoming);
  if (phase_ == Phase::kStaging && incoming.message.isWeights()) return receiver_.handle_weights(incoming);
  if (phase_ == Phase::kStaged && incoming.message.isLoadPart()) {
    phase_ = Phase::kAwaitingRoom;
    return {};
  }
  if (phase_ == Phase::kFailed) return {};  // The client sent it before it had the `partFailed`.
  return incoming.unexpected();
}

Status HostedPart::handle_from_part(uint32_t sender, const LinkMessage& incoming) {
  if (phase_ != Phase::kServing) return {};  // It has failed or closed, which other parts are not told.
  return runs_->handle_from_part(sender, incoming);
}

Status HostedPart::stage(const LinkMessage& incoming) {
  const wire::Part::Reader in = incoming.message.getStagePart();
  if (in.getRoutes().size() > ClusterOptions::kMaxWorkers) return incoming.unexpected();
  phase_ = Phase::kStaging;
  summary_.name = from_wire(in.getName());
  summary_.part = routes_.own_part = in.getIndex();
  summary_.parts = in.getCount();
  summary_.is_shard = in.hasShard();
  if (in.hasShard() && (in.getRoutes().size() + 1 != in.getCount() || in.getIndex() >= in.getCount()))
    return incoming.unexpected();
  client_token_ = in.getClient();
  model_token_ = in.getModel();
  if (in.hasPool()) {
    const PoolLimits limits{in.getPool().getStreams(), in.getPool().getEvents()};
    if (limits.streams < 1 || limits.streams > PoolLimits::kMaxStreams) return incoming.unexpected();
    options_.pool = StreamPool(context_.pool(client_token_, in.getPool().getId(), limits));
  }
  routes_.awaited = in.getAwaited();
  routes_.to_client = read_edges(in.getResults());
  for (const auto route : in.getRoutes()) {
    const std::string address = from_wire(route.getAddress());
    Network& network = *context_.runtime->network;
    Routes::Route& added = routes_.to_parts.emplace_back(
        Routes::Route{.part = route.getPart(),
                      .edges = read_edges(route.getEdges()),
                      .link = Link(network.dial(address, context_.actor.self())),
                      .address = address});
    if (in.getShard().getSharesMemory() && network.can_share_memory())
      added.ring_request = RingRequest::make();
    added.link.send([&](auto out) {
      auto feed = out.initFeed();
      feed.setEpoch(route.getEpoch());
      feed.setPartId(route.getPartId());
      feed.setSender(routes_.own_part);
      if (added.ring_request) added.ring_request->write(out.initRemote().initMemory());
    });
  }
  return receiver_.begin(incoming);
}

bool HostedPart::has_route(const ActorRef& link) const {
  return std::ranges::any_of(routes_.to_parts, [&](const auto& route) { return route.link.actor() == link; });
}

Routes::Route& HostedPart::route_of(const ActorRef& link) {
  return *std::ranges::find_if(routes_.to_parts,
                               [&](const auto& route) { return route.link.actor() == link; });
}

Status HostedPart::handle_on_route(const LinkMessage& incoming) {
  if (incoming.message.isLinkUp()) return {};
  if (!incoming.message.isFeedAnswered()) return incoming.unexpected();
  CUELIGHT_TRY(read_status(incoming.message.getFeedAnswered()));
  Routes::Route& route = route_of(incoming.link);
  route.is_accepted = true;
  if (const auto request = std::move(route.ring_request)) route.ring = request->take();
  return {};
}

void HostedPart::lose_route(const ActorRef& link, const Error& why) { fail(route_of(link).part, why); }

void HostedPart::fail(uint32_t blamed, const Error& why) {
  if (std::exchange(phase_, Phase::kFailed) == Phase::kFailed) return;
  if (runs_) runs_->cancel_all();
  client_.send([&](auto out) {
    auto failed = out.initPartFailed();
    failed.setBlamed(blamed);
    write_status(failed, Failure(why));
  });
}

Status HostedPart::check_routes(const Graph& graph) const {
  const auto is_sound = [&](const Routes::Edge& edge) { return edge.output < graph.outputs.size(); };
  const auto has_sound_edges = [&](const Routes::Route& route) {
    return std::ranges::all_of(route.edges, is_sound);
  };
  if (std::ranges::all_of(routes_.to_client, is_sound) &&
      std::ranges::all_of(routes_.to_parts, has_sound_edges))
    return {};
  return invalid("a route begins at an output that the part does not have");
}

void HostedPart::advance() {
  if (phase_ == Phase::kClosed && !is_kept() &&
      (!runs_ || (connected_ ? runs_->active() == 0 : runs_->unload()))) {
    phase_ = Phase::kGone;
    connected_.reset();
  }
  if (why_giving_up_ && phase_ < Phase::kFailed && (!runs_ || runs_->active() == 0))
    fail(routes_.own_part, *why_giving_up_);
  if (phase_ != Phase::kStaging || !receiver_.plan()) return;
  const Result<Plan>& plan = *receiver_.plan();
  if (const Status sound = plan ? check_routes(*plan->graph) : Failure(plan.error()); !sound)
    return fail(routes_.own_part, sound.error());
  if (!std::ranges::all_of(routes_.to_parts, &Routes::Route::is_accepted)) return;
  summary_.nodes = plan->graph->nodes.size();
  summary_.weight_bytes = resident_weight_bytes(*plan->graph);
  phase_ = Phase::kStaged;
  client_.send([](auto out) { out.setPartStaged(); });
}

std::shared_ptr<ShardPeers> HostedPart::make_peers(const Plan& plan) const {
  if (!plan.options.shard) return nullptr;
  std::vector<ShardPeers::Peer> peers(summary_.parts);
  for (uint32_t shard = 0; const Routes::Route& route : routes_.to_parts) {
    shard += shard == routes_.own_part;
    const auto incoming = rings_.find(shard);
    peers[shard++] = {route.address, route.link.actor(), route.ring,
                      incoming == rings_.end() ? nullptr : incoming->second};
  }
  return std::make_shared<ShardPeers>(routes_.own_part, std::move(peers), plan.graph,
                                      context_.runtime->services);
}

void HostedPart::load() {
  // The name is only a label: no file is opened by it.
  auto model = guarded([&] {
    return Model::State::create(context_.runtime, **receiver_.plan(), summary_.name + ".part", options_);
  });
  if (!model) return fail(routes_.own_part, model.error());
  share_ = (*model)->memory->share();
  runs_.emplace(context_, *model, (*model)->plan->graph, client_, client_token_, routes_,
                make_peers(**receiver_.plan()));
  phase_ = Phase::kServing;
  context_.runtime->log.write(LogLevel::kInfo, "part {} of {} of '{}' is loaded for {}", summary_.part + 1,
                              summary_.parts, printable(summary_.name), summary_.client);
  client_.send([](auto out) { out.setPartLoaded(); });
}

Result<std::shared_ptr<const NamedModel>> HostedPart::keep_as(const std::string& name) {
  if (is_kept()) return invalid("it is kept as '{}' already", printable(summary_.kept_as));
  CUELIGHT_ASSIGN(auto named, NamedModel::create(name, runs_->model(), summary_.id));
  kept_ = named;
  summary_.kept_as = name;
  return named;
}

void HostedPart::note_names(const NamedModels& names) {
  if (const auto kept = kept_.lock(); kept && !names.has(*kept)) summary_.kept_as.clear();
  if (connected_ && client_ && !names.has(*connected_)) client_.send([](auto out) { out.initModelKept(); });
}

void HostedPart::connect(std::shared_ptr<const NamedModel> named, uint64_t client_token) {
  const std::shared_ptr<const Graph>& ports = named->interface.plan.graph;
  for (uint32_t port = 0; port < ports->outputs.size(); ++port) routes_.to_client.push_back({port, port});
  routes_.is_connection = true;
  runs_.emplace(context_, named->model, ports, client_, client_token, routes_, nullptr);
  summary_.name = summary_.kept_as = named->name;
  summary_.is_connection = true;
  connected_ = std::move(named);
  phase_ = Phase::kServing;
}

void HostedPart::drain() const {
  if (client_ && !why_giving_up_) client_.send([](auto out) { out.setDraining(); });
}

void HostedPart::give_up(const Error& why) {
  if (phase_ == Phase::kOffered) return;  // Its client hears that the worker is draining.
  why_giving_up_ = why;
  if (runs_) runs_->hold();
}

void HostedPart::close() {
  phase_ = Phase::kClosed;
  if (runs_) runs_->cancel_all();
  routes_.to_parts.clear();
  client_ = {};
}

}  // namespace cuelight
