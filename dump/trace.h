#pragma once

#include <filesystem>

#include "cuelight/dump/subscriber.h"

// A trace holds plans and their runs, and needs no other file. messages/trace.capnp has the format.

namespace cuelight {

// Appends the model and its runs to a trace, which it creates if need be. With kOnFailure it records only the
// runs that fail or in which a step writes a NaN, and the file is not touched before the first. With
// `ring_bytes`, its runs take no more of the file than that, and the oldest make way.
std::shared_ptr<Subscriber> make_recorder(const std::filesystem::path& path,
                                          Interest::Record record = Interest::Record::kAlways,
                                          size_t ring_bytes = 0);

// An output that a state tensor fed to an input of the next run.
struct TracedState {
  std::string input;
  std::string output;
  size_t output_index = 0;  // Into TracedRun::output_hashes, unless the run failed.
};

struct TracedModel {
  std::string name;  // Of the file that it was loaded from, without its extension.
  std::string device;
  std::string instruction_set;
  std::string version;
  int cores = 0;
  std::vector<TracedState> states;
  uint64_t plan_hash = 0;  // The same for a model that was appended twice.
};

struct TracedMessage {
  std::string actor;
  std::string kind;  // "launch"
  std::string text;  // All its fields.
};

struct TracedRun {
  size_t model = 0;  // Into Trace::models().
  uint64_t run = 0;
  double seconds = 0;
  Status outcome;
  std::vector<NamedTensor> inputs;
  std::vector<bool> known_inputs;  // As in RunReport; empty if none was known.
  std::vector<uint64_t> output_hashes;
  std::vector<uint32_t> launch_order;
  uint64_t program_digest = 0;  // Of its schedule, among the plan's; 0 if it had none.
  std::vector<TracedMessage> messages;
  std::optional<double> start_seconds;  // Since its recorder was attached. Version 0.1 did not record it.
  std::vector<uint64_t> input_hashes;   // Beside `inputs`.
};

// An open trace file, whose runs and plans are read when they are asked for. Copies share it.
class Trace {
 public:
  // A trace that is cut off opens, with what is whole. Errors name the file.
  static Result<Trace> open(const std::filesystem::path& path);

  const std::vector<TracedModel>& models() const;
  size_t run_count() const;
  // How much of a run to read. With kSummary, its inputs have only their names.
  enum class Detail : uint8_t { kSummary, kInputs, kMessages };
  // Fails for a run whose bytes have changed, and says which part: an input, by name, or the rest.
  Result<TracedRun> run(size_t index, Detail detail = Detail::kMessages) const;
  // Where and how the file ends early, or its framing is damaged; empty if it is whole.
  const std::string& early_end() const;
  // Whether that is damage, and not a cut.
  bool is_damaged() const;

  // Internal. With the schedules of all its runs.
  Result<std::shared_ptr<const Plan>> plan(size_t model) const;

  struct State;

 private:
  explicit Trace(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace cuelight
