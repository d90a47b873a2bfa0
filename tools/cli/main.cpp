// Parses the command line. CLI11 is slow to compile, so no other file includes it.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cmath>
#include <cstdio>
#include <functional>
#include <map>

#include "commands.h"
#include "options/cluster_options.h"
#include "options/schedule_options.h"
#include "output/terminal.h"

namespace cuelight::cli {
namespace {

constexpr double kMaxSeconds = 1e9;  // Leaves a deadline room in 64 bits of nanoseconds.
constexpr int kMaxInFlight = 1024;   // Each is a thread.

// Runs the command that the command line named.
using Action = std::function<Result<Exit>()>;

template <class Number>
CLI::Option* add_number(CLI::App& command, const char* name, Number& value, double limit, const char* help) {
  // Unlike CLI::Range, this refuses NaN.
  const auto range_error = [limit](const std::string& text) {
    const double number = std::strtod(text.c_str(), nullptr);
    if (number > 0 && number <= limit) return std::string();
    return fmt::format("'{}' is not a number above 0 and at most {:.0f}", text, limit);
  };
  return command.add_option(name, value, help)->check(CLI::Validator(range_error, ""))->type_name("N");
}

// `take` returns a Status, whose error is wrong usage.
template <class Take>
CLI::Option* add_parsed(CLI::App& command, const char* name, const char* form, Take take, const char* help) {
  const auto take_all = [=](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      if (const Status taken = take(text); !taken) throw CLI::ValidationError(name, taken.error().message);
    }
    return true;
  };
  return command.add_option(name, CLI::callback_t(take_all), help)->type_name(form);
}

// A `take` that stores what `parse` makes of the text.
template <class Value>
auto into(Value& target, Result<Value> (*parse)(std::string_view)) {
  return [&target, parse](const std::string& text) -> Status {
    CUELIGHT_ASSIGN(target, parse(text));
    return {};
  };
}

// An empty path is most likely an unset variable, and would silently stand for none.
template <class Path>
CLI::Option* add_path(CLI::App& command, const char* name, const char* form, Path& path, const char* help) {
  const auto take = [&path](const std::string& text) -> Status {
    if (text.empty()) return invalid("the path is empty");
    path = text;
    return {};
  };
  return add_parsed(command, name, form, take, help);
}

void add_log_level(CLI::App& command, RuntimeOptions& runtime) {
  static const std::map<std::string, LogLevel> levels = {{"debug", LogLevel::kDebug},
                                                         {"info", LogLevel::kInfo},
                                                         {"warning", LogLevel::kWarning},
                                                         {"off", LogLevel::kOff}};
  command
      .add_option_function<std::string>(
          "--log-level", [&runtime](const std::string& name) { runtime.log_level = levels.at(name); },
          "What to log on standard error")
      ->check(CLI::IsMember(levels))
      ->default_str("warning");
}

void add_operator_libraries(CLI::App& command, RuntimeOptions& runtime) {
  const auto take = [&runtime](const std::string& text) -> Status {
    if (text.empty()) return invalid("the path is empty");
    runtime.operator_libraries.emplace_back(text);
    return {};
  };
  add_parsed(command, "--operators", "LIB.so", take, "Load a library of custom operators; may be repeated")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void add_device_options(CLI::App& command, RuntimeOptions& runtime, const char* threads_help) {
  add_number(command, "--threads", runtime.threads, RuntimeOptions::kMaxThreads, threads_help);
  command.add_option("--device", runtime.device, "Where to compute: cpu, or cuda:N for a GPU")
      ->capture_default_str();
  add_operator_libraries(command, runtime);
  add_log_level(command, runtime);
}

void add_keys(CLI::App& command, RuntimeOptions& runtime) {
  add_path(command, "--keys", "DIR", runtime.cluster.keys,
           "The cluster's keys; by default CUELIGHT_KEYS, or else the user's own");
}

CLI::Option* add_memory_cap(CLI::App& command, RuntimeOptions& runtime, const char* help) {
  const auto take = [&runtime](const std::string& text) -> Status {
    CUELIGHT_ASSIGN(runtime.memory_cap, parse_size(text));
    return runtime.memory_cap > 0 ? Status() : invalid("nothing fits under a cap of 0");
  };
  return add_parsed(command, "--memory-cap", "SIZE", take, help);
}

bool discovers_workers(CLI::App& command) {
  return std::ranges::any_of(std::array{"--discover", "--discover-file"}, [&](const char* name) {
    const CLI::Option* option = command.get_option_no_throw(name);
    return option && !option->empty();
  });
}

void add_cluster_options(CLI::App& command, RuntimeOptions& runtime, Spread& placement) {
  ClusterOptions& cluster = runtime.cluster;
  const CLI::Option* remote = add_parsed(command, "--workers", "HOST:PORT,...",
                                         into(cluster.workers, parse_addresses), "Use these workers");
  const CLI::Option* local =
      add_number(command, "--local-workers", cluster.local_workers, ClusterOptions::kMaxWorkers,
                 "Start this many workers, which end with the command");
  std::error_code unknown;  // Then the runtime looks in PATH.
  cluster.program = std::filesystem::read_symlink("/proc/self/exe", unknown);

  const auto take_placement = [=, &placement, &command](const std::string& text) -> Status {
    static const std::map<std::string, Spread> spreads = {
        {"split", Spread::kSplit}, {"replicate", Spread::kReplicate}, {"shard", Spread::kShard}};
    if (!spreads.contains(text)) return invalid("'{}' is not split, replicate or shard", text);
    if (remote->empty() && local->empty() && !discovers_workers(command))
      return invalid("it needs --workers or --local-workers");
    placement = spreads.at(text);
    return {};
  };
  add_parsed(
      command, "--placement", "split|replicate|shard", take_placement,
      "Each worker gets a part of the model, which is the default; all of it; or a share of its nodes");
  add_keys(command, runtime);
  add_memory_cap(command, runtime,
                 "For weights and all tensors of runs, in this process or in each local worker")
      ->check([=](const std::string&) -> std::string {
        return !remote->empty() && local->empty() ? "each of --workers has its own, from 'cuelight worker'"
                                                  : "";
      });
}

void add_shard_options(CLI::App& command, ModelOptions& model) {
  const auto needs_shards = [&command](const std::string&) -> std::string {
    const CLI::results_t& given = command.get_option("--placement")->results();
    return given == CLI::results_t{"shard"} ? "" : "it needs --placement shard";
  };
  command
      .add_flag_callback(
          "--no-shared-memory", [&model] { model.shard.shares_memory = false; },
          "Have shards on one host exchange their tensors over TLS")
      ->check(needs_shards);
  add_parsed(command, "--assume-link", "MICROSECONDS,GBIT_PER_S", into(model.shard.assumed_link, parse_link),
             "Choose the shards for links of this latency and bandwidth, and measure none")
      ->check(needs_shards);
}

void add_runtime_options(CLI::App& command, RuntimeOptions& runtime, ModelOptions& model) {
  add_device_options(
      command, runtime,
      "Threads that compute, here or in each local worker; by default, all that this process may use");
  command.add_flag_callback(
      "--no-fuse", [&model] { model.fuse = false; }, "Give each node a step of its own");
  command.add_flag("--round-each-node", model.round_each_node,
                   "Round float16 and bfloat16 after each node, as a device of that precision does");
  command
      .add_option_function<std::string>(
          "--precision",
          [&model](const std::string& name) {
            model.precision = name == "bf16" ? Precision::kBfloat16 : Precision::kOfModel;
          },
          "bf16 rounds the operands of products with weights, on a processor that multiplies bfloat16")
      ->check(CLI::IsMember({"model", "bf16"}));
  for (const ScheduleOption& option : schedule_options()) {
    const auto take = [&](const std::string& text) { return option.take(text, model.schedule); };
    CLI::Option* added = add_parsed(command, option.name, option.form, take, option.help);
    if (option.is_repeatable) added->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
  add_cluster_options(command, runtime, model.placement);
  add_shard_options(command, model);
}

void add_model_options(CLI::App& command, ModelArguments& model) {
  command.add_option("MODEL", model.path, "An ONNX file or a plan")->required();
  command.add_option("--input-shape", model.options.input_shape,
                     R"(Fix or bound the inputs' sizes: "ids:1,1~512;mask:1,-1")");
  command.add_option("--dynamic-batch-size", model.options.dynamic_batch_size,
                     R"(Gears, the only batch sizes to take: "1,2,8")");
  command.add_option("--dynamic-image-size", model.options.dynamic_image_size,
                     R"(Gears, as heights and widths: "224,224;448,320")");
  command.add_option("--dynamic-dims", model.options.dynamic_dims,
                     R"(Gears, with a size for each -1: "32,32;64,64")");
  add_path(command, "--aipp", "FILE", model.options.aipp, "An aipp.cfg, which makes inputs take pixels");
  command.add_option("--outputs", model.options.outputs, "Tensors to return in place of the model's outputs")
      ->type_name("NAME,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--last-rows", model.options.last_rows, "Outputs of which to compute only the last row")
      ->type_name("NAME,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_runtime_options(command, model.runtime, model.options);
}

// After the model's options.
void add_connect(CLI::App& command, ModelArguments& model) {
  command.add_flag("--connect", model.connects, "MODEL is the name of a model that the workers keep")
      ->needs("--workers")
      ->excludes("--local-workers", "--placement");
}

void add_inputs(CLI::App& command, InputArguments& inputs) {
  command
      .add_option("-i,--input", inputs.files,
                  "A .npy or .pb file, or with --aipp a PNG or JPEG; without NAME, the next required input")
      ->type_name("[NAME=]FILE")
      ->allow_extra_args(false);
  command
      .add_option(
          "--image-settings", inputs.image_settings,
          "For aipp_mode: dynamic, keys as in aipp.cfg or a file of them; once, or once for each image")
      ->type_name("[NAME=]TEXT|FILE")
      ->allow_extra_args(false);
}

void add_output_files(CLI::App& command, OutputFiles& files) {
  command.add_option("-o,--output", files.folder, "Write output_<index> files into this folder")
      ->type_name("DIR");
  command.add_option("--format", files.format, "The format of those files")
      ->check(CLI::IsMember({"npy", "pb"}))
      ->capture_default_str();
}

CLI::Option* add_timeout(CLI::App& command, double& seconds, const char* help) {
  return add_number(command, "--timeout", seconds, kMaxSeconds, help);
}

// A load has no deadline unless the option is given.
void apply_to_load(CLI::Option& timeout, ModelOptions& options, double least_seconds = 0) {
  timeout.each([&options, least_seconds](const std::string& text) {
    options.timeout = from_seconds(std::max(std::strtod(text.c_str(), nullptr), least_seconds));
  });
}

void add_observers(CLI::App& command, ObserverArguments& observers) {
  add_path(command, "--dump", "CONFIG.json", observers.dump_configuration,
           "Dump what this file's \"dump\" object says");
  add_path(command, "--dump-dir", "DIR", observers.dump_folder, "Dump every node's outputs into this folder");
  // As a flag, it takes a value only after '='.
  command
      .add_flag("--check-overflow{all}", observers.overflow_check,
                "Find the nodes that make a NaN or an infinity; =fast scans only what steps write")
      ->check(CLI::IsMember({"all", "fast"}));
  add_path(command, "--profile", "FILE.json", observers.profile,
           "Write a timeline for Perfetto, and print the costliest nodes");
  add_path(command, "--record", "FILE", observers.trace, "Append the model and its runs to this trace");
}

CLI::Option* add_json(CLI::App& command, bool& json) {
  return command.add_flag("--json", json, "Print only JSON on standard output");
}

void add_options(CLI::App& command, CompileArguments& arguments) {
  command.add_option("-o,--output", arguments.plan, "The plan to write")->type_name("PLAN")->required();
  apply_to_load(*add_timeout(command, arguments.timeout_seconds, "Seconds that it may take"),
                arguments.model.options);
  add_model_options(command, arguments.model);
}

void add_options(CLI::App& command, RunArguments& arguments) {
  add_inputs(command, arguments.inputs);
  add_output_files(command, arguments.files);
  add_number(command, "--repeat", arguments.repeat, 1e15, "Run this many times")->capture_default_str();
  constexpr double kLeastLoadSeconds = 1;  // A deadline of milliseconds is meant for the runs.
  apply_to_load(*add_timeout(command, arguments.timeout_seconds,
                             "Seconds that each run may take, and if given the load")
                     ->capture_default_str(),
                arguments.model.options, kLeastLoadSeconds);
  add_model_options(command, arguments.model);
  add_connect(command, arguments.model);
  add_observers(command, arguments.observers);
  add_json(command, arguments.json);
}

void add_options(CLI::App& command, BenchArguments& arguments) {
  add_inputs(command, arguments.inputs);
  add_number(command, "--seconds", arguments.seconds, kMaxSeconds, "How long to measure")
      ->capture_default_str();
  add_number(command, "--in-flight", arguments.in_flight, kMaxInFlight, "Callers that run the model at once")
      ->capture_default_str();
  add_model_options(command, arguments.model);
  add_connect(command, arguments.model);
  add_observers(command, arguments.observers);
  add_json(command, arguments.json);
}

void add_options(CLI::App& command, InspectArguments& arguments) {
  add_inputs(command, arguments.inputs);
  add_model_options(command, arguments.model);
  CLI::Option* dot = command.add_flag("--dot", arguments.dot, "Print the schedule as a Graphviz graph");
  add_json(command, arguments.json)->excludes(dot);
}

void add_options(CLI::App& command, CheckArguments& arguments) {
  command.add_option("DIR", arguments.folders, "Folders with model.onnx and test_data_set_<N>/")->required();
  add_runtime_options(command, arguments.runtime, arguments.options);
  add_json(command, arguments.json);
}

void add_options(CLI::App& command, VerifyArguments& arguments) {
  command.add_option("GRAPHS", arguments.path, "A JSON file with a list of task graphs")->required();
  add_cluster_options(command, arguments.runtime, arguments.placement);
  add_json(command, arguments.json);
}

CLI::Option* add_tolerance(CLI::App& command, double& tolerance) {
  return command.add_option("--tolerance", tolerance, "The error allowed, over a tensor's largest value")
      ->check([](const std::string& text) {
        const double value = std::strtod(text.c_str(), nullptr);
        const bool is_valid = !text.empty() && value >= 0 && std::isfinite(value);
        return is_valid ? std::string() : fmt::format("'{}' is not a finite number from 0 up", text);
      })
      ->type_name("T")
      ->capture_default_str();
}

CLI::Option* add_against(CLI::App& command, AgainstArguments& against, const char* help) {
  add_tolerance(command, against.tolerance);
  return add_path(command, "--against", "MODEL", against.model, help);
}

void add_trace(CLI::App& command, std::string& trace, double& timeout_seconds) {
  command.add_option("TRACE", trace, "A file from --record or an exception dump")->required();
  add_timeout(command, timeout_seconds, "Seconds that each run may take")->capture_default_str();
}

void add_options(CLI::App& command, ReplayArguments& arguments) {
  add_trace(command, arguments.trace, arguments.timeout_seconds);
  add_output_files(command, arguments.files);
  command.add_flag("--messages", arguments.messages, "List the actors' recorded messages");
  add_against(command, arguments.against,
              "Compare with this model or plan; give the trace itself to change only the options");
  constexpr double kMostPace = 1e9;
  add_number(command, "--pace", arguments.pace, kMostPace,
             "Keep the runs' recorded times and overlap, at this multiple of their speed");
  add_runtime_options(command, arguments.runtime, arguments.options);
  command.get_option("--threads")->description("Threads that compute; by default, as many as recorded");
  add_observers(command, arguments.observers);
  add_json(command, arguments.json);
  for (const char* name : {"--against", "--no-fuse", "--round-each-node", "--precision"}) {
    command.get_option(name)->excludes("--pace", "--output", "--messages", "--dump", "--dump-dir",
                                       "--check-overflow", "--profile", "--record");
  }
  // These number the runs as they begin, which is then in no fixed order.
  command.get_option("--pace")->excludes("--dump", "--dump-dir", "--check-overflow");
}

void add_options(CLI::App& command, ReduceArguments& arguments) {
  add_path(command, "-o,--output", "DIR", arguments.folder, "A new folder, for model.onnx and its inputs")
      ->required();
  command.add_flag("--check-overflow", arguments.checks_overflow,
                   "Keep the first overflow, in place of the error");
  add_against(command, arguments.against,
              "Keep the difference of this model under these options; it may be the same file")
      ->excludes("--check-overflow");
  add_path(command, "--test", "COMMAND", arguments.test,
           "Keep whatever makes this shell command exit with 0; a case's folder is added to it")
      ->excludes("--check-overflow", "--against");
  command.add_option("--run", arguments.run, "The trace's run; by default, one that shows the failure")
      ->check(CLI::NonNegativeNumber)
      ->type_name("N");
  add_timeout(command, arguments.timeout_seconds, "Seconds that each run or test may take")
      ->capture_default_str();
  add_inputs(command, arguments.inputs);
  add_model_options(command, arguments.model);
  command.get_option("MODEL")->description("A trace; or an ONNX file or a plan, with its inputs");
  add_json(command, arguments.json);
}

void add_options(CLI::App& command, TraceFileArguments& arguments) {
  add_trace(command, arguments.trace, arguments.timeout_seconds);
  add_path(command, "-o,--output", "FILE", arguments.output, "The file to write")->required();
  add_device_options(command, arguments.runtime,
                     "Threads that compute; by default, all that this process may use");
}

void add_options(CLI::App& command, UpcastArguments& arguments) {
  add_options(command, static_cast<TraceFileArguments&>(arguments));
  add_json(command, arguments.json);
}

void add_options(CLI::App& command, DiffArguments& arguments) {
  command.add_option("FIRST", arguments.first, "A dump, or a folder of <tensor>.npy files")->required();
  command.add_option("SECOND", arguments.second, "Another")->required();
  add_tolerance(command, arguments.tolerance);
  add_json(command, arguments.json);
}

void add_access(CLI::App& command, server::AccessOptions& access) {
  add_path(command, "--tls-cert", "FILE", access.certificate,
           "The certificate for TLS, in PEM, with its chain");
  add_path(command, "--tls-key", "FILE", access.key, "Its key");
  add_path(command, "--client-ca", "FILE", access.client_authority,
           "Take only clients with a certificate from this authority");
  add_path(command, "--token-file", "FILE", access.token_file,
           "Take only requests that have one of its lines as a bearer token");
  command.add_flag("--open", access.is_open,
                   "Listen beyond loopback even without TLS and a check of the clients");
}

CLI::Option* add_size(CLI::App& command, const char* name, size_t& bytes, size_t limit, const char* help) {
  const auto take = [&bytes, limit](const std::string& text) -> Status {
    CUELIGHT_ASSIGN(bytes, parse_size(text));
    return bytes > 0 && bytes <= limit ? Status()
                                       : invalid("'{}' is not from 1 byte to {}", text, bytes_text(limit));
  };
  return add_parsed(command, name, "SIZE", take, help)->default_str(bytes_text(bytes));
}

void add_traffic_limits(CLI::App& command, server::TrafficLimits& limits) {
  constexpr double kMostOfAny = 1e6;
  add_size(command, "--max-request", limits.request_bytes, std::numeric_limits<int>::max(),
           "Of one request's body");
  add_size(command, "--request-memory", limits.held_bytes, SIZE_MAX / 2,
           "For all requests and responses in hand");
  add_number(command, "--max-connections", limits.connections, kMostOfAny,
             "Over HTTP, and as many calls over gRPC")
      ->capture_default_str();
  add_number(command, "--max-queue", limits.waiting_requests, kMostOfAny,
             "Requests that may wait for each model")
      ->capture_default_str();
  add_number(command, "--max-sequences", limits.sequences, kMostOfAny, "That may be open for each model")
      ->capture_default_str();
}

void add_options(CLI::App& command, ServeArguments& arguments) {
  server::ServerOptions& options = arguments.options;
  add_parsed(command, "--listen", "HOST:PORT", into(options.http_address, parse_address),
             "For HTTP; with neither address, 127.0.0.1:8000 and 127.0.0.1:8001");
  add_parsed(command, "--grpc-listen", "HOST:PORT", into(options.grpc_address, parse_address), "For gRPC");
  add_access(command, options.access);
  add_traffic_limits(command, options.limits);
  add_timeout(command, arguments.timeout_seconds, "Seconds that a request may take")->capture_default_str();
  add_number(command, "--drain-timeout", arguments.drain_seconds, kMaxSeconds,
             "Seconds to finish the requests in hand after SIGTERM")
      ->capture_default_str();
  command.add_flag_callback(
      "--no-batching", [&options] { options.joins_requests = false; }, "Give each request a run of its own");
  command.add_flag("--allow-loading", options.allows_loading,
                   "Let clients load and unload the folder's models");
  const auto take_state = [&options](const std::string& text) -> Status {
    const size_t equals = text.find('=');
    options.states.push_back(text);
    return equals > 0 && equals < text.size() - 1 ? Status() : invalid("'{}' is not INPUT=OUTPUT", text);
  };
  add_parsed(command, "--state", "INPUT=OUTPUT", take_state,
             R"(Feed an output to an input within each sequence: "past.*=present.*"; may be repeated)")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  CLI::Option* traces = add_path(command, "--traces", "DIR", options.traces.folder,
                                 "Keep a trace of each request that fails or gives a NaN");
  add_number(command, "--trace-slow", options.traces.slow_seconds, kMaxSeconds,
             "Also of each that takes more seconds than this")
      ->needs(traces);
  add_size(command, "--trace-budget", options.traces.most_bytes, SIZE_MAX / 2,
           "For all those traces; the oldest go first")
      ->needs(traces);
  add_parsed(command, "--discover", "NAME:PORT", into(options.worker_name, parse_address),
             "Use the workers that this DNS name has, as they come and go");
  add_path(command, "--discover-file", "FILE", options.worker_file, "Likewise, those that this file lists");
  add_model_options(command, arguments.model);
  command.get_option("MODEL")->description("An ONNX file, a plan, a folder of those, or a Triton repository");
}

void add_options(CLI::App& command, WorkerArguments& arguments) {
  WorkerOptions& options = arguments.options;
  add_parsed(command, "--listen", "HOST:PORT", into(options.listen, parse_address),
             "Where to take links; port 0 picks a free one")
      ->required();
  add_device_options(command, options.runtime,
                     "Threads that compute; by default, all that this process may use");
  add_keys(command, options.runtime);
  add_memory_cap(
      command, options.runtime,
      "For all models' weights and runs; by default, what the machine, its cgroups or its GPU allow");
  add_parsed(command, "--cache", "SIZE", into(options.cache_bytes, parse_size),
             "Temporary files to keep of weights that no model uses")
      ->default_str(bytes_text(options.cache_bytes));
  add_parsed(command, "--metrics-listen", "HOST:PORT", into(arguments.metrics_address, parse_address),
             "Answer /metrics and probes of health over HTTP");
  add_access(command, arguments.access);
  command.add_flag("--child", arguments.is_child)->group("");  // Hidden.
}

void add_options(CLI::App& command, WatchArguments& arguments) {
  add_parsed(command, "WORKER", "HOST:PORT,...", into(arguments.addresses, parse_addresses),
             "Live workers, or a program's watch port")
      ->required();
  add_observers(command, arguments.observers);
  // Options are checked in this order, so the observers are known by then.
  add_number(command, "--seconds", arguments.seconds, kMaxSeconds, "Stop observing after this long")
      ->check([&arguments](const std::string&) -> std::string {
        return arguments.observers.is_any() ? "" : "it needs an observing option, such as --dump-dir";
      });
  add_keys(command, arguments.runtime);
  add_log_level(command, arguments.runtime);
  add_json(command, arguments.json);
}

void add_options(CLI::App& command, KeepArguments& arguments) {
  const auto take_name = [&arguments](const std::string& text) -> Status {
    arguments.name = text;
    return text.empty() ? invalid("the name is empty") : Status();
  };
  add_parsed(command, "--name", "NAME", take_name,
             "What clients ask for; by default, the file's name without its extension");
  apply_to_load(*add_timeout(command, arguments.timeout_seconds, "Seconds that it may take"),
                arguments.model.options);
  add_model_options(command, arguments.model);
  command.get_option("--workers")->required();
  for (const char* name :
       {"--local-workers", "--placement", "--memory-cap", "--no-shared-memory", "--assume-link"})
    command.get_option(name)->description("Not for this command")->excludes("--workers");
}

void add_options(CLI::App& command, ForgetArguments& arguments) {
  command.add_option("NAME", arguments.name, "A model that the workers keep")->required();
  add_parsed(command, "--workers", "HOST:PORT,...", into(arguments.runtime.cluster.workers, parse_addresses),
             "The workers to unload it from")
      ->required();
  add_keys(command, arguments.runtime);
  add_log_level(command, arguments.runtime);
}

void add_options(CLI::App& command, KeygenArguments& arguments) {
  add_path(command, "DIR", "DIR", arguments.folder, "The folder to write them in")->required();
}

void add_options(CLI::App& command, OperatorsArguments& arguments) {
  add_operator_libraries(command, arguments.runtime);
  add_json(command, arguments.json);
}

template <class Arguments>
void add_command(CLI::App& app, Action& action, const char* name, Result<Exit> (*function)(const Arguments&),
                 const char* help) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand(name, help);
  add_options(*command, *arguments);
  command->callback([=, &action] { action = [=] { return function(*arguments); }; });
}

// The Python package's command takes this one before it starts this program.
void add_generate(CLI::App& app, Action& action) {
  CLI::App* command =
      app.add_subcommand("generate", "Stream text from a language model; needs the Python package");
  command->prefix_command()->set_help_flag();
  command->callback([&action] {
    action = []() -> Result<Exit> {
      return unsupported(
          "'generate' is in the Python package; install that with its extra, as `pip install '.[generate]'` "
          "in a checkout, and run `python -m cuelight generate`");
    };
  });
}

Exit wrong_usage(const CLI::App& app, std::string_view cause) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  print_error(
      fmt::format("{}; see 'cuelight {}--help'", cause, chosen.empty() ? "" : chosen[0]->get_name() + " "));
  return Exit::kUsage;
}

Exit parse_and_run(int count, char** words) {
  CLI::App app("Compiles and runs ONNX models.", "cuelight");
  app.set_version_flag("--version", fmt::format("cuelight {}", version()));
  app.require_subcommand(0, 1);
  Action action;
  add_command(app, action, "compile", compile, "Compile a model into a plan");
  add_command(app, action, "run", run, "Run a model and summarise its outputs");
  add_generate(app, action);
  add_command(app, action, "bench", bench, "Time a model, making up the inputs that are not given");
  add_command(app, action, "inspect", inspect, "Show a model's inputs, outputs, schedule and memory");
  add_command(app, action, "check", check, "Compare models' outputs with the expected ones");
  add_command(app, action, "verify", verify, "Split the scopes of task graphs until none can deadlock");
  add_command(app, action, "replay", replay, "Run a trace's runs again, and compare the bits");
  add_command(app, action, "reduce", reduce, "Cut a failure down to the fewest nodes that show it");
  add_command(app, action, "upcast", upcast,
              "Make those nodes of a float16 model float32 that overflow on a trace");
  add_command(app, action, "report", report,
              "Write a page about a trace's runs, costs, values and first fault");
  add_command(app, action, "diff", diff, "Find the first tensor that differs between two dumps");
  add_command(app, action, "serve", serve, "Serve models to the clients of Triton and KServe");
  add_command(app, action, "worker", worker,
              "Offer this machine's device to the holders of a cluster's keys");
  add_command(app, action, "watch", watch, "Show a live worker's state, or observe the models on it");
  add_command(app, action, "keep", keep, "Leave a model loaded on workers, under a name");
  add_command(app, action, "forget", forget, "Unload a named model from workers");
  add_command(app, action, "keygen", keygen, "Write a new cluster's keys");
  add_command(app, action, "operators", operators, "List the supported ONNX operators");

  try {
    app.parse(count, words);
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
    return Exit::kDone;
  } catch (const CLI::ParseError& error) {
    return wrong_usage(app, error.what());
  }
  if (!action) return wrong_usage(app, "no command was given");

  Result<Exit> exit = action();
  if (std::fflush(stdout) != 0 && exit) exit = unavailable("cannot write to standard output");
  if (!exit) print_error(exit.error().message);
  return exit.value_or(Exit::kFailed);
}

}  // namespace
}  // namespace cuelight::cli

int main(int count, char** words) {
  using namespace cuelight::cli;
  std::signal(SIGXFSZ, SIG_IGN);  // So that a limit on file sizes is an error like a full disk.
  try {
    return static_cast<int>(parse_and_run(count, words));
  } catch (const std::exception& error) {  // Memory, threads or standard output gave out.
    print_error(error.what());
    return static_cast<int>(Exit::kFailed);
  }
}
