#include "diagnosis/reduce.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "commands.h"
#include "cuelight/runtime/support/descriptor.h"
#include "output/diagnoses.h"

namespace cuelight::cli {
namespace {

// The folder is an argument of the shell's, so it is never read as code. A test that is too slow shows
// nothing.
Result<bool> passes_test(const std::string& command, const std::filesystem::path& folder,
                         const diagnosis::Work& work) {
  const std::string script = "exec </dev/null >/dev/null 2>&1\n" + command + R"( "$1")";
  const std::array<const char*, 6> words = {"sh", "-c", script.c_str(), "sh", folder.c_str(), nullptr};
  posix_spawnattr_t own_group;
  posix_spawnattr_init(&own_group);
  posix_spawnattr_setflags(&own_group, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, "/bin/sh", nullptr, &own_group, const_cast<char* const*>(words.data()), environ);
  posix_spawnattr_destroy(&own_group);
  if (error != 0) return within("cannot start the test", system_failure(error).value());
  int status = 0;
  for (const auto deadline = Clock::now() + work.timeout; waitpid(child, &status, WNOHANG) == 0;) {
    if (work.cancel.stop_requested() || Clock::now() > deadline) kill(-child, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  constexpr int kCannotExecute = 126;
  constexpr int kNotFound = 127;
  if (WIFEXITED(status) && (WEXITSTATUS(status) == kCannotExecute || WEXITSTATUS(status) == kNotFound))
    return invalid("the shell cannot run the test '{}'", command);
  return status == 0;
}

Result<Trace> record_one_run(const Runtime& runtime, const ReduceArguments& arguments,
                             const ModelOptions& options, const std::filesystem::path& path,
                             const diagnosis::Work& work) {
  CUELIGHT_ASSIGN(const Model model, runtime.load(arguments.model.path, options));
  CUELIGHT_ASSIGN(const std::vector<NamedTensor> inputs, read_inputs(model, arguments.inputs));
  CUELIGHT_ASSIGN(const Subscription recording, model.attach(make_recorder(path)));
  const Result<Outputs> outputs = model.run(inputs, work.run_options());
  CUELIGHT_TRY(recording.detach());
  if (!outputs && outputs.error().cause == ErrorCause::kArgument) return Failure(outputs.error());
  return Trace::open(path);
}

Result<diagnosis::Reduction> reduce_failure(const ReduceArguments& arguments) {
  const ShownWork work("Reducing", arguments.timeout_seconds);
  diagnosis::ReduceOptions options{.checks_overflow = arguments.checks_overflow,
                                   .compares = !arguments.against.model.empty(),
                                   .tolerance = arguments.against.tolerance};
  if (arguments.run >= 0) options.run = arguments.run;
  if (!arguments.test.empty())
    options.test = [&](const std::filesystem::path& folder) {
      return passes_test(arguments.test, folder, work.get());
    };
  CUELIGHT_ASSIGN(const Runtime own, runtime_for_recorded(arguments.model.runtime));
  CUELIGHT_ASSIGN(const Runtime runtime, Runtime::create(arguments.model.runtime));
  diagnosis::OtherSide subject{runtime, unless_same_file(arguments.against.model, arguments.model.path),
                               arguments.model.options};

  CUELIGHT_ASSIGN(const auto scratch, diagnosis::ScratchFolder::create());
  Result<Trace> trace = Trace::open(arguments.model.path);
  if (trace && !arguments.inputs.files.empty())
    return invalid("'{}' is a trace, which has its own inputs", arguments.model.path);
  if (!trace && trace.error().kind == ErrorKind::kInvalid) {
    // The options are those of the side that fails, and a recorded plan has them already.
    const ModelOptions recorded = options.compares ? ModelOptions() : std::exchange(subject.options, {});
    if (options.compares) subject.model = arguments.against.model;
    trace = record_one_run(options.compares ? own : runtime, arguments, recorded,
                           scratch->path() / "run.trace", work.get());
  }
  if (!trace) return Failure(trace.error());
  return diagnosis::reduce(own, *trace, subject, options, arguments.folder, work.get());
}

}  // namespace

Result<Exit> reduce(const ReduceArguments& arguments) {
  CUELIGHT_ASSIGN(const diagnosis::Reduction reduced, reduce_failure(arguments));
  if (arguments.json) {
    print_indented(Json::object({{"run", reduced.run},
                                 {"failure", reduced.failure},
                                 {"nodes_before", reduced.nodes_before},
                                 {"nodes", Json::list(reduced.nodes, node_name_json)},
                                 {"trials", reduced.trials},
                                 {"has_expected_outputs", reduced.has_expected_outputs},
                                 {"options", reduced.options}}));
    return Exit::kDone;
  }
  print_line("The failure, in run {}: {}", reduced.run, reduced.failure);
  print_line("Reduced {} to {} in {}:", count_text(reduced.nodes_before, "node"), reduced.nodes.size(),
             count_text(reduced.trials, "trial"));
  print_nodes(reduced.nodes);
  print_line("Wrote {}{}", arguments.folder,
             reduced.options.empty() ? "" : "; run it with " + reduced.options);
  return Exit::kDone;
}

}  // namespace cuelight::cli
