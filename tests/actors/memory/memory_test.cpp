#include <gmock/gmock.h>
#include <malloc.h>

#include <thread>

#include "actors/support/small_cluster.h"
#include "cuelight/actors/memory/block_allocator.h"

#ifdef __SANITIZE_ADDRESS__
extern "C" size_t __sanitizer_get_current_allocated_bytes();  // NOLINT
#endif

namespace cuelight::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr size_t kTableBytes = size_t{1000} * 64 * sizeof(float);

// A table that is read in place, and two products. The last has one column, which packing pads.
Plan table_and_products() {
  GraphBuilder builder;
  const ValueId ids = builder.input("ids", {-1}, DType::kInt64);
  ValueId x = builder.node("Gather", {builder.constant(random_floats({1000, 64}, 1)), ids});
  x = builder.node("MatMul", {x, builder.constant(random_floats({64, 64}, 2))});
  return builder.plan({builder.node("MatMul", {x, builder.constant(random_floats({64, 1}, 3))})});
}

Tensor some_ids(int64_t count) {
  std::vector<int64_t> ids(count);
  for (int64_t at = 0; at < count; ++at) ids[at] = at * 7 % 1000;
  return int64s({count}, ids);
}

std::string bytes_of(size_t bytes) { return fmt::format(" {} bytes (", bytes); }

// It hands out dirty memory.
struct CountingAllocator final : Allocator {
  void* allocate(size_t bytes) override {
    if (allocated + bytes > limit) return nullptr;
    allocated += bytes;
    ++calls;
    return std::memset(::operator new (bytes, std::align_val_t{kTensorAlignment}), 0xFF, bytes);
  }
  void free(void* memory, size_t bytes) override {
    allocated -= bytes;
    ::operator delete (memory, std::align_val_t{kTensorAlignment});
  }

  std::atomic<size_t> allocated = 0;
  std::atomic<size_t> calls = 0;
  size_t limit = SIZE_MAX;
};

class ModelsMemory : public testing::Test {
 protected:
  ModelsMemory() { must(write_plan(path_, table_and_products())); }

  void expect_right(const Model& model, int64_t rows) const {
    EXPECT_TRUE(same_bits(must(run(model, some_ids(rows))).at(0), must(run(plain_, some_ids(rows))).at(0)));
  }
  Runtime runtime_with_allocator() const {
    return must(Runtime::create({.threads = 2, .log_level = LogLevel::kOff, .allocator = allocator_}));
  }

  ScratchFolder folder_;
  std::filesystem::path path_ = folder_ / "model.plan";
  Model plain_ = load(runtime_with(1), table_and_products());
  std::shared_ptr<CountingAllocator> allocator_ = std::make_shared<CountingAllocator>();
};

TEST_F(ModelsMemory, AnAllocatorGivesAllOfItAndGetsAllBack) {
  {
    const Runtime runtime = runtime_with_allocator();
    const ModelSizes sizes = must(runtime.measure(path_, {.input_shape = "ids:100"}));
    EXPECT_EQ(allocator_->calls, 0);
    const Model model = must(runtime.load(path_, {.input_shape = "ids:100"}));
    EXPECT_EQ(BlockAllocator::block_for(allocator_->allocated), sizes.weight_bytes);
    const size_t weights = allocator_->allocated;
    expect_right(model, 100);
    const size_t all = allocator_->allocated;
    EXPECT_EQ(BlockAllocator::block_for(all - weights), sizes.work_bytes);
    EXPECT_EQ(runtime.memory_use().bytes, all);
    EXPECT_EQ(model.memory_use().bytes, weights);
    EXPECT_EQ(model.memory_use().peak_bytes, all);
    runtime.trim();
    EXPECT_EQ(runtime.memory_use().bytes, weights);
    EXPECT_EQ(runtime.memory_use().peak_bytes, all);
    expect_right(model, 100);
  }
  EXPECT_EQ(allocator_->allocated, 0);

  allocator_->limit = 10000;
  const Model model = must(runtime_with_allocator().load(path_));
  EXPECT_THAT(error_of(run(model, some_ids(1))), AllOf(HasSubstr("the allocator has no"), HasSubstr("need")));
}

TEST_F(ModelsMemory, BlocksOfTheMeasuredSizesDoAtAnyAlignmentAndNoSmallerOnes) {
  const Runtime runtime = runtime_with_allocator();
  for (ModelOptions options :
       {ModelOptions{.input_shape = "ids:300"}, ModelOptions{.dynamic_batch_size = "1,300,20"}}) {
    const ModelSizes sizes = must(runtime.measure(path_, options));
    EXPECT_TRUE(sizes.is_exact);
    for (const size_t offset : {0, 1, 17, 63}) {
      const size_t total = offset + sizes.weight_bytes + sizes.work_bytes;
      std::vector<std::byte> memory(total + kTensorAlignment, std::byte{0xFF});
      const auto weights = std::span(memory).subspan(offset, sizes.weight_bytes);
      const auto work = std::span(memory).subspan(offset + weights.size(), sizes.work_bytes);
      const auto load_into = [&](std::span<std::byte> weight_block, std::span<std::byte> work_block) {
        options.weight_memory = weight_block;
        options.work_memory = work_block;
        return runtime.load(path_, options);
      };
      EXPECT_THAT(error_of(load_into(weights.subspan(1), work)),
                  HasSubstr("need" + bytes_of(weights.size())));
      EXPECT_THAT(error_of(load_into(weights, work.subspan(1))), HasSubstr("needs" + bytes_of(work.size())));
      EXPECT_THAT(error_of(load_into(weights, memory)), HasSubstr("overlap"));

      const Model model = must(load_into(weights, work));
      for (int round = 0; round < 3; ++round) {
        std::vector<std::jthread> callers(3);
        for (std::jthread& caller : callers) caller = std::jthread([&] { expect_right(model, 300); });
        callers.clear();
        round == 0 ? runtime.trim() : must(runtime.recover());
      }
      EXPECT_LE(model.memory_use().peak_bytes, 2 * weights.size() + work.size());
      model.unload();
      EXPECT_EQ(std::count(memory.begin(), memory.begin() + offset, std::byte{0xFF}), offset);
      EXPECT_EQ(std::count(memory.begin() + total, memory.end(), std::byte{0xFF}), kTensorAlignment);
    }
  }
  EXPECT_EQ(allocator_->calls, 0);
  EXPECT_EQ(runtime.memory_use().peak_bytes, 0);
}

TEST_F(ModelsMemory, WithOpenShapesTheRunSaysWhatTheBlocksLack) {
  const Runtime runtime = runtime_with(2);
  const ModelSizes bounded = must(runtime.measure(path_, {.input_shape = "ids:1~200"}));
  const ModelSizes larger = must(runtime.measure(path_, {.input_shape = "ids:900"}));
  EXPECT_FALSE(bounded.is_exact);
  std::vector<std::byte> weights(bounded.weight_bytes);
  std::vector<std::byte> work(bounded.work_bytes);
  const Model model = must(runtime.load(path_, {.weight_memory = weights, .work_memory = work}));
  for (int64_t rows = 200; rows > 0; rows -= 2)
    expect_right(model, rows);  // More than it keeps schedules for.
  EXPECT_THAT(error_of(run(model, some_ids(900))), HasSubstr("needs" + bytes_of(larger.work_bytes)));
  model.unload();

  const Model undersized = must(runtime.load(path_, {.weight_memory = std::span(weights).first(100)}));
  EXPECT_THAT(error_of(run(undersized, some_ids(1))), HasSubstr("need" + bytes_of(weights.size())));
  const SmallCluster cluster(1);
  EXPECT_THAT(error_of(Runtime(cluster.state).load(path_, {.work_memory = work})), HasSubstr("on workers"));
}

TEST_F(ModelsMemory, TheCapCountsWhatIsPackedAndATableOnce) {
  const ModelOptions fixed{.input_shape = "ids:10"};
  expect_right(must(runtime_with_allocator().load(path_, fixed)), 10);
  const Model free = must(runtime_with_allocator().load(path_, fixed));
  const size_t packed = allocator_->allocated;
  expect_right(free, 10);
  const size_t need = kTableBytes + allocator_->allocated;
  ASSERT_GT(kTableBytes + packed, free.info().weight_bytes);

  const auto under = [&](size_t cap) {
    return must(Runtime::create({.threads = 2, .memory_cap = cap})).load(path_, fixed);
  };
  expect_right(must(under(need)), 10);
  EXPECT_THAT(error_of(under(need - 1)), HasSubstr("would have to be" + bytes_of(need)));
  EXPECT_THAT(
      error_of(under(kTableBytes + packed - 1)),
      AllOf(HasSubstr("memory cap"), HasSubstr("need" + bytes_of(packed)), HasSubstr(bytes_of(kTableBytes))));
}

TEST(BlockAllocator, PiecesNeverOverlapAndFreedOnesJoin) {
  std::vector<std::byte> block(BlockAllocator::block_for(64 << 10));
  const std::shared_ptr<BlockAllocator> allocator = BlockAllocator::in_block(block);
  std::vector<std::pair<std::shared_ptr<std::byte>, size_t>> pieces(40);
  std::mt19937 random(1);
  int given = 0;
  for (int step = 0; step < 5000; ++step) {
    const size_t slot = random() % pieces.size();
    auto& [piece, bytes] = pieces[slot];
    if (piece) {
      ASSERT_EQ(std::count(piece.get(), piece.get() + bytes, static_cast<std::byte>(slot)), bytes);
    }
    piece = allocator->take(bytes = 1 + random() % 4000);
    given += piece != nullptr;
    if (piece) std::fill_n(piece.get(), bytes, static_cast<std::byte>(slot));
  }
  EXPECT_GT(given, 2500);
  pieces.clear();
  EXPECT_EQ(allocator->take((64 << 10) + 1), nullptr);
  EXPECT_NE(allocator->take(64 << 10), nullptr);
}

size_t heap_in_use() {
#ifdef __SANITIZE_ADDRESS__
  return __sanitizer_get_current_allocated_bytes();
#else
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
#endif
}

TEST(MemoryUse, IsFlatOverTenThousandRunsOfMoreShapesThanAreCached) {
  // The second product is by a constant that each shape computes, and so packs, for itself.
  GraphBuilder builder;
  const ValueId x =
      builder.node("MatMul", {builder.input("x", {-1, 16}), builder.constant(random_floats({16, 16}, 1))});
  const ValueId ones =
      builder.node("ConstantOfShape", {builder.node("Shape", {x})}, {{"value", floats({1}, {1})}});
  const Runtime runtime = runtime_with(2);
  const Model model =
      load(runtime, builder.plan({builder.node("MatMul", {builder.node("Transpose", {x}), ones})}));
  const Tensor rows = random_floats({100, 16}, 2);

  std::vector<size_t> counted;
  std::vector<size_t> heap;
  for (int round = 0; round < 10; ++round) {
    std::mt19937 random(1);  // So that each round ends with the same schedules.
    for (int step = 0; step < 1000; ++step)
      must(
          run(model, Tensor({DType::kFloat32, {static_cast<int64_t>(1 + random() % 100), 16}}, rows.data())));
    counted.push_back(runtime.memory_use().bytes);
    heap.push_back(heap_in_use());
  }
  EXPECT_GT(counted[1], size_t{64} * 16 * 16);
  EXPECT_THAT(std::span(counted).subspan(1), testing::Each(counted[1]));
  EXPECT_LT(heap.back(), heap[1] + 64000);  // 8 bytes for each run in between.
  model.unload();
  EXPECT_TRUE(comes_true([&] { return runtime.memory_use().bytes == 0; }));
}

}  // namespace
}  // namespace cuelight::test
