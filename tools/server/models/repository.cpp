#include "server/models/repository.h"

#include <fmt/format.h>

#include "cuelight/runtime/support/parse_integer.h"
#include "cuelight/runtime/support/printable.h"
#include "server/models/model_config.h"
#include "server/models/worker_discovery.h"

namespace cuelight::server {
namespace {

// A file is loaded once it has been the same at two looks, so that one which is being copied mostly is not.
constexpr std::chrono::milliseconds kLookInterval{500};
// After a load that lacked memory or workers.
constexpr std::chrono::seconds kLoadRetryInterval{5};
constexpr std::chrono::seconds kStartRetryInterval{1};
constexpr size_t kMostWaitingChanges = 64;

Failure missing_model(std::string message) {
  return Failure(Error{ErrorKind::kInvalid, std::move(message), ErrorCause::kMissingModel});
}

bool may_pass(const Error& error) {
  return error.kind == ErrorKind::kUnavailable || error.kind == ErrorKind::kTimedOut;
}

}  // namespace

Status Repository::start(const std::stop_token& cancel) {
  // A cluster manager starts the server and its workers in any order.
  for (Status loaded = load_missing(cancel); !loaded; loaded = load_missing(cancel)) {
    if (!options_.discovers_workers() || !may_pass(loaded.error())) return loaded;
    note_once(last_discovery_error_, loaded, "the server waits for workers");
    std::unique_lock lock(changes_mutex_);
    asked_.wait_for(lock, cancel, kStartRetryInterval, [] { return false; });
    if (cancel.stop_requested()) return loaded;
  }
  has_started_ = true;
  thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  return {};
}

Status Repository::load_missing(const std::stop_token& cancel) {
  CUELIGHT_ASSIGN(const auto models, find_models(options_.models));
  if (models.empty())
    return invalid("{} has no model: no NAME.onnx, NAME.plan or NAME/1/model.onnx", options_.models.string());
  CUELIGHT_TRY(update_runtime());
  for (const auto& [name, files] : models) {
    Progress& progress = progress_[name];
    progress.seen_stamp = files.stamp;
    if (progress.tried_stamp != files.stamp || progress.retry != Clock::time_point::max())
      CUELIGHT_TRY(reload(name, files, cancel));
  }
  return {};
}

void Repository::close() {
  thread_ = {};
  std::unique_lock asking(changes_mutex_);
  is_closed_ = true;
  const std::deque<Change> changes = std::exchange(changes_, {});
  asking.unlock();
  for (const Change& change : changes) change.done(unavailable("the server is stopping"));
  const std::shared_lock lock(slots_mutex_);
  for (const auto& [name, slot] : slots_) {
    for (const auto& model : slot.listing.versions) model->close();
    for (const auto& model : slot.retired) model->close();
  }
}

Result<Repository::Listing> Repository::find_all(std::string_view name) const {
  const std::shared_lock lock(slots_mutex_);
  const auto found = slots_.find(name);
  if (found == slots_.end() && !has_started_) return unavailable("the server is still loading its models");
  if (found == slots_.end() || found->second.listing.name.empty())
    return missing_model(fmt::format("there is no model '{}'", printable(name)));
  const Listing& listing = found->second.listing;
  if (listing.versions.empty())
    return missing_model(fmt::format("model '{}' is not loaded: {}", printable(name), listing.problem));
  return listing;
}

Result<std::shared_ptr<ServedModel>> Repository::find(std::string_view name, std::string_view version) const {
  CUELIGHT_ASSIGN(const Listing listing, find_all(name));
  if (version.empty()) return listing.versions.back();
  const auto found =
      std::ranges::find(listing.versions, parse_integer<int64_t>(version), &ServedModel::version);
  if (found != listing.versions.end()) return *found;
  return missing_model(
      fmt::format("model '{}' has no version '{}' that is served", printable(name), printable(version)));
}

std::vector<Repository::Listing> Repository::list() const {
  std::vector<Listing> listings;
  const std::shared_lock lock(slots_mutex_);
  for (const auto& [name, slot] : slots_) {
    if (!slot.listing.name.empty()) listings.push_back(slot.listing);
  }
  return listings;
}

void Repository::infer(InferRequest request, const InferCallback& done) const {
  Result<std::shared_ptr<ServedModel>> model = find(request.model, request.version);
  if (request.sequence) {
    const std::shared_lock lock(slots_mutex_);
    const auto slot = slots_.find(request.model);
    for (const auto& old :
         slot == slots_.end() ? std::span<const std::shared_ptr<ServedModel>>() : slot->second.retired) {
      if (!old->sequences() ||
          !(request.version.empty() || request.version == std::to_string(old->version())))
        continue;
      if (request.starts_sequence) old->sequences()->forget(*request.sequence);
      if (old->sequences()->has(*request.sequence)) model = old;
    }
  }
  model ? (*model)->infer(std::move(request), done) : done(Failure(model.error()));
}

void Repository::change(std::string name, bool is_wanted, std::function<void(Status)> done) {
  std::unique_lock lock(changes_mutex_);
  if (is_closed_ || changes_.size() >= kMostWaitingChanges) {
    lock.unlock();
    return done(unavailable("the server is stopping, or has too many loads waiting"));
  }
  changes_.push_back({std::move(name), is_wanted, std::move(done)});
  asked_.notify_one();
}

void Repository::watch(const std::stop_token& stop) {
  for (Clock::time_point next_look = Clock::now(); !stop.stop_requested();) {
    std::unique_lock lock(changes_mutex_);
    asked_.wait_until(lock, stop, next_look, [this] { return !changes_.empty(); });
    const std::deque<Change> changes = std::exchange(changes_, {});
    lock.unlock();
    for (const Change& change : changes) change.done(apply(change, stop));
    if (Clock::now() < next_look) continue;
    note_once(last_discovery_error_, update_runtime());
    refresh(stop);
    release_unused();
    next_look = Clock::now() + kLookInterval;
  }
}

void Repository::note_once(std::string& last, const Status& status, std::string_view outcome) const {
  const std::string now = status ? "" : status.error().message;
  if (std::exchange(last, now) != now && !status) options_.note(fmt::format("{}; {}", now, outcome));
}

// A runtime has a fixed list of workers, so another list takes a new one, and every model is loaded there.
Status Repository::update_runtime() {
  RuntimeOptions options = options_.runtime;
  if (options_.discovers_workers()) {
    CUELIGHT_ASSIGN(options.cluster.workers, discover_workers(options_));
  }
  if (runtime_ && options.cluster.workers == workers_) return {};
  CUELIGHT_ASSIGN(runtime_, Runtime::create(options));
  workers_ = options.cluster.workers;
  if (options_.discovers_workers())
    options_.note(fmt::format("the workers are {}", fmt::join(workers_, ", ")));
  for (auto& [name, progress] : progress_) progress.tried_stamp.reset();
  return {};
}

void Repository::refresh(const std::stop_token& stop) {
  const auto models = find_models(options_.models);
  note_once(last_scan_error_, models.map([](const auto&) {}));
  if (!models) return;
  for (const auto& [name, files] : *models) {
    Progress& progress = progress_[name];
    const bool is_settled = std::exchange(progress.seen_stamp, files.stamp) == files.stamp;
    if (!is_settled || progress.is_unloaded ||
        (progress.tried_stamp == files.stamp && Clock::now() < progress.retry))
      continue;
    const bool is_retry = progress.tried_stamp == files.stamp;
    const Status loaded = reload(name, files, stop);
    if (loaded) options_.note(fmt::format("model '{}' has been loaded", printable(name)));
    if (!loaded && !is_retry && !stop.stop_requested())
      options_.note(fmt::format("{}{}", loaded.error().message,
                                find_all(name) ? "; the earlier model goes on serving" : ""));
  }
  for (auto next = progress_.begin(); next != progress_.end();) {
    const auto entry = next++;
    if (models->contains(entry->first) || !std::exchange(entry->second.seen_stamp, "").empty()) continue;
    swap_in(entry->first, {}, "");
    options_.note(fmt::format("model '{}' has been removed", printable(entry->first)));
    progress_.erase(entry);
  }
}

Status Repository::apply(const Change& change, const std::stop_token& stop) {
  CUELIGHT_ASSIGN(const auto models, find_models(options_.models));
  const auto found = models.find(change.name);
  if (found == models.end())
    return missing_model(fmt::format("there is no model '{}'", printable(change.name)));
  progress_[change.name].is_unloaded = !change.is_wanted;
  if (change.is_wanted) return reload(change.name, found->second, stop);
  swap_in(change.name, {}, "unloaded");
  return {};
}

Result<std::vector<std::shared_ptr<ServedModel>>> Repository::load_versions(const std::string& name,
                                                                            const ModelFiles& files,
                                                                            const std::stop_token& stop) {
  CUELIGHT_TRY(files.status);
  inference::ModelConfig config;
  std::map<int64_t, std::filesystem::path> versions = {{1, files.path}};
  if (files.is_folder) {
    CUELIGHT_ASSIGN(config, read_config(files.path, name));
    CUELIGHT_ASSIGN(versions, choose_versions(files.path, config));
  }
  std::vector<std::shared_ptr<ServedModel>> loaded;
  for (const auto& [version, file] : versions) {
    std::shared_ptr<Statistics>& statistics = progress_[name].statistics[version];
    if (!statistics) statistics = std::make_shared<Statistics>();
    CUELIGHT_ASSIGN(auto model,
                    ServedModel::load(*runtime_, {name, version, file, files.path, config, statistics},
                                      {options_, traces_, stop}));
    loaded.push_back(std::move(model));
  }
  // A model may have been read with the weights of another.
  CUELIGHT_ASSIGN(const auto now, find_models(options_.models));
  if (!now.contains(name) || now.at(name).stamp != files.stamp)
    return unavailable("its files changed while they were read");
  return loaded;
}

Status Repository::reload(const std::string& name, const ModelFiles& files, const std::stop_token& stop) {
  auto loaded = load_versions(name, files, stop);
  Progress& progress = progress_[name];
  progress.tried_stamp = files.stamp;
  progress.retry =
      !loaded && may_pass(loaded.error()) ? Clock::now() + kLoadRetryInterval : Clock::time_point::max();
  if (loaded) {
    swap_in(name, std::move(*loaded), "");
    return {};
  }
  const std::unique_lock lock(slots_mutex_);
  slots_[name].listing.name = name;
  slots_[name].listing.problem = loaded.error().message;
  return within(fmt::format("model '{}'", printable(name)), loaded.error());
}

// With no versions and no problem, the model has gone.
void Repository::swap_in(const std::string& name, std::vector<std::shared_ptr<ServedModel>> versions,
                         std::string problem) {
  const std::unique_lock lock(slots_mutex_);
  Slot& slot = slots_[name];
  std::ranges::move(slot.listing.versions, std::back_inserter(slot.retired));
  const bool has_gone = versions.empty() && problem.empty();
  slot.listing = {has_gone ? "" : name, std::move(versions), std::move(problem)};
}

void Repository::release_unused() {
  std::vector<std::shared_ptr<ServedModel>> unused;  // They end after the lock.
  const std::unique_lock lock(slots_mutex_);
  const auto has_sequences = [](ServedModel& model) {
    return model.sequences() && model.sequences()->forget_idle() > 0;
  };
  for (auto& [name, slot] : slots_) {
    for (const auto& model : slot.listing.versions) has_sequences(*model);
    for (std::shared_ptr<ServedModel>& model : slot.retired) {
      if (!has_sequences(*model) && model.use_count() == 1 && model->is_idle())
        unused.push_back(std::move(model));
    }
    std::erase(slot.retired, nullptr);
  }
  std::erase_if(slots_, [](const auto& entry) {
    return entry.second.listing.name.empty() && entry.second.retired.empty();
  });
}

}  // namespace cuelight::server
