#include "input/image_feeds.h"

#include <fstream>

namespace cuelight::cli {
namespace {

const NamedTensor* find_given(std::span<const NamedTensor> given, const std::string& name) {
  const auto found = std::ranges::find(given, name, &NamedTensor::name);
  return found == given.end() ? nullptr : &*found;
}

// Makes `settings` one for each image. They are the file's where none are given.
Status spread_settings(std::vector<ImageSettings>& settings, const ImageInput& input, size_t images) {
  if (settings.size() > 1 && settings.size() != images) {
    return invalid(
        "--image-settings is given {} times for input '{}', whose batch is {}; give it once, or once for "
        "each image",
        settings.size(), input.name, images);
  }
  settings.resize(images, settings.empty() ? input.settings : settings[0]);
  return {};
}

Status take_size(const Photo& photo, ImageSettings& settings) {
  const int32_t width = photo.width(settings.input_format);
  const int32_t height = photo.height(settings.input_format);
  const auto allows = [](int32_t set, int32_t size) { return set == 0 || set == size; };
  if (!allows(settings.src_image_size_w, width) || !allows(settings.src_image_size_h, height)) {
    return invalid(
        "'{0}' is {1}x{2}, but the source size is set to {3}x{4}; set src_image_size_w: {1} and "
        "src_image_size_h: {2}, or leave both out and set resize: true to take any size",
        photo.path().string(), width, height, settings.src_image_size_w, settings.src_image_size_h);
  }
  settings.src_image_size_w = width;
  settings.src_image_size_h = height;
  return {};
}

int64_t source_bytes(const ImageSettings& settings) {
  return image_bytes(settings.input_format, settings.src_image_size_w, settings.src_image_size_h);
}

// The shape of one image in the input's batch.
Result<Shape> shape_in_batch(const std::string& what, const ImageSettings& settings, const ImageInput& input,
                             const Port& port) {
  const int64_t width = settings.src_image_size_w;
  const int64_t height = settings.src_image_size_h;
  const std::vector<Dim> dims = port.dims.value_or(std::vector<Dim>());
  if (input.is_dynamic()) {
    const int64_t bytes = source_bytes(settings);
    if (bytes <= input.max_src_image_size) return Shape{std::max(bytes, dims.empty() ? 0 : dims.back().min)};
    return invalid("{} is {}x{}, which takes {} bytes, but max_src_image_size is {}; raise that", what, width,
                   height, bytes, input.max_src_image_size);
  }
  const bool is_nv12 = settings.input_format == PixelFormat::kYuv420sp;
  const Shape shape = is_nv12 ? Shape{height / 2 * 3, width, 1}
                              : Shape{height, width, image_bytes(settings.input_format, 1, 1)};
  const auto allows = [](const Dim& dim, int64_t size) { return dim.min <= size && size <= dim.max; };
  if (dims.empty() || std::equal(dims.begin() + 1, dims.end(), shape.begin(), shape.end(), allows))
    return shape;
  return invalid("{} is {}x{}, but input '{}' takes {}{}", what, width, height, input.name, type_text(port),
                 settings.crop     ? ", to hold the crop"
                 : settings.resize ? ""
                                   : "; set resize: true to take any size");
}

Result<Tensor> black_images(int64_t batch, Shape shape) {
  shape.insert(shape.begin(), batch);
  CUELIGHT_ASSIGN(Tensor pixels, Tensor::allocate({DType::kUint8, std::move(shape)}));
  std::ranges::fill(pixels.mutable_values<uint8_t>(), 0);
  return pixels;
}

// Of the source size that the settings have, or else the model's.
Result<Tensor> made_up_images(std::vector<ImageSettings>& settings, const ImageInput& input,
                              const Port& port) {
  const std::vector<Dim>& model = *input.original.dims;
  CUELIGHT_TRY(spread_settings(settings, input,
                               std::max<size_t>({1, settings.size(), static_cast<size_t>(model[0].min)})));
  Shape largest;
  for (ImageSettings& one : settings) {
    if (one.src_image_size_h == 0)
      one.src_image_size_h = static_cast<int32_t>(model[input.channels_last ? 1 : 2].min);
    if (one.src_image_size_w == 0)
      one.src_image_size_w = static_cast<int32_t>(model[input.channels_last ? 2 : 3].min);
    CUELIGHT_ASSIGN(const Shape shape, shape_in_batch("the made-up image", one, input, port));
    largest = std::max(largest, shape);
  }
  return black_images(std::ssize(settings), largest);
}

Result<std::string> settings_text(const std::string& argument) {
  std::error_code ignored;
  if (!std::filesystem::exists(argument, ignored) && argument.find(':') != std::string::npos) return argument;
  constexpr size_t kMostRead = size_t{2} << 20;  // More than the parser takes, which then says so.
  std::ifstream file(argument, std::ios::binary);
  std::string text(kMostRead, '\0');
  file.read(text.data(), std::ssize(text));
  if (!file.is_open() || file.bad())
    return invalid("it is neither a file that can be read, nor keys such as \"resize: true\"");
  text.resize(file.gcount());
  return text;
}

}  // namespace

Result<ImageFeeds> ImageFeeds::of(const Model& model) {
  CUELIGHT_ASSIGN(const std::vector<ImageInput> inputs, image_inputs(model));
  ImageFeeds feeds;
  for (const ImageInput& input : inputs) {
    const auto port = std::ranges::find(model.info().inputs, input.name, &Port::name);
    if (port != model.info().inputs.end()) feeds.feeds_.push_back({input, *port});
  }
  return feeds;
}

Status ImageFeeds::add_photo(const std::string& name, const std::filesystem::path& path,
                             std::span<const NamedTensor> given) {
  Feed* chosen = nullptr;
  for (Feed& feed : feeds_) {
    if (name.empty() ? find_given(given, feed.input.name) != nullptr : name != feed.input.name) continue;
    chosen = &feed;
    if (feed.photos.empty()) break;
  }
  if (!chosen && name.empty() && has_inputs())
    return invalid("'{}' is an image, but each input that takes one is already given", path.string());
  if (!chosen) {
    return invalid("'{}' is an image, but {} no image preprocessing; give --aipp FILE with an aipp_op for {}",
                   path.string(),
                   name.empty() ? "the model has" : fmt::format("there is no input '{}', or it has", name),
                   name.empty() ? "its input" : "it");
  }
  CUELIGHT_ASSIGN(Photo photo, Photo::open(path));
  chosen->photos.push_back(std::move(photo));
  return {};
}

Status ImageFeeds::add_settings(const std::string& argument) {
  std::vector<Feed*> dynamic;
  for (Feed& feed : feeds_) {
    if (feed.input.is_dynamic()) dynamic.push_back(&feed);
  }
  if (dynamic.empty()) return invalid("--image-settings needs an input with aipp_mode: dynamic");
  const auto named =
      std::ranges::find_if(dynamic, [&](Feed* feed) { return argument.starts_with(feed->input.name + "="); });
  const bool has_name = named != dynamic.end();
  if (!has_name && dynamic.size() > 1)
    return invalid("the model has {} dynamic inputs, so begin --image-settings with NAME=", dynamic.size());
  Feed& feed = has_name ? **named : *dynamic[0];
  const Result<ImageSettings> settings =
      settings_text(argument.substr(has_name ? feed.input.name.size() + 1 : 0))
          .and_then([&](const std::string& text) { return parse_image_settings(text, feed.input.settings); });
  if (!settings) return within(fmt::format("--image-settings '{}'", argument), settings.error());
  feed.settings.push_back(*settings);
  return {};
}

Status ImageFeeds::decode_photos(std::vector<NamedTensor>& given) {
  for (auto& [input, port, photos, settings] : feeds_) {
    if (photos.empty()) continue;
    CUELIGHT_TRY(spread_settings(settings, input, photos.size()));
    Shape largest;
    for (size_t index = 0; index < photos.size(); ++index) {
      const std::string what = fmt::format("'{}'", photos[index].path().string());
      CUELIGHT_TRY(take_size(photos[index], settings[index]));
      CUELIGHT_ASSIGN(const Shape shape, shape_in_batch(what, settings[index], input, port));
      if (index > 0 && !input.is_dynamic() && shape != largest) {
        return invalid("{} and '{}' differ in size, which in one batch needs aipp_mode: dynamic", what,
                       photos[0].path().string());
      }
      largest = std::max(largest, shape);
    }
    CUELIGHT_ASSIGN(Tensor pixels, black_images(std::ssize(photos), largest));
    uint8_t* first = pixels.mutable_values<uint8_t>().data();
    for (int64_t index = 0; index < std::ssize(photos); ++index)
      CUELIGHT_TRY(photos[index].decode(settings[index], first + index * element_count(largest)));
    given.push_back({input.name, std::move(pixels)});
  }
  return {};
}

Status ImageFeeds::supply_settings(std::vector<NamedTensor>& given, bool makes_up_pixels) {
  for (auto& [input, port, photos, settings] : feeds_) {
    if (!input.is_dynamic()) continue;
    if (find_given(given, input.settings_input)) {
      if (settings.empty()) continue;
      return invalid("input '{}' cannot be given beside an image file or --image-settings",
                     input.settings_input);
    }
    if (!find_given(given, input.name) && makes_up_pixels) {
      CUELIGHT_ASSIGN(Tensor pixels, made_up_images(settings, input, port));
      given.push_back({input.name, std::move(pixels)});
    }
    // Pixels that are missing or of the wrong shape are the run's to report.
    const NamedTensor* pixels = find_given(given, input.name);
    const bool is_batch = pixels && pixels->tensor.shape().size() == 2 && pixels->tensor.size() > 0;
    CUELIGHT_TRY(spread_settings(
        settings, input, is_batch ? pixels->tensor.shape()[0] : std::max<size_t>(settings.size(), 1)));
    CUELIGHT_ASSIGN(Tensor records, pack_image_settings(settings));
    given.push_back({input.settings_input, std::move(records)});
  }
  return {};
}

}  // namespace cuelight::cli
