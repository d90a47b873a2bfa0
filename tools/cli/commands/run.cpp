#include "commands.h"
#include "input/inputs.h"
#include "output/tensor_report.h"
#include "output/terminal.h"

namespace cuelight::cli {
namespace {

struct Repetitions {
  int64_t completed = 0;
  Status status;
  std::vector<NamedTensor> outputs;  // Of the last run, if all were completed.
  std::optional<size_t> gear;
};

Repetitions run_repeatedly(const Model& model, std::span<const NamedTensor> inputs,
                           const RunArguments& arguments, const std::stop_token& cancel) {
  const RunOptions options{.timeout = from_seconds(arguments.timeout_seconds), .cancel = cancel};
  Progress progress("Running");
  for (int64_t done = 0;;) {
    const Result<Outputs> tensors = model.run(inputs, options);
    if (!tensors) return {.completed = done, .status = Failure(tensors.error())};
    if (++done == arguments.repeat || cancel.stop_requested())
      return {.completed = done, .outputs = name_outputs(model, *tensors), .gear = tensors->gear};
    progress.show(static_cast<double>(done), static_cast<double>(arguments.repeat));
  }
}

}  // namespace

Result<Exit> run(const RunArguments& arguments) {
  CUELIGHT_ASSIGN(const Model model, load(arguments.model));
  CUELIGHT_ASSIGN(const std::vector<NamedTensor> inputs, read_inputs(model, arguments.inputs));
  CUELIGHT_ASSIGN(
      const FilesInUse used,
      with_observers_files(files_read(model.info(), arguments.model, arguments.inputs), arguments.observers));
  CUELIGHT_TRY(arguments.files.prepare(used));
  Observers observers;
  CUELIGHT_TRY(observers.attach(model, arguments.observers));
  auto [completed, status, outputs, gear] = run_repeatedly(model, inputs, arguments, observers.cancel());
  Observations seen;
  observers.detach(seen);
  if (status) status = arguments.files.write(outputs);
  // What observers saw of a failure is worth a report.
  if (!seen.is_observed) CUELIGHT_TRY(status);

  if (arguments.json) {
    print_indented(seen.json({{"runs", completed},
                              {"gear", gear ? Json(*gear) : Json()},
                              {"outputs", Json::list(outputs, summary_json)}},
                             status));
  } else {
    if (gear) print_line("Gear {}", gear_line(model.info(), *gear));
    for (const NamedTensor& output : outputs) fmt::print("{}", summary_text(output));
    fmt::print("{}", seen.text(status));
  }
  return seen.conclude(status);
}

}  // namespace cuelight::cli
