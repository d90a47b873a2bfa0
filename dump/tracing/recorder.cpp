#include <deque>
#include <unordered_set>

#include "cuelight/dump/files/statistics.h"
#include "cuelight/dump/trace.h"
#include "cuelight/dump/tracing/trace_writer.h"
#include "cuelight/dump/wire/fields.h"
#include "cuelight/messages/protocol.h"
#include "cuelight/messages/trace.capnp.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "cuelight/runtime/plan/schedule_wire.h"

namespace cuelight {
namespace {

// Bounds the memory of a model that meets new shapes for ever. A schedule that is forgotten is written again.
constexpr size_t kMostRememberedSchedules = 4096;

std::vector<std::byte> flat_and_padded(capnp::MessageBuilder& message) {
  const size_t size = capnp::computeSerializedSizeInWords(message) * sizeof(capnp::word);
  std::vector<std::byte> bytes(size + -size % kTensorAlignment);
  kj::ArrayOutputStream stream({reinterpret_cast<kj::byte*>(bytes.data()), size});
  capnp::writeMessage(stream, message);
  return bytes;
}

void fill_traced_run(traced::Run::Builder out, const RunReport& report, WeightBlock& blobs) {
  out.setNumber(report.run);
  out.setNanoseconds(std::chrono::nanoseconds(report.end - report.begin).count());
  write_status(out, report.outcome);
  auto inputs = out.initInputs(report.inputs.size());
  for (unsigned index = 0; index < inputs.size(); ++index) {
    const auto& [name, tensor] = report.inputs[index];
    inputs[index].setName(to_wire(name));
    inputs[index].setDtype(static_cast<uint8_t>(tensor.dtype()));
    inputs[index].setShape({tensor.shape().data(), tensor.shape().size()});
    inputs[index].setHash(hash_of(tensor));
    inputs[index].setIsKnown(index < report.known_inputs.size() && report.known_inputs[index]);
    blobs.add(tensor.bytes());
  }
  out.setOutputHashes({report.output_hashes.data(), report.output_hashes.size()});
  // Its indices mean nothing without the schedule.
  if (report.schedule) out.setLaunchOrder({report.launch_order.data(), report.launch_order.size()});
  write_each(out.initMessages(report.messages.size()), report.messages,
             write_delivery<traced::Run::Delivery>);
}

// A run as it goes into the file.
struct EncodedRun {
  size_t bytes() const {
    return 2 * sizeof(RecordHead) + (schedule ? schedule->size() : 0) + message.size() + blobs.size();
  }

  std::shared_ptr<const std::vector<std::byte>> schedule;
  uint64_t schedule_checksum = 0;
  std::vector<std::byte> message;
  WeightBlock blobs;
  std::vector<NamedTensor> inputs;  // They own the blobs.
};

class TraceRecorder final : public Subscriber {
 public:
  TraceRecorder(std::filesystem::path path, Interest::Record record, size_t ring_bytes)
      : path_(std::move(path)), record_(record), ring_bytes_(ring_bytes) {}

  Result<Interest> attach(const ObservedModel& model) override {
    if (!model.plan) return invalid("one shard's runs cannot be replayed; record the model at its client");
    model_ = model;
    attached_ = std::chrono::steady_clock::now();
    if (record_ == Interest::Record::kAlways) CUELIGHT_TRY(begin_section());
    // Only here is it known whether a run made a NaN, so each must come with its inputs.
    if (record_ == Interest::Record::kOnFailure)
      return Interest{.scan = Interest::Scan::kSteps, .record = Interest::Record::kAlways};
    return Interest{.record = record_};
  }

  Status node_ran(const NodeReport& report) override {
    const auto has_nan = [](const Operand& output) { return find_non_finite(output.tensor).nan.has_value(); };
    if (std::ranges::any_of(report.outputs, has_nan)) runs_with_nans_.insert(report.run);
    return {};
  }

  Status run_ended(const RunReport& report) override {
    const bool has_nan = runs_with_nans_.erase(report.run) > 0;
    if (!report.is_recorded || record_ == Interest::Record::kNever) return {};
    if (report.outcome && !has_nan && record_ == Interest::Record::kOnFailure) return {};
    if (!writer_) CUELIGHT_TRY(begin_section());
    return ring_bytes_ == 0 ? write_run(encode(report)) : add_to_ring(encode(report));
  }

  Status detach() override {
    writer_.reset();
    model_ = {};
    newest_.clear();
    if (too_large_ == 0) return {};
    return invalid("'{}' lacks {} of its runs, each of which was larger than its ring of {} bytes",
                   path_.string(), too_large_, ring_bytes_);
  }

 private:
  Status begin_section() {
    CUELIGHT_ASSIGN(std::unique_ptr<TraceWriter> writer, TraceWriter::open(path_));
    capnp::MallocMessageBuilder message;
    auto out = message.initRoot<traced::Model>();
    out.setName(to_wire(model_.file_stem));
    out.setDevice(to_wire(model_.device));
    out.setInstructionSet(to_wire(model_.instruction_set));
    out.setVersion(to_wire(model_.version));
    out.setCores(model_.cores);
    const Plan& plan = *model_.plan;
    write_each(out.initStates(plan.options.states.size()), plan.options.states,
               [&](auto state, const StatePorts& ports) {
                 state.setInput(to_wire(plan.graph->inputs[ports.input].port.name));
                 state.setOutput(to_wire(plan.graph->outputs[ports.output].port.name));
                 state.setOutputIndex(ports.output);
               });
    // Without the plan's own schedules, which a replay might take for those that the runs had.
    const EncodedPlan encoded = encode_plan({plan.graph, plan.options});
    CUELIGHT_TRY(writer->append(RecordHead::Type::kModel, flat_and_padded(message), encoded.pieces));
    plan.release_weight_pages();
    runs_begin_ = writer->size();
    writer_ = std::move(writer);
    return {};
  }

  EncodedRun encode(const RunReport& report) {
    EncodedRun run{.inputs = report.inputs};
    capnp::MallocMessageBuilder message;
    auto out = message.initRoot<traced::Run>();
    if (report.schedule) {
      if (last_schedule_.lock() != report.schedule) encode_schedule(report.schedule);
      run.schedule = last_schedule_bytes_;
      out.setSchedule(run.schedule_checksum = last_checksum_);
    }
    out.setStartNanoseconds(std::max<int64_t>(std::chrono::nanoseconds(report.begin - attached_).count(), 1));
    fill_traced_run(out, report, run.blobs);
    run.message = flat_and_padded(message);
    return run;
  }

  void encode_schedule(const std::shared_ptr<const Schedule>& schedule) {
    capnp::MallocMessageBuilder message;
    write_schedule(message.initRoot<stored::Schedule>(), store(*schedule));
    last_schedule_ = schedule;
    last_schedule_bytes_ = std::make_shared<const std::vector<std::byte>>(flat_and_padded(message));
    last_checksum_ = trace_checksum(*last_schedule_bytes_);
  }

  Status write_run(const EncodedRun& run) {
    if (run.schedule && !written_.contains(run.schedule_checksum)) {
      if (written_.size() == kMostRememberedSchedules) written_.clear();
      written_.insert(run.schedule_checksum);
      CUELIGHT_TRY(writer_->append(RecordHead::Type::kSchedule, *run.schedule));
    }
    return writer_->append(RecordHead::Type::kRun, run.message, run.blobs.pieces());
  }

  // A full ring starts again with its newest half. So each run is on the disk at once, and written twice at
  // most, while the plan is never copied.
  Status add_to_ring(EncodedRun run) {
    const size_t bytes = run.bytes();
    if (bytes > ring_bytes_) {
      ++too_large_;
      return {};
    }
    newest_.push_back(std::move(run));
    for (newest_bytes_ += bytes; newest_.size() > 1 && newest_bytes_ > ring_bytes_ / 2; newest_.pop_front())
      newest_bytes_ -= newest_.front().bytes();
    if (writer_->size() - runs_begin_ + bytes <= ring_bytes_) return write_run(newest_.back());
    CUELIGHT_TRY(writer_->cut_back_to(runs_begin_));
    written_.clear();
    for (const EncodedRun& kept : newest_) CUELIGHT_TRY(write_run(kept));
    return {};
  }

  std::filesystem::path path_;
  Interest::Record record_;
  size_t ring_bytes_;
  ObservedModel model_;
  Instant attached_;
  std::unordered_set<uint64_t> runs_with_nans_;  // That have not ended.
  std::unique_ptr<TraceWriter> writer_;          // Null until the model is in the file.
  std::weak_ptr<const Schedule> last_schedule_;
  std::shared_ptr<const std::vector<std::byte>> last_schedule_bytes_;
  uint64_t last_checksum_ = 0;
  std::unordered_set<uint64_t> written_;  // The checksums of schedules that are in the file.
  uint64_t runs_begin_ = 0;
  std::deque<EncodedRun> newest_;
  size_t newest_bytes_ = 0;
  size_t too_large_ = 0;
};

}  // namespace

std::shared_ptr<Subscriber> make_recorder(const std::filesystem::path& path, Interest::Record record,
                                          size_t ring_bytes) {
  return std::make_shared<TraceRecorder>(path, record, ring_bytes);
}

}  // namespace cuelight
