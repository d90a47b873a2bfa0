// Runs a classifier on a tensor file, here or split over local workers, and prints the class of each row.

#include <cstdlib>

#include "cuelight/actors/cuelight.h"

namespace {

cuelight::Status classify(const char* model_path, const char* input_path, int workers) {
  CUELIGHT_ASSIGN(const auto runtime, cuelight::Runtime::create({.cluster = {.local_workers = workers}}));
  CUELIGHT_ASSIGN(const auto model, runtime.load(model_path));
  CUELIGHT_ASSIGN(const auto input, cuelight::read_tensor(input_path));
  CUELIGHT_ASSIGN(const auto outputs, model.run({&input, 1}));

  const cuelight::Tensor& scores = outputs[0];
  if (scores.dtype() != cuelight::DType::kFloat32 || scores.shape().size() != 2)
    return cuelight::invalid("the output is {}, not rows of scores", to_string(scores.type()));
  for (int64_t row = 0; row < scores.shape()[0]; ++row) {
    const auto classes = scores.values<float>().subspan(row * scores.shape()[1], scores.shape()[1]);
    fmt::print("{}\n", std::ranges::max_element(classes) - classes.begin());
  }
  return {};
}

}  // namespace

int main(int count, char** words) {
  if (count != 3 && count != 4) {
    fmt::print(stderr, "usage: classify MODEL INPUT [WORKERS]\n");
    return 2;
  }
  const cuelight::Status status = classify(words[1], words[2], count == 4 ? std::atoi(words[3]) : 0);
  if (!status) fmt::print(stderr, "classify: {}\n", status.error().message);
  return status ? 0 : 1;
}
