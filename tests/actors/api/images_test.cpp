#include "cuelight/actors/images.h"

#include <gmock/gmock.h>

#include "actors/support/loading.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Negates two grey images of 1x2, and comes from a plan that has the preprocessing in it.
Model compiled_for_images(const Runtime& runtime) {
  const ScratchFolder folder;
  GraphBuilder builder;
  const ValueId first = builder.node("Neg", {builder.input("a", {-1, 1, 1, 2})});
  const ValueId second = builder.node("Neg", {builder.input("b", {-1, 1, 1, 2})});
  must(write_plan(folder / "plain.plan", builder.plan({first, second})));
  const std::filesystem::path aipp = folder.write("aipp.cfg", R"(
      aipp_op { aipp_mode: dynamic related_input_name: "b" max_src_image_size: 64 }
      aipp_op { aipp_mode: static input_format: YUV400_U8 mean_chn_0: 0.5 })");
  must(runtime.compile(folder / "plain.plan", folder / "images.plan", {.aipp = aipp}));
  return must(runtime.load(folder / "images.plan"));
}

TEST(Images, APlanTellsItsSettingsAndItsOriginalInputs) {
  const Model model = compiled_for_images(runtime_with(1));
  const std::vector<ImageInput> inputs = must(image_inputs(model));
  ASSERT_EQ(inputs.size(), 2);
  EXPECT_EQ(inputs[0].name, "a");
  EXPECT_FALSE(inputs[0].is_dynamic());
  EXPECT_EQ(inputs[0].settings, (ImageSettings{.input_format = PixelFormat::kYuv400, .mean_chn = {0.5F}}));
  EXPECT_EQ(type_text(inputs[0].original), "float32[n,1,1,2]");
  EXPECT_EQ(type_text(model.info().inputs[0]), "uint8[n,1,2,1]");
  EXPECT_EQ(inputs[1].settings_input, "b_settings");
  EXPECT_EQ(inputs[1].max_src_image_size, 64);
  EXPECT_EQ(type_text(model.info().inputs[1]), "uint8[n,1~64]");
  model.unload();
  EXPECT_THAT(error_of(image_inputs(model)), HasSubstr("unloaded"));
}

TEST(Images, SettingsChangeFromRunToRunAndABadOneFailsOnlyItsOwn) {
  const Model model = compiled_for_images(runtime_with(2));
  const auto run_with = [&](const std::vector<ImageSettings>& settings) {
    return model.run(std::vector<NamedTensor>{{"a", must(Tensor::of<uint8_t>({2, 1, 2, 1}, {1, 2, 3, 4}))},
                                              {"b", must(Tensor::of<uint8_t>({2, 3}, {1, 2, 3, 4, 5, 6}))},
                                              {"b_settings", must(pack_image_settings(settings))}});
  };
  const auto negated = [&](const std::vector<ImageSettings>& settings) {
    const Tensor output = must(run_with(settings))[1];
    return std::vector(output.values<float>().begin(), output.values<float>().end());
  };
  const ImageSettings left{
      .input_format = PixelFormat::kYuv400, .src_image_size_w = 3, .src_image_size_h = 1, .crop = true};
  const ImageSettings right = must(parse_image_settings("load_start_pos_w: 1", left));
  const ImageSettings wide = must(parse_image_settings("aipp_op { src_image_size_w: 4 }", left));
  EXPECT_THAT(negated({left}), ElementsAre(-1, -2, -4, -5));
  EXPECT_THAT(error_of(run_with({left, wide})), HasSubstr("image 1: YUV400_U8 of 4x1 takes 4 bytes"));
  EXPECT_THAT(error_of(run_with({left, left, left})),
              HasSubstr("settings for 3 images, but the batch has 2"));
  EXPECT_THAT(negated({right, left}), ElementsAre(-2, -3, -4, -5));
}

}  // namespace
}  // namespace cuelight::test
