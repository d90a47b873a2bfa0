#include "server/models/trace_keeper.h"

#include <cmath>

#include "cuelight/runtime/tensor/scan.h"

namespace cuelight::server {
namespace {

constexpr std::string_view kTraceSuffix = ".served.trace";  // No other file is ever deleted.
constexpr size_t kMostWaitingTraceBytes = size_t{64} << 20;
// Above what a record has beside its tensors, and what a plan has for each node.
constexpr size_t kRecordOverheadBytes = 1024;
// So that one deletion loses only a part of the runs.
constexpr size_t kTracesInTheBudget = 4;

// An infinity may be meant, as in a mask or a log-probability.
bool has_nan(const Tensor& tensor) {
  if (!is_floating(tensor.dtype()) || !has_non_finite(tensor, tensor.dtype())) return false;
  for (int64_t index = 0; index < tensor.size(); ++index) {
    if (std::isnan(tensor.as_double(index))) return true;
  }
  return false;
}

struct ModelNoter final : Subscriber {
  Result<Interest> attach(const ObservedModel& observed) override {
    model = observed;
    return Interest();
  }

  ObservedModel model;
};

size_t size_or_zero(const std::filesystem::path& path) {
  std::error_code absent;
  const uintmax_t size = std::filesystem::file_size(path, absent);
  return absent ? 0 : size;
}

}  // namespace

Result<std::unique_ptr<TraceKeeper>> TraceKeeper::create(const TraceOptions& options,
                                                         std::function<void(std::string_view)> note) {
  std::error_code error;
  std::filesystem::create_directories(options.folder, error);
  if (error) return invalid("{}: {}", options.folder.string(), error.message());
  return std::make_unique<TraceKeeper>(options, std::move(note));
}

TraceKeeper::TraceKeeper(TraceOptions options, std::function<void(std::string_view)> note)
    : options_(std::move(options)),
      note_(std::move(note)),
      thread_([this](const std::stop_token& stop) { write_all(stop); }) {}

Result<std::shared_ptr<TraceKeeper::Subject>> TraceKeeper::subject_for(
    const Model& model, std::string label, std::shared_ptr<Statistics> statistics) {
  const auto noter = std::make_shared<ModelNoter>();
  CUELIGHT_ASSIGN(const Subscription subscription, model.attach(noter));
  CUELIGHT_TRY(subscription.detach());
  const size_t bytes = model.info().weight_bytes + (model.info().nodes + 4) * kRecordOverheadBytes;
  return std::make_shared<Subject>(Subject{noter->model, std::move(label), std::move(statistics), bytes});
}

void TraceKeeper::consider(const std::shared_ptr<Subject>& subject, const std::vector<NamedTensor>& inputs,
                           const Result<std::vector<Tensor>>& outputs, Clock::duration latency,
                           Clock::duration computing) {
  const bool is_slow =
      options_.slow_seconds > 0 && std::chrono::duration<double>(latency).count() > options_.slow_seconds;
  // The model took no inputs that do not fit it, so there is nothing to replay.
  if (outputs ? !is_slow && std::ranges::none_of(*outputs, has_nan)
              : outputs.error().cause == ErrorCause::kArgument)
    return;
  Entry entry{subject,
              {.end = Instant(computing), .is_recorded = true, .inputs = inputs},
              outputs.value_or(std::vector<Tensor>())};
  if (!outputs) entry.report.outcome = Failure(outputs.error());
  for (const NamedTensor& input : inputs) entry.bytes += input.tensor.bytes().size() + kRecordOverheadBytes;
  for (const Tensor& output : entry.outputs) entry.bytes += output.bytes().size();
  const std::lock_guard lock(mutex_);
  if (waiting_bytes_ > kMostWaitingTraceBytes)
    return subject->statistics->update([](auto& figures) { ++figures.lost_traces; });
  waiting_bytes_ += entry.bytes += kRecordOverheadBytes;
  entries_.push_back(std::move(entry));
  posted_.notify_one();
}

void TraceKeeper::write_all(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  for (bool was_written = true; posted_.wait(lock, stop, [this] { return !entries_.empty(); });) {
    Entry entry = std::move(entries_.front());
    entries_.pop_front();
    lock.unlock();
    const Status written = write(entry);
    if (std::exchange(was_written, written.has_value()) && !written)
      note_("a trace is not kept: " + written.error().message);
    if (!written) entry.subject->recorder.reset();
    entry.subject->statistics->update(
        [&](auto& figures) { ++(written ? figures.traces : figures.lost_traces); });
    lock.lock();
    waiting_bytes_ -= entry.bytes;
  }
}

Status TraceKeeper::write(Entry& entry) {
  Subject& subject = *entry.subject;
  if (subject.weight_bytes + entry.bytes > options_.most_bytes)
    return invalid("'{}' and one request take more than the budget of {} bytes", subject.label,
                   options_.most_bytes);
  const size_t size = subject.recorder ? size_or_zero(subject.path) : 0;
  const size_t longest =
      std::min(subject.weight_bytes + options_.most_bytes / kTracesInTheBudget, options_.most_bytes);
  if (size == 0 || size + entry.bytes > longest) {
    const auto now = std::chrono::duration_cast<std::chrono::microseconds>(
        std::chrono::system_clock::now().time_since_epoch());
    subject.path = options_.folder / fmt::format("{}.{}{}", subject.label, now.count(), kTraceSuffix);
    CUELIGHT_TRY(make_room(subject, subject.weight_bytes + entry.bytes));
    subject.recorder = make_recorder(subject.path);
    CUELIGHT_TRY(subject.recorder->attach(subject.model));
  }
  CUELIGHT_TRY(make_room(subject, entry.bytes));
  entry.report.run = subject.runs++;
  std::ranges::transform(entry.outputs, std::back_inserter(entry.report.output_hashes), hash_of);
  return subject.recorder->run_ended(entry.report);
}

Status TraceKeeper::make_room(const Subject& subject, size_t bytes) const {
  std::multimap<std::filesystem::file_time_type, std::filesystem::path> others;
  std::error_code error, absent;
  for (std::filesystem::directory_iterator file(options_.folder, error); file != decltype(file)();
       file.increment(error)) {
    if (!file->path().string().ends_with(kTraceSuffix)) continue;
    bytes += size_or_zero(file->path());
    if (file->path() != subject.path) others.emplace(file->last_write_time(absent), file->path());
  }
  for (auto oldest = others.begin(); !error && bytes > options_.most_bytes && oldest != others.end();
       ++oldest) {
    bytes -= size_or_zero(oldest->second);
    // Another model may still have it open, and would keep its blocks.
    std::filesystem::resize_file(oldest->second, 0, absent);
    std::filesystem::remove(oldest->second, error);
  }
  return error ? unavailable("{}: {}", options_.folder.string(), error.message()) : Status();
}

}  // namespace cuelight::server
