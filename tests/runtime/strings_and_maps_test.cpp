#include <gmock/gmock.h>

#include "cuelight/runtime/tensor/maps.h"
#include "cuelight/runtime/tensor/sequence.h"
#include "support/tensors.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Strings, AreCopiedAndReshapedWithTheirText) {
  const Tensor words = strings({3}, {"one", "", std::string("t\0o", 3)});
  EXPECT_EQ(words.bytes().size(), 3 * 8 + 6);
  const Tensor copy = must(Tensor::copy_of(words.type(), words.bytes())).reshaped({1, 3});
  EXPECT_EQ(strings_of(copy), strings_of(words));
  EXPECT_THAT(strings_of(must(Tensor::allocate({DType::kString, {2}}))), ElementsAre("", ""));
  EXPECT_TRUE(strings({0, 2}, {}).bytes().empty());
  EXPECT_THAT(error_of(string_tensor({2}, strings_of(words))), HasSubstr("has 2 elements, but 3"));

  const std::vector<Tensor> elements = must(unpack_sequence(must(pack_sequence(std::vector{words, copy}))));
  ASSERT_EQ(elements.size(), 2);
  EXPECT_TRUE(same_bits(elements[1], copy));
}

TEST(Strings, AreRefusedUnlessTheirEndsRiseWithinTheirBytes) {
  const auto error_with = [](uint64_t first_end, uint64_t second_end) {
    const std::array<uint64_t, 3> words = {first_end, second_end, 0};
    return error_of(Tensor::copy_of({DType::kString, {2}}, std::as_bytes(std::span(words))));
  };
  EXPECT_EQ(error_with(3, 8), "(no error)");
  EXPECT_THAT(error_with(3, 7), HasSubstr("takes 23 bytes, but 24"));
  EXPECT_THAT(error_with(3, 9), HasSubstr("malformed"));
  EXPECT_THAT(error_with(9, 8), HasSubstr("malformed"));
  EXPECT_THAT(error_with(0, UINT64_MAX), HasSubstr("malformed"));
}

TEST(MapValues, AreSortedByKeyAndTheLastOfEqualKeysCounts) {
  const Tensor packed = must(pack_maps({strings({3}, {"b", "a", "b"}), floats({2, 3}, {1, 2, 3, 4, 5, 6})}));
  EXPECT_THAT(strings_of(must(unpack_maps(packed)).keys), ElementsAre("b", "a", "b"));
  const Maps sorted = must(unpack_sorted_maps(packed));
  EXPECT_THAT(strings_of(sorted.keys), ElementsAre("a", "b"));
  EXPECT_TRUE(same_bits(sorted.values, floats({2, 2}, {2, 3, 5, 6})));
}

TEST(MapValues, AreRefusedIfCutShortOrOfTheWrongForm) {
  EXPECT_THAT(error_of(pack_maps({floats({1}, {1}), floats({1}, {1})})), HasSubstr("keys are float32[1]"));
  EXPECT_THAT(error_of(pack_maps({int64s({2}, {1, 2}), floats({1}, {1})})), HasSubstr("for 2 keys"));
  const Tensor packed = must(pack_maps({int64s({1}, {7}), strings({1}, {"seven"})}));
  for (int64_t size = 0; size < packed.size(); ++size) {
    const Tensor cut = must(Tensor::copy_of({DType::kMaps, {size}}, packed.bytes().first(size)));
    EXPECT_THAT(error_of(unpack_maps(cut)), HasSubstr("malformed")) << size;
  }
}

}  // namespace
}  // namespace cuelight::test
