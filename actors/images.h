#pragma once

// Image preprocessing: the inputs that ModelOptions::aipp has made take pixels.

#include "cuelight/actors/cuelight.h"
#include "cuelight/runtime/images/settings.h"

namespace cuelight {

// In the order of the model's inputs. Empty if it has no preprocessing.
Result<std::vector<ImageInput>> image_inputs(const Model& model);

// Sets the keys that `text` has, written as in aipp.cfg: "crop: true, crop_size_w: 224". The `aipp_op { }`
// around them may be left out.
Result<ImageSettings> parse_image_settings(std::string_view text, const ImageSettings& base = {});

// The tensor for ImageInput::settings_input: a record for each image of the batch, or one for all. The run
// checks them against its pixels and the model.
Result<Tensor> pack_image_settings(std::span<const ImageSettings> images);

}  // namespace cuelight
