#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "cuelight/dump/trace.h"
#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/tensor/tensor_file.h"
#include "dump/fed_dump.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

class DumpFiles : public testing::Test {
 protected:
  Result<Interest> attach(const std::string& settings) {
    const std::string text =
        fmt::format(R"({{"dump": {{"dump_path": "{}", {}}}}})", (folder / "out").native(), settings);
    CUELIGHT_ASSIGN(dump, make_dump(folder.write("acl.json", text)));
    return dump->attach(observed_by_hand(plan));
  }

  void run(const std::string& settings) { feed_run(*dump_for(settings), *plan.graph, interest, 0); }
  std::shared_ptr<Dump> dump_for(const std::string& settings) {
    interest = must(attach(settings));
    return dump;
  }

  std::vector<std::string> lines(const std::string& name) const {
    std::istringstream text(folder.read((dump->summary().folder / name).native()));
    EXPECT_THAT(text.str(), testing::AnyOf(IsEmpty(), EndsWith("\n")));
    std::vector<std::string> all;
    for (std::string line; std::getline(text, line);) all.push_back(line);
    return all;
  }

  // Checks that it lists the tensor files, each once, and that there is no part of one.
  std::vector<nlohmann::json> index() const {
    const std::filesystem::path root = dump->summary().folder;
    std::vector<nlohmann::json> entries;
    std::multiset<std::string> listed;
    for (const std::string& line : lines("index.jsonl")) {
      entries.push_back(nlohmann::json::parse(line));
      listed.insert(root / entries.back()["file"].get<std::string>());
    }
    std::multiset<std::string> present;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder / "out")) {
      const std::string name = entry.path().filename();
      if (entry.is_regular_file() && name != "index.jsonl" && !name.starts_with("exception"))
        present.insert(entry.path());
    }
    EXPECT_EQ(listed, present);
    return entries;
  }

  Tensor tensor_of(const nlohmann::json& entry) const {
    return must(read_tensor(dump->summary().folder / entry["file"].get<std::string>())).tensor;
  }

  // "conv_1.input0 pool.output0@gemm", sorted.
  std::string dumped_slots() const {
    std::vector<std::string> slots;
    for (const nlohmann::json& entry : index()) {
      slots.push_back(entry.value("node", "") + "." + entry.value("slot", "") +
                      (entry.contains("after") ? "@" + entry.value("after", "") : ""));
    }
    std::ranges::sort(slots);
    return joined_words(slots);
  }

  ScratchFolder folder;
  Plan plan = chain_of({{"conv_1", "Conv", "a"},
                        {"pool", "MaxPool", "b"},
                        {"twin", "Relu", "c"},
                        {"gemm", "Gemm", "gemm"},
                        {"twin", "Relu", "e"}});
  std::shared_ptr<Dump> dump;
  Interest interest;
};

TEST_F(DumpFiles, SelectsWhatTheListSays) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("dump_list": [{}])", "conv_1.output0 gemm.output0 pool.output0 twin.output0 twin.output0"},
      {R"("dump_list": [{"layer": ["twin"]}], "dump_level": "kernel")", "twin.output0 twin.output0"},
      {R"("dump_list": [{"model_name": "net", "layer": ["pool"]}, {"model_name": "graph", "layer": ["gemm", "pool"]},
                        {"model_name": "other", "layer": ["absent"]}])",
       "gemm.output0 pool.output0"},
      {R"("dump_mode": "input", "dump_list": [{"layer": ["gemm", "a"]}])",
       "conv_1.output0 gemm.input0 gemm.input1"},
      {R"("dump_list": [{"layer": ["x", "w"]}])", "conv_1.input0 conv_1.input1"},
      {R"("dump_list": [{"opname_range": [{"begin": "gemm", "end": "gemm"}, {"begin": "conv_1", "end": "pool"}]}])",
       "conv_1.output0 gemm.output0 pool.output0"},
      {R"("dump_list": [{"layer": ["conv_1"], "opname_range": [{"begin": "twin", "end": "twin"}]}])",
       "conv_1.output0 gemm.output0 twin.output0 twin.output0"},
      {R"("dump_mode": "all", "dump_list": [{"optype_blacklist": [{"name": "Conv", "pos": ["input1", "input9"]},
          {"name": "Relu"}], "opname_blacklist": [{"name": "gemm", "pos": ["input1", "output0"]}]}])",
       "conv_1.input0 conv_1.output0 gemm.input0 pool.input0 pool.input1 pool.output0"},
      {R"("dump_list": [{"layer": ["pool"], "opname_blacklist": [{"name": "pool"}]}, {"layer": ["pool"]}])",
       "pool.output0"},
      {R"("dump_scene": "watcher", "dump_list": [{"layer": ["pool", "gemm"], "watcher_nodes": ["conv_1", "pool"]}])",
       "conv_1.output0 conv_1.output0@gemm conv_1.output0@pool gemm.output0 pool.output0 pool.output0@gemm"},
      {R"("dump_debug": true, "dump_op_switch": 0)", ""},
      {R"("dump_scene": "lite_exception", "dump_list": [])", ""},
  };
  for (const auto& [settings, expected] : cases) {
    std::filesystem::remove_all(folder / "out");
    run(settings);
    EXPECT_EQ(dumped_slots(), expected) << settings;
    EXPECT_FALSE(dump->summary().selects_nothing) << settings;
  }
}

TEST_F(DumpFiles, NamesTheCauseOfABadSetting) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("dump_mod": "all")", "dump: unknown key 'dump_mod'; did you mean 'dump_mode'?"},
      {R"("dump_mode": "ouput")", "dump.dump_mode: unknown value 'ouput'; did you mean 'output'?"},
      {R"("dump_debug": "yes")", "dump.dump_debug: unknown value 'yes'; use one of 'on', 'off'"},
      {R"("dump_mode": null)", "dump.dump_mode: it must be a string"},
      {R"("dump_path": "again")", "dump: the key 'dump_path' is repeated"},
      {R"("dump_kernel_data": "all")", "dump.dump_kernel_data: it asks for the debug output of Ascend"},
      {R"("dump_step": "0|20-10")", "dump.dump_step: the range '20-10' is reversed"},
      {R"("dump_step": "1|")", "dump.dump_step: '' is neither"},
      {R"("dump_step": -1)", "dump.dump_step: '-1' is neither"},
      {R"("dump_step": "18446744073709551616")", "dump.dump_step: '18446744073709551616' is neither"},
      {R"("dump_stats": ["Max"])", "dump.dump_stats: it needs dump_data to be 'stats'"},
      {R"("dump_data": "stats", "dump_stats": ["NaN"])",
       "dump.dump_stats[0]: unknown value 'NaN'; did you mean 'Nan'?"},
      {R"("dump_mode": "all")", "dump.dump_list: it is missing"},
      {R"("dump_list": {})", "dump.dump_list: it must be a list"},
      {R"("dump_list": [{}, {"model_name": "other", "layers": []}])",
       "dump.dump_list[1]: unknown key 'layers'; did you mean 'layer'?"},
      {R"("dump_list": [{"layer": []}])", "dump.dump_list[0].layer: it is empty"},
      {R"("dump_list": [{"layer": ["conv1"]}])",
       "dump.dump_list[0].layer: 'conv1' matches no node, and no tensor of a node; did you mean 'conv_1'?"},
      {R"("dump_list": [{"opname_range": [{"begin": "pool"}]}])",
       "dump.dump_list[0].opname_range[0].end: it is missing"},
      {R"("dump_list": [{"opname_range": [{"begin": "pool", "end": "gem"}]}])",
       "dump.dump_list[0].opname_range: 'gem' matches no node; did you mean 'gemm'?"},
      {R"("dump_list": [{"opname_range": [{"begin": "gemm", "end": "pool"}]}])",
       "dump.dump_list[0].opname_range: the range is reversed: 'gemm' comes after 'pool'"},
      {R"("dump_list": [{"optype_blacklist": [{"name": "conv"}]}])",
       "dump.dump_list[0].optype_blacklist: 'conv' matches no node's operator; did you mean 'Conv'?"},
      {R"("dump_list": [{"opname_blacklist": [{"name": "Conv"}]}])",
       "dump.dump_list[0].opname_blacklist: 'Conv' matches no node"},
      {R"("dump_list": [{"opname_blacklist": [{"name": "pool", "pos": ["input"]}]}])",
       "dump.dump_list[0].opname_blacklist[0].pos[0]: 'input' is no slot"},
      {R"("dump_list": [{"watcher_nodes": ["pool"]}])", "dump.dump_list: watcher_nodes needs dump_scene"},
      {R"("dump_scene": "watcher")", "dump.dump_list: the watcher needs an entry"},
      {R"("dump_scene": "watcher", "dump_mode": "input")", "dump.dump_mode: the watcher dumps outputs"},
      {R"("dump_scene": "watcher", "dump_list": [{"watcher_nodes": ["pol"]}])",
       "dump.dump_list[0].watcher_nodes: 'pol' matches no node; did you mean 'pool'?"},
      {R"("dump_list": [{},])", "not JSON: parse error at line 1"},
      {R"("dump_list": )" + std::string(100000, '['), "it is nested more than 100 deep"},
      {R"("dump_list": [{}]}, "dump": {)", "the key 'dump' is repeated"},
      {std::string(R"("dump_list": [{}]}})") + '\0', "it holds a zero byte"},
  };
  for (const auto& [settings, cause] : cases)
    EXPECT_THAT(error_of(attach(settings)), HasSubstr("acl.json: " + cause));
  EXPECT_THAT(error_of(make_dump(folder.write("list.json", "[1]"))), HasSubstr("has no \"dump\" object"));
  EXPECT_THAT(error_of(make_dump(folder.write("bare.json", R"({"dump": {}})"))),
              HasSubstr("dump_path: it is missing"));
  EXPECT_FALSE(std::filesystem::exists(folder / "out"));
}

TEST_F(DumpFiles, ReadsAFileFromWindowsAndKeepsItsRelativePath) {
  dump = must(make_dump(folder.write(
      "acl.json",
      "\xEF\xBB\xBF{\"profiler\": {\"a\": 1, \"a\": 2},\r\n\"dump\": {\"dump_path\": \"out\",\r\n"
      "\"dump_step\": 1, \"dump_list\": [{\"layer\": [\"pool\"]}]}}\r\n")));
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(folder.path());
  const Result<Interest> attached = dump->attach(observed_by_hand(plan));
  std::filesystem::current_path(before);
  for (const uint64_t run : {0, 1, 2}) feed_run(*dump, *plan.graph, must(attached), run);

  const std::vector<nlohmann::json> entries = index();
  ASSERT_EQ(entries.size(), 1);
  EXPECT_EQ(entries[0],
            nlohmann::json::parse(R"({"run": 1, "node": "pool", "op": "MaxPool", "order": 1, "tensor": "b",
      "slot": "output0", "dtype": "float32", "shape": [2], "device": "cpu", "stream": 1, "task": 1,
      "file": "cpu/net/1/0001.MaxPool.pool.output0.npy"})"));
  EXPECT_THAT(values_of<float>(tensor_of(entries[0])), ElementsAre(3, 1));
}

TEST_F(DumpFiles, AsksOnlyForWhatItNeeds) {
  dump_for(R"("dump_step": "0|5| 10 - 20", "dump_list": [{}])");
  std::vector<uint64_t> ends;
  for (const auto [first, last] : interest.runs) ends.insert(ends.end(), {first, last});
  EXPECT_THAT(ends, ElementsAre(0, 0, 5, 5, 10, 20));
  EXPECT_TRUE(interest.scan == Interest::Scan::kNone && !interest.failures &&
              interest.record == Interest::Record::kNever);
  dump_for(R"("dump_debug": "on", "dump_scene": "aic_err_detail_dump")");
  EXPECT_TRUE(interest.scan == Interest::Scan::kNodes && interest.failures &&
              interest.record == Interest::Record::kOnFailure);
}

TEST_F(DumpFiles, MakesItsFolderOnlyForSomethingAndSharesItWithNone) {
  run(R"("dump_list": [{"model_name": "other"}])");
  EXPECT_TRUE(dump->summary().selects_nothing);
  EXPECT_TRUE(dump->summary().folder.empty());
  EXPECT_TRUE(std::filesystem::is_empty(folder / "out"));

  std::set<std::filesystem::path> folders;
  for (int count = 0; count < 5; ++count) {
    run(R"("dump_list": [{}])");
    folders.insert(dump->summary().folder);
  }
  EXPECT_EQ(folders.size(), 5);
  EXPECT_THAT(error_of(make_dump_of_outputs(folder / "acl.json/below")->attach(observed_by_hand(plan))),
              HasSubstr("acl.json/below': Not a directory"));
}

TEST_F(DumpFiles, GivesAnyNameAFileOfItsOwn) {
  const std::vector<std::string> names = {"a/b",
                                          "a_b",
                                          "A_b",
                                          "..",
                                          "../../up",
                                          "\"it's\"",
                                          "卷积层",
                                          "x\n\t\\y",
                                          "",
                                          std::string("nul\0", 4),
                                          std::string(300, 'n'),
                                          std::string(300, 'n') + "2",
                                          std::string(300, '\xff'),
                                          "\xe5\x8d"};
  std::vector<ChainLink> links;
  links.reserve(names.size());
  for (const std::string& name : names) links.push_back({name, name, name});
  plan = chain_of(links);
  for (const std::string& stem : {std::string(".."), names[12]}) {
    std::filesystem::remove_all(folder / "out");
    dump = make_dump_of_outputs(folder / "out");
    feed_run(*dump, *plan.graph, must(dump->attach(observed_by_hand(plan, stem))), 0);

    std::set<std::string> folded;
    for (const nlohmann::json& entry : index()) {
      const size_t order = entry["order"];
      std::string file = entry["file"];
      EXPECT_EQ(std::ranges::count(file, '/'), 3) << file;
      EXPECT_EQ(file.find(".."), std::string::npos) << file;
      EXPECT_TRUE(same_bits(tensor_of(entry), marked_tensor(static_cast<ValueId>(order + 2), 0)));
      EXPECT_EQ(entry.value("tensor", "") == names[order], order < 12) << order;
      EXPECT_EQ(entry.contains("tensor_hex"), order >= 12) << order;
      for (char& letter : file) letter |= 0x20;
      folded.insert(file);
    }
    EXPECT_EQ(folded.size(), names.size());
  }
}

TEST_F(DumpFiles, LeavesOnlyWholeFilesAndLinesWhenSpaceRunsOut) {
  const auto fill = [&](const std::string& settings, const Tensor& tensor) {
    std::filesystem::remove_all(folder / "out");
    dump_for(settings);
    const FileSizeCap cap(1000);
    Status status;
    for (uint64_t run = 0; status && run < 100; ++run)
      status = dump->node_ran({.run = run, .node = NodeId{0}, .outputs = {{0, ValueId{2}, tensor}}});
    return error_of(status);
  };
  EXPECT_THAT(fill(R"("dump_list": [{}])", random_floats({1000}, 1)),
              EndsWith("output0.npy': File too large"));
  EXPECT_THAT(index(), IsEmpty());
  EXPECT_THAT(fill(R"("dump_list": [{}])", floats({1}, {1})), EndsWith("index.jsonl': File too large"));
  EXPECT_EQ(index().size(), dump->summary().tensors);
  EXPECT_GT(dump->summary().tensors, 0);
  EXPECT_THAT(fill(R"("dump_list": [{}], "dump_data": "stats")", floats({1}, {1})),
              EndsWith("csv': File too large"));
  EXPECT_EQ(lines("statistics.csv").size(), dump->summary().tensors + 1);
}

TEST_F(DumpFiles, OverwritesNothing) {
  const std::filesystem::path path = folder.write("kept.npy", "old");
  EXPECT_THAT(error_of(create_tensor_file(path, {"", floats({1}, {1})})), EndsWith("kept.npy': File exists"));
  EXPECT_EQ(folder.read("kept.npy"), "old");
  EXPECT_EQ(folder.entry_count(), 1);
}

TEST_F(DumpFiles, WritesBfloat16AsATensorProto) {
  const std::vector<uint16_t> bits = {0x3f80, 0x7f80};
  const Tensor tensor({DType::kBfloat16, {2}}, bits.data());
  must(dump_for(R"("dump_list": [{}])")->node_ran({.node = NodeId{0}, .outputs = {{0, ValueId{2}, tensor}}}));
  const nlohmann::json entry = index().at(0);
  EXPECT_THAT(entry.value("file", ""), EndsWith(".pb"));
  EXPECT_TRUE(entry["stream"].is_null());
  EXPECT_TRUE(same_bits(tensor_of(entry), tensor));
}

TEST_F(DumpFiles, WritesStatisticsOfTheFiniteElements) {
  std::vector<float> ones(5000, 1);
  ones[0] = 16777216;  // Past it, a float32 sum would take no notice of ones.
  const double huge = std::ldexp(1.0, 1000);
  const std::vector<std::pair<Tensor, std::string>> cases = {
      {floats({2, 3}, {3, -4, kQuietNan, kPlusInf, -kPlusInf, -kPlusInf}),
       R"(float32,"[2,3]",6,3,-4,-0.5,1,2,1,5)"},
      {floats({1}, {kQuietNan}), R"(float32,"[1]",1,,,,1,0,0,)"},
      {floats({0}, {}), R"(float32,"[0]",0,,,,0,0,0,)"},
      {int64s({}, {-7}), R"(int64,"[]",1,-7,-7,-7,0,0,0,7)"},
      {floats({5000}, ones), fmt::format("16777216,1,{},0,0,0,{}", (16777216.0 + 4999) / 5000,
                                         std::sqrt(std::ldexp(1.0, 48) + 4999))},
      {must(Tensor::of<double>({2}, {3 * huge, 4 * huge})), fmt::format("{},0,0,0,{}", 3.5 * huge, 5 * huge)},
  };
  dump_for(R"("dump_list": [{}], "dump_data": "stats",
              "dump_stats": ["Max", "Min", "Avg", "Nan", "Negative Inf", "Positive Inf", "L2norm"])");
  uint64_t run = 0;
  for (const auto& [tensor, row] : cases) {
    must(dump->node_ran({.run = run++, .node = NodeId{0}, .outputs = {{0, ValueId{2}, tensor}}}));
    EXPECT_THAT(lines("statistics.csv").back(), EndsWith(row + ",,"));  // No iteration, and no element.
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dump->summary().folder), {}), 1);
}

TEST_F(DumpFiles, KeepsNamesTextInASpreadsheet) {
  const std::vector<std::pair<std::string, std::string>> cases = {{"/layer.0/Add", "/layer.0/Add"},
                                                                  {"卷积", "卷积"},
                                                                  {"margin1", "margin1"},
                                                                  {"=1+1", "'=1+1"},
                                                                  {"-x", "'-x"},
                                                                  {"@a", "'@a"},
                                                                  {"007", "'007"},
                                                                  {"1e5", "'1e5"},
                                                                  {"TRUE", "'TRUE"},
                                                                  {"Sept-2", "'Sept-2"},
                                                                  {"'a", "''a"},
                                                                  {"＝1", "'＝1"},
                                                                  {"a\",b", "a\"\",b"},
                                                                  {"a\r\nb", "a\\x0d\\x0ab"}};
  for (const auto& [name, cell] : cases) {
    plan = chain_of({{name, "Relu", name}});
    run(R"("dump_list": [{}], "dump_data": "stats")");
    EXPECT_THAT(
        lines("statistics.csv"),
        ElementsAre("run,node,op,tensor,slot,after,device,stream,task,dtype,shape,count,Max,Min,Avg,Nan,"
                    "Negative Inf,Positive Inf,iteration,element",
                    StartsWith(fmt::format(R"(0,"{0}","Relu","{0}",output0,,"cpu",1,0,float32,)", cell))));
  }
}

TEST_F(DumpFiles, DumpsTheOriginsOfOverflowsOnce) {
  dump_for(R"("dump_debug": "on", "dump_list": [{"layer": ["pool"]}], "dump_step": "0-1")");
  must(dump->node_ran(wished_report(*plan.graph, NodeId{1}, interest.nodes.at(NodeId{1}), 0)));
  must(dump->node_ran(scanned_report(0, 1, {1}, 1, {kPlusInf})));
  must(dump->node_ran(scanned_report(0, 2, {kPlusInf}, 1, {kQuietNan})));
  must(dump->input_is_not_finite(1, {0, ValueId{1}, floats({1}, {kQuietNan})}));
  must(dump->node_ran(scanned_report(2, 3, {1}, 1, {kQuietNan})));
  must(dump->detach());
  EXPECT_EQ(dumped_slots(), "pool.input0 pool.input1 pool.output0 x.input0");
  EXPECT_TRUE(dump->summary().checks_overflow);
  EXPECT_THAT(dump->summary().overflows,
              ElementsAre(testing::Field(&Overflow::node, "pool"), testing::Field(&Overflow::node, "x")));
  EXPECT_EQ(plan.graph.use_count(), 1);
}

TEST_F(DumpFiles, LeavesAFailedStepAndItsTrace) {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {2});
  const ValueId y = builder.node("LeakyRelu", {x}, {{"alpha", kPlusInf}}, "leaky");
  plan = builder.plan({y});
  dump_for(R"("dump_scene": "aic_err_norm_dump")");
  const Tensor input = floats({2}, {1, 2});
  const auto fail = [&](uint64_t run, ErrorKind kind, bool in_step) {
    if (in_step) {
      must(dump->node_ran({NodeReport::Cause::kFailed,
                           run,
                           NodeId{0},
                           {},
                           TaskPlace{2, 3},
                           {{0, x, input}},
                           {{0, y, input}},
                           {},
                           "it \"broke\""}));
    }
    return dump->run_ended({.run = run,
                            .outcome = failure(kind, "the run broke"),
                            .is_recorded = true,
                            .inputs = {{"x", input}}});
  };
  must(fail(0, ErrorKind::kCancelled, true));
  must(fail(1, ErrorKind::kTimedOut, false));
  EXPECT_TRUE(dump->summary().folder.empty());

  must(fail(2, ErrorKind::kInvalid, true));
  must(fail(3, ErrorKind::kInvalid, false));
  const DumpSummary summary = dump->summary();
  const auto report = [&](const char* name) { return nlohmann::json::parse(joined_words(lines(name))); };
  EXPECT_EQ(dumped_slots(), "leaky.input0 leaky.output0");
  EXPECT_EQ(report("cpu/net/2/exception.json"),
            nlohmann::json::parse(R"({"run": 2, "error": "it \"broke\"", "device": "cpu",
      "stream": 2, "task": 3, "node": "leaky", "op": "LeakyRelu", "order": 0, "iteration": [], "opset": 21,
      "attributes": {"alpha": "inf"}})"));
  EXPECT_EQ(report("cpu/net/3/exception.json").value("error", ""), "the run broke");
  ASSERT_THAT(summary.traces, ElementsAre(summary.folder / "cpu/net/2/exception.trace",
                                          summary.folder / "cpu/net/3/exception.trace"));
  const TracedRun traced = must(must(Trace::open(summary.traces[0])).run(0));
  EXPECT_EQ(error_of(traced.outcome), "the run broke");
  EXPECT_TRUE(same_bits(traced.inputs.at(0).tensor, input));

  const Status cramped = (FileSizeCap(300), fail(4, ErrorKind::kInvalid, false));
  EXPECT_THAT(error_of(cramped), HasSubstr("exception.trace"));
  EXPECT_FALSE(std::filesystem::exists(summary.folder / "cpu/net/4/exception.trace"));
}

}  // namespace
}  // namespace cuelight::test
