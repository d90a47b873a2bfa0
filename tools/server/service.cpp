#include "server/service.h"

#include "cuelight/runtime/support/printable.h"

namespace cuelight::server {
namespace {

void write_tally(const Statistics::Tally& tally, inference::Duration& out) {
  out.set_count(tally.count);
  out.set_ns(tally.nanoseconds);
}

// Inputs and outputs are not copied to a device, so those two times are 0.
template <class Out>
void write_computing(const Statistics::Tally& tally, Out& out) {
  write_tally({tally.count}, *out.mutable_compute_input());
  write_tally(tally, *out.mutable_compute_infer());
  write_tally({tally.count}, *out.mutable_compute_output());
}

void write_statistics(const ServedModel& model, inference::ModelStatistics& out) {
  const Statistics::Figures figures = model.statistics().read();
  out.set_name(model.config().name());
  out.set_version(std::to_string(model.version()));
  out.set_last_inference(figures.last_milliseconds);
  out.set_inference_count(figures.rows);
  out.set_execution_count(figures.run_count());
  inference::ModelStatistics::Requests& requests = *out.mutable_inference_stats();
  write_tally(figures.successes, *requests.mutable_success());
  write_tally(figures.failures, *requests.mutable_fail());
  write_tally(figures.queueing, *requests.mutable_queue());
  write_computing(figures.computing, requests);
  write_tally({}, *requests.mutable_cache_hit());
  write_tally({}, *requests.mutable_cache_miss());
  for (const auto& [rows, tally] : figures.runs) {
    inference::ModelStatistics::Batch& batch = *out.add_batch_stats();
    batch.set_batch_size(rows);
    write_computing(tally, batch);
  }
}

}  // namespace

inference::ServerMetadata Service::metadata() {
  inference::ServerMetadata metadata;
  metadata.set_name("cuelight");
  metadata.set_version(std::string(cuelight::version()));
  for (const char* extension : {"binary_tensor_data", "classification", "model_configuration",
                                "model_repository", "schedule_policy", "sequence", "statistics"})
    metadata.add_extensions(extension);
  return metadata;
}

Result<inference::ModelMetadata> Service::metadata(std::string_view name, std::string_view version) const {
  CUELIGHT_ASSIGN(const auto model, repository_.find(name, version));
  CUELIGHT_ASSIGN(const Repository::Listing listing, repository_.find_all(name));
  inference::ModelMetadata metadata;
  metadata.set_name(listing.name);
  metadata.set_platform(model->config().platform());
  for (const auto& other : version.empty() ? listing.versions : std::vector{model})
    metadata.add_versions(std::to_string(other->version()));
  model->ports().describe(metadata);
  return metadata;
}

Result<inference::ModelConfig> Service::config(std::string_view name, std::string_view version) const {
  return repository_.find(name, version).map(&ServedModel::config);
}

Result<inference::StatisticsList> Service::statistics(std::string_view name, std::string_view version) const {
  if (!name.empty()) CUELIGHT_TRY(repository_.find(name, version));
  inference::StatisticsList list;
  for (const Repository::Listing& listing : repository_.list()) {
    for (const auto& model : listing.versions) {
      if (name.empty() ||
          (name == listing.name && (version.empty() || version == std::to_string(model->version()))))
        write_statistics(*model, *list.add_model_stats());
    }
  }
  return list;
}

inference::Index Service::index(bool only_ready) const {
  inference::Index index;
  for (const Repository::Listing& listing : repository_.list()) {
    for (size_t place = 0; place < std::max<size_t>(listing.versions.size(), !only_ready); ++place) {
      inference::Index::Entry& entry = *index.add_models();
      entry.set_name(listing.name);
      entry.set_state(listing.versions.empty() ? "UNAVAILABLE" : "READY");
      entry.set_reason(listing.problem);
      if (!listing.versions.empty()) entry.set_version(std::to_string(listing.versions[place]->version()));
    }
  }
  return index;
}

void Service::change(std::string name, bool is_wanted, std::span<const std::string> parameters,
                     const std::function<void(Status)>& done) const {
  if (!options_.allows_loading)
    return done(unsupported("clients may load and unload models only if the server has --allow-loading"));
  for (const std::string& parameter : parameters) {
    if (parameter != "unload_dependents")
      return done(unsupported("the parameter '{}' is refused: models come only from the server's own folder",
                              printable(parameter)));
  }
  repository_.change(std::move(name), is_wanted, done);
}

}  // namespace cuelight::server
