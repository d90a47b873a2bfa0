#include "cuelight/runtime/compiler/prepare/simplify.h"
#include "cuelight/runtime/onnx/import.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "fuzz/plans.h"
#include "fuzz/target.h"

void cuelight::test::read_bytes(std::span<const std::byte> bytes) {
  Result<Graph> graph = import_onnx(bytes, {});
  if (!graph || !simplify(*graph, folding_to_zeros().evaluate)) return;
  const Plan plan{.graph = std::make_shared<Graph>(std::move(*graph))};
  // Whatever loads must also load on a worker.
  if (!read_skeleton(encode_skeleton(plan).value())) std::abort();
  std::ignore = schedule_if_possible(plan);
}
