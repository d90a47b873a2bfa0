#include "cuelight/dump/trace.h"

#include <capnp/dynamic.h>

#include <unordered_map>

#include "cuelight/dump/tracing/trace_index.h"
#include "cuelight/messages/protocol.h"
#include "cuelight/messages/trace.capnp.h"
#include "cuelight/runtime/plan/header.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "cuelight/runtime/plan/schedule_wire.h"
#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/support/wire_lists.h"
#include "cuelight/runtime/tensor/input_file.h"

namespace cuelight {

// A model's records, other than its runs.
struct TraceSection {
  struct ScheduleFacts {
    uint64_t program_digest = 0;
    size_t launches = 0;
  };

  TraceIndex::Record model;
  Tensor plan_header;             // Its checksum tells this plan from one that is written in its place later.
  std::vector<Tensor> schedules;  // Their messages, each once.
  std::unordered_map<uint64_t, ScheduleFacts> by_checksum;
};

namespace {

// Gives a flat message's root to `read`, and turns what Cap'n Proto throws into an error.
template <class Root, class Read>
auto read_flat(std::span<const std::byte> bytes, Read read) -> decltype(read(typename Root::Reader())) {
  constexpr uint64_t kMostReadings = 4;  // A message that takes more is pointing into itself.
  const size_t words = bytes.size() / sizeof(capnp::word);
  try {
    capnp::FlatArrayMessageReader message({reinterpret_cast<const capnp::word*>(bytes.data()), words},
                                          {.traversalLimitInWords = kMostReadings * words});
    return read(message.getRoot<Root>());
  } catch (const kj::Exception& exception) {
    return invalid("a message is malformed: {}", exception.getDescription().cStr());
  }
}

Result<TracedModel> read_traced_model(traced::Model::Reader in) {
  if (in.getCores() < 1) return invalid("a model is said to have had {} cores", in.getCores());
  TracedModel model{from_wire(in.getName()), from_wire(in.getDevice()), from_wire(in.getInstructionSet()),
                    from_wire(in.getVersion()), in.getCores()};
  for (const auto state : in.getStates())
    model.states.push_back(
        {from_wire(state.getInput()), from_wire(state.getOutput()), state.getOutputIndex()});
  return model;
}

Result<TracedMessage> read_delivery(traced::Run::Delivery::Reader in) {
  const capnp::Data::Reader frame = in.getFrame();
  return read_flat<wire::Message>(
      std::as_bytes(std::span(frame.begin(), frame.size())), [&](auto message) -> Result<TracedMessage> {
        return TracedMessage{from_wire(in.getActor()), variant_name(message), kj::str(message).cStr()};
      });
}

// Takes it off the front of `blobs`.
Result<NamedTensor> read_traced_input(traced::Run::Input::Reader in, std::span<const std::byte>& blobs,
                                      const std::shared_ptr<const Tensor>& owner) {
  std::string name = from_wire(in.getName());
  const auto refuse = [&](std::string_view why) { return invalid("input '{}' {}", printable(name), why); };
  const std::optional<DType> dtype = dtype_from_stored(in.getDtype());
  if (!dtype) return refuse("has an unknown element type");
  TensorType type{*dtype, read_numbers<int64_t>(in.getShape())};
  Result<Tensor> found = Tensor::at_start_of(std::move(type), blobs, owner);
  if (!found) return refuse("has a shape that does not fit");

  Tensor tensor = std::move(*found);
  const size_t size = tensor.bytes().size();
  const auto zeros = blobs.subspan(size, -size % kTensorAlignment);
  if (hash_of(tensor) != in.getHash() || as_text(zeros).find_first_not_of('\0') != std::string_view::npos)
    return refuse("has changed since it was recorded");
  blobs = blobs.subspan(size + zeros.size());
  if (*dtype == DType::kBool) {
    CUELIGHT_ASSIGN(tensor, tensor_from_bytes(tensor.type(), tensor.bytes()));
  }
  return NamedTensor{std::move(name), std::move(tensor)};
}

}  // namespace

struct Trace::State {
  struct RunRecord {
    size_t model = 0;
    TraceIndex::Record record;
  };

  Status add(const TraceIndex::Record& record) {
    if (record.type == RecordHead::Type::kRun) {
      runs.push_back({models.size() - 1, record});
      return {};
    }
    CUELIGHT_ASSIGN(const std::optional<Tensor> message, record.read_message(*file));
    if (!message) return unavailable("it was written to while it was being opened");
    if (record.type == RecordHead::Type::kModel) {
      CUELIGHT_ASSIGN(models.emplace_back(), read_flat<traced::Model>(message->bytes(), read_traced_model));
      CUELIGHT_ASSIGN(Tensor header, file->read(record.blob_offset(),
                                                std::min<uint64_t>(record.blob_bytes, sizeof(PlanHeader))));
      models.back().plan_hash = trace_checksum(header.bytes());
      sections.push_back({record, std::move(header)});
      return {};
    }
    return read_flat<stored::Schedule>(message->bytes(), [&](auto in) -> Status {
      TraceSection& section = sections.back();
      const TraceSection::ScheduleFacts facts{in.getProgramDigest(), in.getLaunches().size()};
      if (section.by_checksum.emplace(record.message_checksum, facts).second)
        section.schedules.push_back(*message);
      return {};
    });
  }

  Status read_inputs(traced::Run::Reader in, const RunRecord& place, TracedRun& run) const {
    CUELIGHT_ASSIGN(Tensor all_blobs, file->read(place.record.blob_offset(), place.record.blob_bytes));
    const auto owner = std::make_shared<const Tensor>(std::move(all_blobs));
    std::span<const std::byte> blobs = owner->bytes();
    for (const auto input : in.getInputs()) {
      CUELIGHT_ASSIGN(run.inputs.emplace_back(), read_traced_input(input, blobs, owner));
      run.known_inputs.push_back(input.getIsKnown());
    }
    if (std::ranges::count(run.known_inputs, true) == 0) run.known_inputs.clear();
    if (!blobs.empty()) return invalid("it has {} bytes that belong to no input", blobs.size());
    return {};
  }

  Result<TracedRun> read_run(traced::Run::Reader in, const RunRecord& place, Detail detail) const {
    TracedRun run{.model = place.model,
                  .run = in.getNumber(),
                  .seconds = static_cast<double>(in.getNanoseconds()) / 1e9,
                  .outcome = read_status(in),
                  .output_hashes = read_numbers<uint64_t>(in.getOutputHashes())};
    if (in.getStartNanoseconds() != 0)
      run.start_seconds = static_cast<double>(in.getStartNanoseconds()) / 1e9;
    for (const auto input : in.getInputs()) {
      run.input_hashes.push_back(input.getHash());
      if (detail == Detail::kSummary) run.inputs.push_back({from_wire(input.getName())});
    }
    if (detail == Detail::kSummary) return run;
    CUELIGHT_TRY(read_inputs(in, place, run));

    TraceSection::ScheduleFacts schedule;
    if (in.getSchedule() != 0) {
      const auto& known = sections[place.model].by_checksum;
      const auto found = known.find(in.getSchedule());
      if (found == known.end()) return invalid("its schedule is not in the trace");
      schedule = found->second;
    }
    run.program_digest = schedule.program_digest;
    for (const uint32_t launch : in.getLaunchOrder()) {
      if (launch >= schedule.launches) return invalid("its schedule has no launch {}", launch);
      run.launch_order.push_back(launch);
    }
    if (detail == Detail::kInputs) return run;
    for (const auto delivery : in.getMessages()) {
      CUELIGHT_ASSIGN(run.messages.emplace_back(), read_delivery(delivery));
    }
    return run;
  }

  Result<TracedRun> read_run(size_t index, Detail detail) const {
    if (index >= runs.size()) return invalid("the trace has only {}", runs.size());
    const RunRecord& place = runs[index];
    CUELIGHT_ASSIGN(const std::optional<Tensor> message, place.record.read_message(*file));
    if (!message)
      return invalid("its output hashes, outcome or messages have changed since they were recorded");
    return read_flat<traced::Run>(message->bytes(), [&](auto in) { return read_run(in, place, detail); });
  }

  Result<std::shared_ptr<const Plan>> read_model(size_t index) const {
    if (index >= models.size()) return invalid("the trace has only {}", models.size());
    const TraceSection& section = sections[index];
    CUELIGHT_ASSIGN(const Snapshot copy,
                    file->snapshot(section.model.blob_offset(), section.model.blob_bytes));
    if (!as_text(copy.bytes.bytes()).starts_with(as_text(section.plan_header.bytes())))
      return invalid("its plan has changed since the trace was opened");
    CUELIGHT_ASSIGN(Plan plan, read_traced_plan(copy));
    for (const Tensor& message : section.schedules) {
      CUELIGHT_TRY(read_flat<stored::Schedule>(message.bytes(), [&](auto in) -> Status {
        plan.schedules.push_back(read_schedule(in));
        return {};
      }));
    }
    return std::make_shared<const Plan>(std::move(plan));
  }

  std::filesystem::path path;
  std::shared_ptr<const InputFile> file;
  std::string early_end;
  bool is_damaged = false;
  std::vector<TracedModel> models;
  std::vector<TraceSection> sections;  // One for each model.
  std::vector<RunRecord> runs;
};

Result<Trace> Trace::open(const std::filesystem::path& path) {
  CUELIGHT_ASSIGN(std::shared_ptr<const InputFile> file, InputFile::open(path));
  CUELIGHT_ASSIGN(const TraceIndex index, naming_file("read", path, index_trace(*file)));
  auto state = std::make_shared<State>(State{path, std::move(file), index.early_end, index.is_damaged});
  for (const TraceIndex::Record& record : index.records)
    CUELIGHT_TRY(naming_file("read", path, state->add(record)));
  return Trace(std::move(state));
}

const std::vector<TracedModel>& Trace::models() const { return state_->models; }
size_t Trace::run_count() const { return state_->runs.size(); }
const std::string& Trace::early_end() const { return state_->early_end; }
bool Trace::is_damaged() const { return state_->is_damaged; }

Result<TracedRun> Trace::run(size_t index, Detail detail) const {
  return naming_file(fmt::format("read run {} of", index), state_->path, state_->read_run(index, detail));
}

Result<std::shared_ptr<const Plan>> Trace::plan(size_t model) const {
  return naming_file(fmt::format("read model {} of", model), state_->path, state_->read_model(model));
}

}  // namespace cuelight
