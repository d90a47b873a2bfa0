#pragma once

#include "input/photo.h"

namespace cuelight::cli {

// Collects what the command line gives to the inputs that take pixels.
class ImageFeeds {
 public:
  static Result<ImageFeeds> of(const Model& model);

  bool has_inputs() const { return !feeds_.empty(); }
  // Photos for one input make a batch. One with no name goes to the first such input that is not in `given`
  // and has none yet, or else to the last that has.
  Status add_photo(const std::string& name, const std::filesystem::path& path,
                   std::span<const NamedTensor> given);
  // [NAME=]TEXT or [NAME=]FILE, for the next image of a dynamic input.
  Status add_settings(const std::string& argument);

  // Adds the photos' pixels to `given`.
  Status decode_photos(std::vector<NamedTensor>& given);
  // Then, once all in `given` have names, adds the settings that it lacks. With `makes_up_pixels`, also
  // black images for the dynamic inputs that it lacks.
  Status supply_settings(std::vector<NamedTensor>& given, bool makes_up_pixels);

 private:
  struct Feed {
    ImageInput input;
    Port port;
    std::vector<Photo> photos;
    std::vector<ImageSettings> settings;
  };

  std::vector<Feed> feeds_;
};

}  // namespace cuelight::cli
