#include "server/metrics.h"

namespace cuelight::server {
namespace {

// A name stays text, whatever it holds.
std::string label_value(std::string_view name) {
  std::string quoted = "\"";
  for (const char letter : escape_controls(name))
    quoted.append(letter == '"' || letter == '\\' ? "\\" : "").push_back(letter);
  return quoted + '"';
}

class Exposition {
 public:
  void begin(std::string_view name, std::string_view type, std::string_view help) {
    name_ = name;
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
  }
  void add(std::string_view labels, auto value, std::string_view suffix = "") {
    text_ += labels.empty() ? fmt::format("{}{} {}\n", name_, suffix, value)
                            : fmt::format("{}{}{{{}}} {}\n", name_, suffix, labels, value);
  }
  void gauge(std::string_view name, std::string_view help, auto value) {
    begin(name, "gauge", help);
    add("", value);
  }
  HttpResponse finish() && {
    return {.body = std::move(text_), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  }

 private:
  std::string_view name_;
  std::string text_;
};

using Figures = Statistics::Figures;

struct ModelMetric {
  std::string_view name;
  std::string_view type;
  std::string_view help;
  uint64_t (*read)(const Figures&);
};

// The first have Triton's names, so that its dashboards work.
const std::vector<ModelMetric> kModelMetrics = {
    {"nv_inference_request_success", "counter", "Requests that succeeded.",
     [](const Figures& it) { return it.successes.count; }},
    {"nv_inference_request_failure", "counter", "Requests that failed or were refused.",
     [](const Figures& it) { return it.failures.count; }},
    {"nv_inference_count", "counter", "Rows that were computed.", [](const Figures& it) { return it.rows; }},
    {"nv_inference_exec_count", "counter", "Runs, of which each may serve several requests.",
     [](const Figures& it) { return it.run_count(); }},
    {"nv_inference_request_duration_us", "counter", "Time from a request's arrival to its outputs.",
     [](const Figures& it) { return it.successes.nanoseconds / 1000; }},
    {"nv_inference_queue_duration_us", "counter", "Of that, the time before its run.",
     [](const Figures& it) { return it.queueing.nanoseconds / 1000; }},
    {"nv_inference_compute_infer_duration_us", "counter", "Of that, the time of its run.",
     [](const Figures& it) { return it.computing.nanoseconds / 1000; }},
    {"nv_inference_pending_request_count", "gauge", "Requests that wait for a run.",
     [](const Figures& it) { return static_cast<uint64_t>(it.waiting); }},
    {"cuelight_requests_refused_total", "counter", "Requests that found the queue full.",
     [](const Figures& it) { return it.refusals; }},
    {"cuelight_open_sequences", "gauge", "Sequences that have begun and not ended.",
     [](const Figures& it) { return static_cast<uint64_t>(it.sequences); }},
    {"cuelight_traces_kept_total", "counter", "Requests that were written to a trace.",
     [](const Figures& it) { return it.traces; }},
    {"cuelight_traces_lost_total", "counter", "Requests whose trace could not be written.",
     [](const Figures& it) { return it.lost_traces; }}};

void add_latencies(Exposition& out, const std::string& labels, const Figures& figures) {
  uint64_t count = 0;
  for (size_t bucket = 0; bucket < figures.latencies.size(); ++bucket) {
    const auto& bounds = Statistics::kLatencyBounds;
    const std::string bound = bucket < bounds.size() ? fmt::format("{}", bounds[bucket]) : "+Inf";
    out.add(fmt::format("{},le=\"{}\"", labels, bound), count += figures.latencies[bucket], "_bucket");
  }
  out.add(labels, static_cast<double>(figures.successes.nanoseconds) / 1e9, "_sum");
  out.add(labels, count, "_count");
}

}  // namespace

HttpResponse server_metrics(const Service& service, size_t connections) {
  Exposition out;
  std::vector<std::pair<std::string, Figures>> models;
  const std::vector<Repository::Listing> listings = service.repository().list();
  out.begin("cuelight_model_load_failed", "gauge",
            "Whether the model's present files are not the ones being served.");
  for (const Repository::Listing& listing : listings) {
    out.add("model=" + label_value(listing.name), int{!listing.problem.empty()});
    for (const auto& model : listing.versions)
      models.emplace_back(fmt::format("model={},version=\"{}\"", label_value(listing.name), model->version()),
                          model->statistics().read());
  }
  for (const ModelMetric& metric : kModelMetrics) {
    out.begin(metric.name, metric.type, metric.help);
    for (const auto& [labels, figures] : models) out.add(labels, metric.read(figures));
  }
  out.begin("cuelight_request_duration_seconds", "histogram", "Of the requests that succeeded.");
  for (const auto& [labels, figures] : models) add_latencies(out, labels, figures);
  out.gauge("cuelight_http_connections", "Open HTTP connections.", connections);
  out.gauge("cuelight_request_memory_bytes", "Of the requests and responses in hand.",
            service.budget().held());
  return std::move(out).finish();
}

HttpResponse worker_metrics(const WorkerStatus& status) {
  Exposition out;
  out.gauge("cuelight_worker_links", "Links to clients, watchers and other workers.", status.links);
  out.gauge("cuelight_worker_cores", "Cores of its device.", status.cores);
  out.gauge("cuelight_worker_busy_cores", "Cores that a launch has.", status.busy_cores);
  out.gauge("cuelight_worker_waiting_launches", "Launches that wait for cores.", status.waiting_launches);
  out.gauge("cuelight_worker_waiting_leases", "Runs that wait for streams.", status.waiting_leases);
  out.gauge("cuelight_worker_memory_cap_bytes", "The memory cap.", status.memory_cap);
  out.gauge("cuelight_worker_memory_used_bytes", "What counts against the cap.", status.memory_used);
  out.gauge("cuelight_worker_cached_weight_bytes", "Weights in its cache, in use or not.",
            status.cached_bytes);
  out.gauge("process_resident_memory_bytes", "Resident memory.", status.resident_bytes);
  const auto labels_of = [](const HostedModel& model) {
    return fmt::format("model={},id=\"{}\"", label_value(model.name), model.id);
  };
  out.begin("cuelight_worker_runs_total", "counter", "Runs that have ended.");
  for (const HostedModel& model : status.models) out.add(labels_of(model), model.runs_ended);
  out.begin("cuelight_worker_runs_in_hand", "gauge", "Runs that are queued or running.");
  for (const HostedModel& model : status.models) out.add(labels_of(model), model.runs_in_hand);
  return std::move(out).finish();
}

}  // namespace cuelight::server
