#include <unordered_set>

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

class TraceRecorder final : public Subscriber {
 public:
  TraceRecorder(std::filesystem::path path, Interest::Record record)
      : path_(std::move(path)), record_(record) {}

  Result<Interest> attach(const ObservedModel& model) override {
    if (!model.plan) return invalid("one shard's runs cannot be replayed; record the model at its client");
    model_ = model;
    if (record_ == Interest::Record::kAlways) CUELIGHT_TRY(begin_section());
    return Interest{.record = record_};
  }

  Status run_ended(const RunReport& report) override {
    if (!report.is_recorded || record_ == Interest::Record::kNever) return {};
    if (report.outcome && record_ == Interest::Record::kOnFailure) return {};
    if (!writer_) CUELIGHT_TRY(begin_section());

    capnp::MallocMessageBuilder message;
    auto run = message.initRoot<traced::Run>();
    if (report.schedule) {
      CUELIGHT_TRY(record_schedule(report.schedule));
      run.setSchedule(last_checksum_);
    }
    WeightBlock blobs;
    fill_traced_run(run, report, blobs);
    return writer_->append(RecordHead::Type::kRun, flat_and_padded(message), blobs.pieces());
  }

  Status detach() override {
    writer_.reset();
    model_ = {};
    return {};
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
    // Without the plan's own schedules, which a replay might take for those that the runs had.
    const Plan& plan = *model_.plan;
    const EncodedPlan encoded = encode_plan({plan.graph, plan.options});
    CUELIGHT_TRY(writer->append(RecordHead::Type::kModel, flat_and_padded(message), encoded.pieces));
    plan.release_weight_pages();
    writer_ = std::move(writer);
    return {};
  }

  Status record_schedule(const std::shared_ptr<const Schedule>& schedule) {
    if (last_schedule_.lock() == schedule) return {};
    capnp::MallocMessageBuilder message;
    write_schedule(message.initRoot<stored::Schedule>(), store(*schedule));
    const std::vector<std::byte> bytes = flat_and_padded(message);
    last_schedule_ = schedule;
    last_checksum_ = trace_checksum(bytes);
    if (written_.contains(last_checksum_)) return {};
    if (written_.size() == kMostRememberedSchedules) written_.clear();
    written_.insert(last_checksum_);
    return writer_->append(RecordHead::Type::kSchedule, bytes);
  }

  std::filesystem::path path_;
  Interest::Record record_;
  ObservedModel model_;
  std::unique_ptr<TraceWriter> writer_;  // Null until the model is in the file.
  std::weak_ptr<const Schedule> last_schedule_;
  uint64_t last_checksum_ = 0;
  std::unordered_set<uint64_t> written_;  // The checksums of schedules that are in the file.
};

}  // namespace

std::shared_ptr<Subscriber> make_recorder(const std::filesystem::path& path, Interest::Record record) {
  return std::make_shared<TraceRecorder>(path, record);
}

}  // namespace cuelight
