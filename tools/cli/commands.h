#pragma once

// A command is its arguments and function here, a file of its name, and its options in main.cpp.

#include <string>
#include <vector>

#include "cuelight/actors/workers.h"
#include "input/inputs.h"
#include "options/observers.h"
#include "output/outputs.h"
#include "output/terminal.h"
#include "server/options.h"

namespace cuelight::cli {

inline double default_timeout_seconds() {
  return std::chrono::duration<double>(RunOptions().timeout).count();
}

// Which model, and how to compile it.
struct ModelArguments {
  std::string path;
  RuntimeOptions runtime;
  ModelOptions options;
  bool connects = false;  // Then the path is the name of a model that the workers keep.
};

struct CompileArguments {
  ModelArguments model;
  std::string plan;
  double timeout_seconds = 0;  // 0 is no limit.
};
Result<Exit> compile(const CompileArguments& arguments);

struct RunArguments {
  ModelArguments model;
  InputArguments inputs;
  OutputFiles files;
  ObserverArguments observers;
  int64_t repeat = 1;
  double timeout_seconds = default_timeout_seconds();
  bool json = false;
};
Result<Exit> run(const RunArguments& arguments);

struct BenchArguments {
  ModelArguments model;
  InputArguments inputs;
  ObserverArguments observers;
  double seconds = 3;
  int in_flight = 1;
  bool json = false;
};
Result<Exit> bench(const BenchArguments& arguments);

struct InspectArguments {
  ModelArguments model;
  InputArguments inputs;
  bool dot = false;
  bool json = false;
};
Result<Exit> inspect(const InspectArguments& arguments);

struct CheckArguments {
  std::vector<std::string> folders;
  RuntimeOptions runtime;
  ModelOptions options;
  bool json = false;
};
Result<Exit> check(const CheckArguments& arguments);

struct VerifyArguments {
  std::string path;
  RuntimeOptions runtime = {.threads = 1};  // Each graph brings its own core counts, and no kernel runs.
  Spread placement = Spread::kSplit;        // Taken so that one set of cluster options suits every command.
  bool json = false;
};
Result<Exit> verify(const VerifyArguments& arguments);

// What a trace's runs are compared with.
struct AgainstArguments {
  std::string model;  // Empty, or the trace itself, for the recorded model.
  double tolerance = kDefaultDiffTolerance;
};

struct ReplayArguments {
  bool compares() const {
    return !against.model.empty() || !options.fuse || options.round_each_node || options.precision;
  }

  std::string trace;
  RuntimeOptions runtime;  // With no count of threads, the recorded one.
  ModelOptions options;
  AgainstArguments against;
  double pace = 0;  // 0 is one run at a time.
  OutputFiles files;
  ObserverArguments observers;
  double timeout_seconds = default_timeout_seconds();
  bool messages = false;
  bool json = false;
};
Result<Exit> replay(const ReplayArguments& arguments);
Result<Exit> replay_against(const ReplayArguments& arguments, const Trace& trace);

struct ReduceArguments {
  ModelArguments model;  // Or a trace.
  InputArguments inputs;
  std::string folder;
  bool checks_overflow = false;
  AgainstArguments against;
  std::string test;
  int64_t run = -1;
  double timeout_seconds = default_timeout_seconds();
  bool json = false;
};
Result<Exit> reduce(const ReduceArguments& arguments);

// Of a command that reads a trace and writes one file.
struct TraceFileArguments {
  std::string trace;
  std::string output;
  RuntimeOptions runtime;
  double timeout_seconds = default_timeout_seconds();
};
struct UpcastArguments : TraceFileArguments {
  bool json = false;
};
Result<Exit> upcast(const UpcastArguments& arguments);
Result<Exit> report(const TraceFileArguments& arguments);

struct DiffArguments {
  std::string first;
  std::string second;
  double tolerance = kDefaultDiffTolerance;
  bool json = false;
};
Result<Exit> diff(const DiffArguments& arguments);

struct ServeArguments {
  ModelArguments model;
  server::ServerOptions options;  // But for what the rest says.
  double timeout_seconds = default_timeout_seconds();
  double drain_seconds = 25;  // Kubernetes kills a process 30 s after its SIGTERM.
};
Result<Exit> serve(const ServeArguments& arguments);

struct WorkerArguments {
  WorkerOptions options;
  std::string metrics_address;
  server::AccessOptions access;  // To that.
  // Of a runtime with local workers: it ends when standard input does, and says on standard output why it
  // cannot start.
  bool is_child = false;
};
Result<Exit> worker(const WorkerArguments& arguments);

struct WatchArguments {
  std::vector<std::string> addresses;
  RuntimeOptions runtime;
  ObserverArguments observers;
  double seconds = 0;  // 0 is no limit.
  bool json = false;
};
Result<Exit> watch(const WatchArguments& arguments);

struct KeepArguments {
  ModelArguments model;
  std::string name;            // Unless given, the stem of the model's file.
  double timeout_seconds = 0;  // 0 is no limit.
};
Result<Exit> keep(const KeepArguments& arguments);

struct ForgetArguments {
  std::string name;
  RuntimeOptions runtime = {.threads = 1};
};
Result<Exit> forget(const ForgetArguments& arguments);

struct KeygenArguments {
  std::string folder;
};
Result<Exit> keygen(const KeygenArguments& arguments);

struct OperatorsArguments {
  RuntimeOptions runtime;
  bool json = false;
};
Result<Exit> operators(const OperatorsArguments& arguments);

inline FilesInUse files_read(const ModelInfo& model, const ModelArguments& source,
                             const InputArguments& inputs) {
  FilesInUse files;
  if (!source.connects) files.add(source.path);
  files.add(source.options.aipp);
  for (const std::filesystem::path& path : source.runtime.operator_libraries) files.add(path);
  for (const std::string& path : model.data_files) files.add(path);
  for (const std::string& path : input_paths(model, inputs)) files.add(path);
  return files;
}

inline Result<Model> load(const Runtime& runtime, const ModelArguments& arguments) {
  return arguments.connects ? runtime.connect(arguments.path, arguments.options)
                            : runtime.load(arguments.path, arguments.options);
}

inline Result<Model> load(const ModelArguments& arguments) {
  CUELIGHT_ASSIGN(const Runtime runtime, Runtime::create(arguments.runtime));
  return load(runtime, arguments);
}

}  // namespace cuelight::cli
