#pragma once

#include <cmath>

#include "cuelight/dump/files/statistics.h"
#include "diagnosis/traced_runs.h"

namespace cuelight::diagnosis {

// What a report says of one of a trace's models. Its size does not grow with the number of runs.
struct Survey {
  struct Run {
    size_t index = 0;
    double seconds = 0;
    std::string error;
  };
  // Of consecutive runs.
  struct Bucket {
    size_t first_run = 0;
    double median = 0;
    double most = 0;
    bool has_failure = false;
  };
  struct Range {
    NodeId node = kNoNode;
    double min = NAN;  // Of the finite values of its outputs.
    double max = NAN;
    int64_t non_finite = 0;
  };
  struct Fault {
    size_t run = 0;
    std::string text;
    NodeId node = kNoNode;
    std::map<ValueId, std::pair<TensorType, TensorStatistics>> tensors;  // Of the node and its neighbours.
    std::vector<NodeId> before;
    std::vector<NodeId> after;
  };

  TracedModel model;
  std::shared_ptr<const Graph> graph;
  size_t runs = 0;
  size_t failures = 0;
  double median = 0;
  double p99 = 0;
  std::vector<Bucket> buckets;
  std::vector<Run> slowest;
  std::vector<Run> failed;  // The first.
  size_t sampled_runs = 0;  // That the costs and ranges come from.
  std::vector<StepCost> costs;
  std::vector<Range> ranges;  // In the graph's order.
  std::optional<Fault> fault;
};

inline int64_t non_finite_count(const TensorStatistics& statistics) {
  return statistics.nans + statistics.negative_infinities + statistics.positive_infinities;
}

Result<Survey> survey(const Runtime& runtime, const Trace& trace, const ModelRuns& group, const Work& work);

}  // namespace cuelight::diagnosis
