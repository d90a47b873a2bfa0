#include "cuelight/actors/images.h"

#include "cuelight/actors/api/model_state.h"
#include "cuelight/runtime/images/configuration.h"
#include "cuelight/runtime/images/rewrite.h"

namespace cuelight {

Result<std::vector<ImageInput>> image_inputs(const Model& model) {
  CUELIGHT_ASSIGN(const CallCounter::Guard guard, model.state().calls.enter());
  return find_image_inputs(*model.state().plan->graph);
}

Result<ImageSettings> parse_image_settings(std::string_view text, const ImageSettings& base) {
  return read_image_settings(text, base);
}

Result<Tensor> pack_image_settings(std::span<const ImageSettings> images) { return write_records(images); }

}  // namespace cuelight
