#include <unordered_map>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/common/work_meter.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/text/text.h"
#include "cuelight/runtime/support/work_limits.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {
namespace {

// The n-grams of a pool, as a trie. A state is a run of tokens that starts some n-gram, and a token is known
// by the state that it makes by itself.
class NgramTrie {
 public:
  using State = uint32_t;
  static constexpr State kNoState = 0;
  static constexpr int64_t kNoNgram = -1;

  State token(std::string_view text) const { return found_in(texts_, text); }
  State token(int64_t number) const { return found_in(numbers_, number); }
  State after(State state, State token) const { return found_in(edges_, edge(state, token)); }
  // Its place among the pool's n-grams.
  int64_t ngram(State state) const { return ngrams_[state]; }

  size_t bytes() const {
    constexpr size_t kBytesPerState = 64;  // With its entry and its bucket.
    return ngrams_.size() * kBytesPerState;
  }

  // It keeps views of strings. False if the n-gram is there already.
  template <class Token>
  bool add(std::span<const Token> tokens, int64_t ngram) {
    State state = add_token(tokens[0]);
    for (const Token& next : tokens.subspan(1)) state = added_to(edges_, edge(state, add_token(next)));
    return std::exchange(ngrams_[state], ngram) == kNoNgram;
  }

 private:
  static uint64_t edge(State state, State token) { return uint64_t{state} << 32U | token; }

  template <class Key>
  static State found_in(const std::unordered_map<Key, State>& states, Key key) {
    const auto found = states.find(key);
    return found == states.end() ? kNoState : found->second;
  }
  template <class Key>
  State added_to(std::unordered_map<Key, State>& states, Key key) {
    const auto [entry, is_new] = states.try_emplace(key, static_cast<State>(ngrams_.size()));
    if (is_new) ngrams_.push_back(kNoNgram);
    return entry->second;
  }
  State add_token(std::string_view text) { return added_to(texts_, text); }
  State add_token(int64_t number) { return added_to(numbers_, number); }

  std::unordered_map<std::string_view, State> texts_;
  std::unordered_map<int64_t, State> numbers_;
  std::unordered_map<uint64_t, State> edges_;
  std::vector<int64_t> ngrams_{kNoNgram};
};

struct NgramPool : Prepared {
  NgramTrie trie;
  MemoryCharge charge;  // For the trie.
  int64_t shortest = 1;
  int64_t longest = 1;
  int64_t most_skipped = 0;
  bool counts_repeats = true;
  // For each n-gram. Without weights, each has the weight 1.
  std::span<const int64_t> columns;
  std::span<const float> weights;
  int64_t width = 0;
};

// `starts` says where the 1-grams begin among the tokens, where the 2-grams do, and so on.
template <class Token>
Status add_ngrams(std::span<const Token> tokens, std::span<const int64_t> starts, NgramPool& pool) {
  const StopCheck stop_check = check_stop;
  WorkMeter meter(stop_check);
  int64_t ngram = 0;
  for (int64_t length = 1; length <= std::ssize(starts); ++length) {
    const int64_t begin = starts[length - 1];
    const int64_t end = length < std::ssize(starts) ? starts[length] : std::ssize(tokens);
    if (begin < 0 || begin > end || end > std::ssize(tokens) || (end - begin) % length != 0) {
      return invalid("ngram_counts puts the {}-grams from {} to {}, which does not fit a pool of {} tokens",
                     length, begin, end, tokens.size());
    }
    for (int64_t at = begin; at < end; at += length, ++ngram) {
      if (length < pool.shortest || length > pool.longest) continue;
      if (ngram >= std::ssize(pool.columns))
        return invalid("ngram_indexes has {} entries, but the pool has more n-grams", pool.columns.size());
      if (!pool.trie.add(tokens.subspan(at, length), ngram))
        return invalid("the {}-gram at {} is in the pool twice", length, at);
      CUELIGHT_TRY(pool.charge.cover(pool.trie.bytes()));
      CUELIGHT_TRY(meter.spend(16 * length));
    }
  }
  return {};
}

Result<PreparedPtr> prepare_ngram_pool(const Node& node) {
  const NodeFacts facts(node, {});
  const Attributes& attributes = node.attributes;
  auto pool = std::make_unique<NgramPool>();
  const std::vector<int64_t>& starts = *attributes.find<std::vector<int64_t>>("ngram_counts");
  CUELIGHT_ASSIGN(pool->shortest, integer_attribute(facts, "min_gram_length", 1, 1));
  CUELIGHT_ASSIGN(pool->longest, integer_attribute(facts, "max_gram_length", 1, pool->shortest));
  CUELIGHT_ASSIGN(pool->most_skipped, integer_attribute(facts, "max_skip_count", 0, 0));
  if (pool->longest > std::ssize(starts))
    return invalid("max_gram_length is {}, but ngram_counts has {} entries", pool->longest, starts.size());

  pool->columns = *attributes.find<std::vector<int64_t>>("ngram_indexes");
  if (pool->columns.empty()) return invalid("ngram_indexes is empty");
  for (const int64_t column : pool->columns) {
    if (column < 0 || column >= kMaxTensorBytes) return invalid("ngram_indexes holds {}", column);
    pool->width = std::max(pool->width, column + 1);
  }
  CUELIGHT_TRY(exact_choice(facts, "mode", {"TF", "IDF", "TFIDF"}));
  const std::string mode = attributes.text("mode", "");
  pool->counts_repeats = mode != "IDF";
  if (const auto* weights = attributes.find<std::vector<float>>("weights"); weights && !weights->empty()) {
    if (weights->size() != pool->columns.size())
      return invalid("there are {} weights for {} ngram_indexes", weights->size(), pool->columns.size());
    if (mode != "TF") pool->weights = *weights;
  }

  const auto* texts = attributes.find<std::vector<std::string>>("pool_strings");
  const auto* numbers = attributes.find<std::vector<int64_t>>("pool_int64s");
  if (texts && !texts->empty()) {
    CUELIGHT_TRY(add_ngrams<std::string>(*texts, starts, *pool));
  } else if (numbers && !numbers->empty()) {
    CUELIGHT_TRY(add_ngrams<int64_t>(*numbers, starts, *pool));
  } else {
    return invalid("it needs pool_strings or pool_int64s, which may not be empty");
  }
  return PreparedPtr(std::move(pool));
}

// A weight is added once for each occurrence, which rounds as in ONNX Runtime.
Status count_ngrams(const NgramPool& pool, std::span<const NgramTrie::State> tokens, float* row,
                    WorkMeter& meter) {
  const int64_t count = std::ssize(tokens);
  const int64_t most_skipped = pool.longest == 1 ? 0 : std::min(pool.most_skipped, count);
  for (int64_t step = 1; step <= most_skipped + 1; ++step) {
    const int64_t shortest = std::max<int64_t>(pool.shortest, step == 1 ? 1 : 2);
    for (int64_t first = 0; first < count; ++first) {
      int64_t length = 1;
      for (NgramTrie::State state = tokens[first]; state != NgramTrie::kNoState; ++length) {
        if (const int64_t ngram = pool.trie.ngram(state);
            ngram != NgramTrie::kNoNgram && length >= shortest) {
          float& cell = row[pool.columns[ngram]];
          const float weight = pool.weights.empty() ? 1 : pool.weights[ngram];
          cell = pool.counts_repeats ? cell + weight : weight;
        }
        const int64_t next = first + length * step;
        if (length == pool.longest || next >= count) break;
        state = pool.trie.after(state, tokens[next]);
      }
      CUELIGHT_TRY(meter.spend(length));
    }
  }
  return {};
}

NgramTrie::State token_of_element(const NgramTrie& trie, const Tensor& input, int64_t index) {
  if (input.dtype() == DType::kString) return trie.token(string_at(input, index));
  return trie.token(input.dtype() == DType::kInt32 ? reinterpret_cast<const int32_t*>(input.data())[index]
                                                   : reinterpret_cast<const int64_t*>(input.data())[index]);
}

Result<std::vector<Tensor>> vectorize_ngrams(const NodeFacts& node, const StopCheck& stop_check) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the input", {DType::kString, DType::kInt32, DType::kInt64}));
  const Tensor& input = *node.constant(0);
  Shape shape = input.shape();
  if (shape.empty() || shape.size() > 2)
    return invalid("the input has shape {}, but must be [C] or [N,C]", to_string(shape));
  const auto& pool = node.prepared<NgramPool>();
  const int64_t length = std::exchange(shape.back(), pool.width);
  CUELIGHT_ASSIGN(Tensor output, Tensor::allocate({DType::kFloat32, std::move(shape)}));
  CUELIGHT_ASSIGN(Tensor space, Tensor::allocate({DType::kUint32, {input.size() > 0 ? length : 0}}));
  const std::span<NgramTrie::State> tokens = space.mutable_values<NgramTrie::State>();
  WorkMeter meter(stop_check);
  for (int64_t index = 0, rows = output.size() / pool.width; index < rows; ++index) {
    float* row = output.mutable_values<float>().data() + index * pool.width;
    CUELIGHT_TRY(meter.in_chunks(
        pool.width, [=](int64_t begin, int64_t end) { std::fill(row + begin, row + end, 0.0F); }));
    CUELIGHT_TRY(meter.in_chunks(length, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; ++at)
        tokens[at] = token_of_element(pool.trie, input, index * length + at);
    }));
    CUELIGHT_TRY(count_ngrams(pool, tokens, row, meter));
  }
  return std::vector{std::move(output)};
}

}  // namespace

void add_tf_idf_rule(Rules& rules) {
  rules.push_back({.name = "TfIdfVectorizer",
                   .since = 9,
                   .attributes = {{"max_gram_length", kInt, true},
                                  {"max_skip_count", kInt, true},
                                  {"min_gram_length", kInt, true},
                                  {"mode", kString, true},
                                  {"ngram_counts", kInts, true},
                                  {"ngram_indexes", kInts, true},
                                  {"pool_int64s", kInts},
                                  {"pool_strings", kStrings},
                                  {"weights", kFloats}},
                   .on_host = vectorize_ngrams,
                   .prepare = prepare_ngram_pool});
}

}  // namespace cuelight
