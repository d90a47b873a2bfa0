#include "dump/fed_dump.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;

class OverflowOrigins : public testing::Test {
 protected:
  // "0:b[1]": the run, the node and the element.
  std::string origins_after(const std::vector<NodeReport>& reports) {
    check = make_overflow_check();
    must(check->attach(observed_by_hand(plan)));
    for (const NodeReport& report : reports) must(check->node_ran(report));
    return origins();
  }
  std::string origins() const {
    std::vector<std::string> found;
    for (const Overflow& origin : check->origins())
      found.push_back(fmt::format("{}:{}[{}]", origin.run, origin.node, origin.index));
    return joined_words(found);
  }

  Plan plan = chain_of({{"a", "Add", "ta"}, {"b", "Mul", "tb"}, {"c", "Sub", "tc"}});
  std::shared_ptr<OverflowCheck> check;
};

TEST_F(OverflowOrigins, AreNotWhereAFaultIsPassedOnOrAnInfinityMeant) {
  const auto at = scanned_report;
  EXPECT_EQ(origins_after({at(0, 0, {1}, 1, {1, kPlusInf, kQuietNan}), at(0, 1, {kPlusInf}, 1, {kQuietNan}),
                           at(0, 2, {kQuietNan}, 1, {kQuietNan})}),
            "0:a[1]");
  const NodeReport masked = at(0, 0, {1}, -kPlusInf, {-kPlusInf});
  EXPECT_EQ(origins_after({masked, at(0, 1, {-kPlusInf}, 1, {kPlusInf})}), "");
  EXPECT_EQ(origins_after({masked, at(0, 1, {-kPlusInf}, 0, {-kPlusInf, 0, kQuietNan})}), "0:b[2]");
  EXPECT_EQ(origins_after({at(0, 0, {1}, kQuietNan, {kQuietNan})}), "0:w[0]");
  // The middle node hides the first fault, so the last is another.
  EXPECT_EQ(origins_after({at(0, 0, {1}, 1, {kPlusInf}), at(0, 2, {1}, 1, {kPlusInf})}), "0:a[0] 0:c[0]");
  // One run's fault excuses nothing in another, and the earliest run counts whenever it comes.
  EXPECT_EQ(origins_after({at(2, 0, {1}, 1, {kPlusInf}), at(1, 1, {kPlusInf}, 1, {kQuietNan}),
                           at(3, 2, {1}, 1, {kPlusInf}), at(1, 2, {kQuietNan}, 1, {kQuietNan})}),
            "1:b[0] 2:a[0] 3:c[0]");
  EXPECT_EQ(origins_after({at(3, 2, {1}, 1, {kPlusInf}), at(1, 2, {1}, 1, {1, kPlusInf}),
                           at(1, 0, {1}, 1, {kPlusInf}), at(4, 0, {1}, 1, {1, kPlusInf})}),
            "1:a[0] 1:c[1]");

  for (const AttributeValue& value : {AttributeValue(-kPlusInf), AttributeValue(std::vector{1.0F, kPlusInf}),
                                      AttributeValue(floats({1}, {kPlusInf}))}) {
    auto graph = std::make_shared<Graph>(*plan.graph);
    graph->nodes[NodeId{0}].attributes.all = {{"value", value}};
    plan.graph = graph;
    EXPECT_EQ(origins_after({at(0, 0, {1}, 1, {kPlusInf})}), "");
  }
}

TEST_F(OverflowOrigins, IncludeInputsAndEndWithTheirRun) {
  origins_after({scanned_report(0, 2, {1}, 1, {kPlusInf})});
  must(check->input_is_not_finite(0, {0, ValueId{1}, floats({2}, {0, -kPlusInf})}));
  const NodeReport reader = scanned_report(0, 0, {0, -kPlusInf}, 1, {kQuietNan});
  must(check->node_ran(reader));
  EXPECT_EQ(origins(), "0:x[1] 0:c[0]");
  EXPECT_EQ(check->origins()[0].op, "Input");
  must(check->run_ended({.run = 0}));
  must(check->node_ran(reader));
  EXPECT_EQ(origins(), "0:x[1] 0:a[0] 0:c[0]");
}

TEST_F(OverflowOrigins, AreDescribedInTheirOwnType) {
  const std::vector<uint16_t> halves = {0x7bff, 0xfc00};
  const std::vector<uint16_t> brain_floats = {0x7f7f, 0xff80};
  const std::vector<double> doubles = {1e308, -kPlusInf};
  for (const Tensor& output :
       {Tensor({DType::kFloat16, {2}}, halves.data()), Tensor({DType::kBfloat16, {2}}, brain_floats.data()),
        Tensor({DType::kFloat64, {2}}, doubles.data())}) {
    NodeReport report = scanned_report(0, 1, {2, kQuietNan, -3}, 5, {});
    report.outputs[0].tensor = output;
    ASSERT_EQ(origins_after({report}), "0:b[1]");
    const Overflow origin = check->origins()[0];
    EXPECT_EQ(fmt::format("{} {} {}", origin.op, origin.tensor, origin.value), "Mul tb -inf");
    EXPECT_EQ(origin.dtype, output.dtype());
    EXPECT_THAT(origin.inputs, ElementsAre(testing::FieldsAre("ta", -3, 2), testing::FieldsAre("w", 5, 5)));
  }
  origins_after({scanned_report(0, 0, {1, -kPlusInf}, 0, {kQuietNan})});
  EXPECT_THAT(check->origins().at(0).inputs.at(0), testing::FieldsAre("x", -kPlusInf, 1));
}

}  // namespace
}  // namespace cuelight::test
