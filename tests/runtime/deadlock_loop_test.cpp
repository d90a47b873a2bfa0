#include <capnp/message.h>
#include <gmock/gmock.h>

#include "cuelight/runtime/plan/task_graph_wire.h"
#include "runtime/task_graphs.h"

namespace cuelight::test {
namespace {

using testing::HasSubstr;
using Splits = std::vector<Split>;
using Scopes = std::vector<std::vector<int64_t>>;

Split before(int64_t node) { return {node, Split::Kind::kBefore}; }
Split exclude(int64_t node) { return {node, Split::Kind::kExclude}; }

Tasks one_scope(int kernels) {
  Tasks tasks = on_cpu(1).on(0, 0);
  for (int i = 0; i < kernels; ++i) tasks.kernel(1);
  return tasks;
}

TEST(DeadlockLoop, CutsInListOrderAcrossStreams) {
  DeadlockLoop loop(one_scope(2).on(1, 1).kernel(1).on(2, 0).kernel(1).wait(0).on(0, 0).kernel(1).graph);
  const Splits splits = {exclude(5), before(2)};
  must(loop.take(splits));
  EXPECT_FALSE(loop.is_done());
  must(loop.take({}));
  EXPECT_TRUE(loop.is_done());
  EXPECT_EQ(loop.verdict().rounds, 2);
  EXPECT_EQ(loop.verdict().splits, splits);
  EXPECT_EQ(loop.verdict().scopes, (Scopes{{1}, {2, 4}, {3}, {6}}));
  EXPECT_THAT(error_of(loop.take({})), HasSubstr("had ended"));
}

TEST(DeadlockLoop, NeverReusesAScopeNumber) {
  DeadlockLoop loop(one_scope(2).on(0, 1).kernel(1).graph);
  must(loop.take(Splits{exclude(3)}));
  must(loop.take(Splits{before(2)}));
  EXPECT_EQ(loop.graph().nodes[0].scope, 0);
  EXPECT_GT(loop.graph().nodes[1].scope, 1);
}

TEST(DeadlockLoop, NormalizesAfterEachRoundOfSplits) {
  int calls = 0;
  DeadlockLoop loop(one_scope(1).notify(0).kernel(1).graph, [&](TaskGraph& graph) {
    ++calls;
    EXPECT_NE(graph.nodes[2].scope, 0);
    graph.nodes[1].scope = TaskNode::kUnfused;
  });
  must(loop.take(Splits{before(3)}));
  must(loop.take({}));
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(loop.verdict().scopes, (Scopes{{1}, {3}}));
}

TEST(DeadlockLoop, UnfusesWhatIsStillAtFaultAfterTenRounds) {
  DeadlockLoop loop(one_scope(13).on(1, 1).kernel(1).kernel(1).graph);
  for (int node = 2; node <= 11; ++node) must(loop.take(Splits{before(node)}));
  Scopes scopes = {{1}, {2}, {3}, {4}, {5}, {6}, {7}, {8}, {9}, {10}, {11, 12, 13}, {14, 15}};
  EXPECT_EQ(loop.verdict().scopes, scopes);

  must(loop.take(Splits{before(12)}));
  EXPECT_FALSE(loop.is_done());
  scopes.erase(scopes.begin() + 10);
  const Verdict verdict = loop.verdict();
  EXPECT_EQ(verdict.scopes, scopes);
  EXPECT_EQ(Splits(verdict.splits.begin() + 10, verdict.splits.end()),
            (Splits{exclude(11), exclude(12), exclude(13)}));
}

TEST(DeadlockLoop, RefusesAnAnswerThatChangesNothingAndAppliesNoneOfIt) {
  const std::pair<Split, const char*> cases[] = {
      {before(9), "node 9, which is in no scope"},
      {exclude(3), "node 3, which is in no scope"},
      {before(1), "node 1, which already begins its scope"},
      {exclude(2), "two splits at node 2"},
  };
  for (const auto& [split, message] : cases) {
    DeadlockLoop loop(one_scope(2).on(0).kernel(1).graph);
    EXPECT_THAT(error_of(loop.take(Splits{before(2), split})), HasSubstr(message));
    EXPECT_EQ(loop.verdict().scopes, (Scopes{{1, 2}}));
  }
}

auto fields_of(const TaskNode& node) {
  const auto& [id, stream, kind, scope, event, demand, is_mix_1_to_2, has_barrier] = node;
  return std::tuple(id, stream, kind, scope, event, demand, is_mix_1_to_2, has_barrier);
}

TEST(TaskGraphWire, KeepsEveryField) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    const TaskGraph graph = RandomTasks(seed).small();
    capnp::MallocMessageBuilder message;
    const auto root = message.initRoot<wire::TaskGraph>();
    write_task_graph(root, graph);
    const TaskGraph read = read_task_graph(root);
    EXPECT_EQ(read.device, graph.device);
    EXPECT_TRUE(std::ranges::equal(read.nodes, graph.nodes, {}, fields_of, fields_of)) << "seed " << seed;
  }
  const Splits splits = {
      before(-1), exclude(int64_t{1} << 40), {3, Split::Kind::kBefore, Split::Reason::kSyncall}};
  capnp::MallocMessageBuilder message;
  const auto list = message.initRoot<capnp::AnyPointer>().initAs<capnp::List<wire::Split>>(splits.size());
  write_splits(list, splits);
  EXPECT_EQ(read_splits(list), splits);
}

TEST(TaskGraphWire, UnknownEnumerantsAreRefused) {
  for (const uint16_t unknown : {3, 256}) {
    capnp::MallocMessageBuilder question;
    auto graph = question.initRoot<wire::TaskGraph>();
    graph.initNodes(1)[0].setKind(static_cast<wire::TaskGraph::Node::Kind>(unknown));
    EXPECT_THAT(error_of(find_splits(read_task_graph(graph))), HasSubstr("node 0 is not a kernel"));

    capnp::MallocMessageBuilder answer;
    auto list = answer.initRoot<capnp::AnyPointer>().initAs<capnp::List<wire::Split>>(2);
    write_splits(list, Splits{before(2), before(2)});
    list[0].setKind(static_cast<wire::Split::Kind>(unknown));
    list[1].setReason(static_cast<wire::Split::Reason>(unknown));
    for (const Split& split : read_splits(list)) {
      EXPECT_THAT(error_of(DeadlockLoop(one_scope(2).graph).take(Splits{split})),
                  HasSubstr("unknown kind or reason"));
    }
  }
}

}  // namespace
}  // namespace cuelight::test
