#include "cuelight/actors/worker/hosted_part.h"

#include "cuelight/runtime/compiler/parts/partition.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

std::vector<Routes::Wire> read_wires(capnp::List<wire::Part::Wire>::Reader list) {
  std::vector<Routes::Wire> wires;
  for (const auto in : list) wires.push_back({in.getOutput(), in.getPort()});
  return wires;
}

}  // namespace

HostedPart::HostedPart(WorkerContext& premises, uint64_t berth, uint64_t token, Link client,
                       std::string client_address)
    : premises_(premises),
      token_(token),
      client_(std::move(client)),
      summary_{.id = berth, .client = std::move(client_address)} {}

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

Status HostedPart::take(const LinkMessage& letter) {
  if (runs_ && (letter.message.isFetchKept() || letter.message.isForgetKept()))
    return runs_->take_about_kept(letter);
  if (phase_ == Phase::kServing) return runs_->take(letter);
  if (phase_ == Phase::kOffered && letter.message.isStagePart()) return stage(letter);
  if (phase_ == Phase::kStaging && letter.message.isWeights()) return intake_.take_weights(letter);
  if (phase_ == Phase::kStaged && letter.message.isLoadPart()) {
    phase_ = Phase::kAwaitingRoom;
    return {};
  }
  return phase_ == Phase::kFailed ? Status() : letter.unexpected();
}

Status HostedPart::take_notify(const LinkMessage& letter) {
  return phase_ == Phase::kServing ? runs_->take_notify(letter) : Status();
}

Status HostedPart::stage(const LinkMessage& letter) {
  const wire::Part::Reader in = letter.message.getStagePart();
  if (in.getRoutes().size() > ClusterOptions::kMaxWorkers) return letter.unexpected();
  phase_ = Phase::kStaging;
  summary_.name = from_wire(in.getName());
  summary_.part = routes_.own_part = in.getIndex();
  summary_.parts = in.getCount();
  client_token_ = in.getClient();
  if (in.hasPool()) {
    const PoolLimits limits{in.getPool().getStreams(), in.getPool().getEvents()};
    if (limits.streams < 1 || limits.streams > PoolLimits::kMaxStreams) return letter.unexpected();
    options_.pool = StreamPool(premises_.pool(client_token_, in.getPool().getId(), limits));
  }
  routes_.awaited = in.getAwaited();
  routes_.to_client = read_wires(in.getResults());
  for (const auto route : in.getRoutes()) {
    Link link(premises_.runtime->network->dial(from_wire(route.getAddress()), premises_.actor.self()));
    link.send([&](auto out) {
      auto feed = out.initFeed();
      feed.setEpoch(route.getEpoch());
      feed.setBerth(route.getBerth());
    });
    routes_.to_parts.push_back({route.getPart(), read_wires(route.getWires()), std::move(link)});
  }
  return intake_.begin(letter);
}

bool HostedPart::has_route(const ActorRef& link) const {
  return std::ranges::any_of(routes_.to_parts, [&](const auto& route) { return route.link.actor() == link; });
}

Routes::Route& HostedPart::route_of(const ActorRef& link) {
  return *std::ranges::find_if(routes_.to_parts,
                               [&](const auto& route) { return route.link.actor() == link; });
}

Status HostedPart::take_on_route(const LinkMessage& letter) {
  if (letter.message.isLinkUp()) return {};
  if (!letter.message.isFeedAnswered()) return letter.unexpected();
  CUELIGHT_TRY(read_status(letter.message.getFeedAnswered()));
  route_of(letter.link).is_accepted = true;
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
  const auto is_sound = [&](const Routes::Wire& wire) { return wire.output < graph.outputs.size(); };
  const auto has_sound_wires = [&](const Routes::Route& route) {
    return std::ranges::all_of(route.wires, is_sound);
  };
  if (std::ranges::all_of(routes_.to_client, is_sound) &&
      std::ranges::all_of(routes_.to_parts, has_sound_wires))
    return {};
  return invalid("a route begins at an output that the part does not have");
}

void HostedPart::advance() {
  if (phase_ == Phase::kClosed && (!runs_ || runs_->unload())) phase_ = Phase::kGone;
  if (why_giving_up_ && phase_ < Phase::kFailed && (!runs_ || runs_->in_hand() == 0))
    fail(routes_.own_part, *why_giving_up_);
  if (phase_ != Phase::kStaging || !intake_.plan()) return;
  const Result<Plan>& plan = *intake_.plan();
  if (const Status sound = plan ? check_routes(*plan->graph) : Failure(plan.error()); !sound)
    return fail(routes_.own_part, sound.error());
  if (!std::ranges::all_of(routes_.to_parts, &Routes::Route::is_accepted)) return;
  summary_.nodes = plan->graph->nodes.size();
  summary_.weight_bytes = resident_weight_bytes(*plan->graph);
  phase_ = Phase::kStaged;
  client_.send([](auto out) { out.setPartStaged(); });
}

void HostedPart::load() {
  // The name is only a label: no file is opened by it.
  auto model = guarded([&] {
    return Model::State::create(premises_.runtime, **intake_.plan(), summary_.name + ".part", options_);
  });
  if (!model) return fail(routes_.own_part, model.error());
  share_ = (*model)->memory->share();
  runs_.emplace(premises_, std::move(*model), client_, client_token_, routes_);
  phase_ = Phase::kServing;
  premises_.runtime->log.write(LogLevel::kInfo, "part {} of {} of '{}' is loaded for {}", summary_.part + 1,
                               summary_.parts, printable(summary_.name), summary_.client);
  client_.send([](auto out) { out.setPartLoaded(); });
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
