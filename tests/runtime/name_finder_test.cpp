#include "cuelight/runtime/graph/name_finder.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace cuelight {
namespace {

TEST(NameFinder, ReadsEachNameAFewTimesInAnyOrder) {
  constexpr size_t kCount = 5000;
  std::vector<std::string> names(kCount);
  for (size_t place = 0; place < kCount; ++place) names[place] = std::to_string(place);
  for (const size_t stride : {size_t{1}, size_t{2503}, kCount - 1}) {
    size_t reads = 0;
    NameFinder finder(names, [&](const std::string& name) { return ++reads, std::string_view(name); });
    for (size_t turn = 0; turn < kCount; ++turn)
      ASSERT_EQ(finder.find(names[turn * stride % kCount]), turn * stride % kCount);
    EXPECT_EQ(finder.find("other"), std::nullopt);
    // Two reads for each name in order, or else eight; one each for the table; eight for the miss.
    EXPECT_LE(reads, (stride == 1 ? 3 : 9) * kCount + 8);
  }
}

}  // namespace
}  // namespace cuelight
