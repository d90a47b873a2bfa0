#include "cuelight/actors/memory/model_memory.h"

#include "cuelight/runtime/compiler/parts/partition.h"
#include "cuelight/runtime/support/size_text.h"

namespace cuelight {
namespace {

// Packing stops at the first weight that does not fit. This goes on to say how much all of them need.
class ExplainingBinder final : public Binder {
 public:
  ExplainingBinder(Device& device, std::shared_ptr<PackedWeightSpace> space, std::shared_ptr<Binder> binder,
                   bool is_in_block)
      : device_(device), space_(std::move(space)), binder_(std::move(binder)), is_in_block_(is_in_block) {}

  Result<std::unique_ptr<BoundProgram>> bind(const Program& program) override {
    Result<std::unique_ptr<BoundProgram>> bound = binder_->bind(program);
    if (bound || bound.error().kind != ErrorKind::kUnavailable || device_.has_failed()) return bound;
    const auto dry = std::make_shared<PackedWeightSpace>();
    const auto measured = device_.make_binder(dry)->bind(program);
    if (!measured) return bound;
    const size_t packed = dry->packed_bytes();
    std::string text = fmt::format("{}; these shapes need {} for packed weights", bound.error().message,
                                   size_text(is_in_block_ ? BlockAllocator::block_for(packed) : packed));
    if (!is_in_block_ && dry->plain_bytes() > 0)
      text += fmt::format(" and {} for plain ones", size_text(dry->plain_bytes()));
    if (const size_t others = space_->packed_bytes(); others > 0)
      text += fmt::format(", and other shapes hold {}", size_text(others));
    return unavailable("{}", text);
  }

 private:
  Device& device_;
  std::shared_ptr<PackedWeightSpace> space_;
  std::shared_ptr<Binder> binder_;
  bool is_in_block_;
};

// Only the model's load draws on it, and never waits.
class TableBudget final : public MemoryBudget {
 public:
  TableBudget(DeviceMemory& shared, DeviceMemory::Share& share) : shared_(shared), share_(share) {}

  Status take(size_t bytes) override {
    taken_ += bytes;
    return shared_.resize_claim(share_, counted_part(taken_));
  }
  // It may outlive the claim, which ends as a whole.
  void give_back(size_t /*bytes*/) override {}

 private:
  DeviceMemory& shared_;
  DeviceMemory::Share& share_;
  size_t taken_ = 0;
};

}  // namespace

Result<std::shared_ptr<ModelMemory>> ModelMemory::create(DeviceMemory& shared, Device& device,
                                                         const Plan& plan, const ModelOptions& options,
                                                         bool packs) {
  const size_t estimate = packs && options.weight_memory.empty() ? resident_weight_bytes(*plan.graph) : 0;
  CUELIGHT_ASSIGN(DeviceMemory::Claim weights, shared.claim_weights(estimate));
  return std::make_shared<ModelMemory>(shared, device, std::move(weights), plan, options, packs);
}

ModelMemory::ModelMemory(DeviceMemory& shared, Device& device, DeviceMemory::Claim weights, const Plan& plan,
                         const ModelOptions& options, bool packs)
    : shared_(shared),
      device_(device),
      weights_(std::move(weights)),
      weight_files_(plan.weight_files),
      estimate_(weights_->weight_bytes),
      packs_(packs),
      weight_block_(options.weight_memory),
      work_block_bytes_(options.work_memory.size()),
      work_block_(options.work_memory.empty() ? nullptr : BlockAllocator::in_block(options.work_memory)) {}

Status ModelMemory::count_tables(const std::function<Status()>& prepare) {
  if (!packs_ || device_.has_own_memory()) return prepare();
  CUELIGHT_ASSIGN(tables_, shared_.claim_weights(0));
  const LimitScope limits({work_limits().stop_check, std::make_shared<TableBudget>(shared_, *tables_)});
  return prepare();
}

std::unique_ptr<Binder> ModelMemory::make_binder() {
  const std::lock_guard lock(space_mutex_);
  if (space_) space_->close();  // Its binder may still be at work, on a schedule that will not run.
  if (!packs_) return device_.make_binder(space_ = std::make_shared<PackedWeightSpace>());
  space_ = std::make_shared<PackedWeightSpace>(
      PackedWeightSpace::Backing{shared_, weights_, estimate_, weight_block_, usage_, weight_files_});
  const std::shared_ptr<Binder> binder = device_.make_binder(space_);
  if (const auto parents = parents_binder_.lock()) binder->inherit(*parents);
  binder_ = binder;
  return std::make_unique<ExplainingBinder>(device_, space_, binder, !weight_block_.empty());
}

void ModelMemory::inherit(const ModelMemory& parents) {
  // It is locked for ever if the fork came while a binder was being made.
  if (const std::unique_lock lock(parents.space_mutex_, std::try_to_lock); lock)
    binder_ = parents_binder_ = parents.binder_;
}

size_t ModelMemory::packed_bytes() const {
  const std::lock_guard lock(space_mutex_);
  return space_ ? space_->packed_bytes() : 0;
}

void ModelMemory::release() {
  const std::lock_guard lock(space_mutex_);
  if (space_) space_->close();
  weights_.reset();
  tables_.reset();
}

Status ModelMemory::reserve_arena(size_t bytes) const {
  if (!packs_) return {};
  if (!work_block_) return shared_.reserve(*weights_, {bytes});
  if (bytes <= work_block_->size()) return {};
  return unavailable("the work memory of {} is too small; a run needs {}", size_text(work_block_bytes_),
                     size_text(BlockAllocator::block_for(bytes)));
}

void ModelMemory::reserve_if_it_fits(RunNeed need) const {
  if (work_block_) need.arena_bytes = 0;
  // With its outputs in the caller's buffers, it may fit all the same.
  if (packs_ && !shared_.reserve(*weights_, need))
    std::ignore = shared_.reserve(*weights_, {need.arena_bytes});
}

Result<std::optional<Arena>> ModelMemory::take(const RunNeed& need, const ActorRef& model, RunId run) {
  auto arena = work_block_ ? take_from_block(need, model, run) : shared_.take(*weights_, need, model, run);
  if (arena && *arena && (*arena)->memory) usage_->add((*arena)->bytes);
  return arena;
}

Result<std::optional<Arena>> ModelMemory::take_from_block(RunNeed need, const ActorRef& model, RunId run) {
  const size_t bytes = std::exchange(need.arena_bytes, 0);
  CUELIGHT_TRY(reserve_arena(bytes));
  CUELIGHT_ASSIGN(std::optional<Arena> granted, shared_.take(*weights_, need, model, run));
  if (!granted || bytes == 0) return granted;
  const std::lock_guard lock(waiting_mutex_);
  if (auto piece = waiting_.is_empty() ? work_block_->take(bytes) : nullptr)
    return Arena{std::move(piece), bytes, device_.generation()};
  shared_.give_back({}, need.other_bytes);
  waiting_.add(model, run);
  return std::nullopt;
}

void ModelMemory::give_back(Arena arena, size_t other_bytes) {
  if (arena.memory) usage_->subtract(arena.bytes);
  if (!work_block_) return shared_.give_back(std::move(arena), other_bytes);
  shared_.give_back({}, other_bytes);
  if (!arena.memory) return;
  arena.memory.reset();
  const std::lock_guard lock(waiting_mutex_);
  waiting_.wake_all();
}

}  // namespace cuelight
