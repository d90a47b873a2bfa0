#include "input/photo.h"

#include <stb_image.h>

#include <cstring>
#include <fstream>
#include <memory>

#include "input/photo_format.h"

namespace cuelight::cli {
namespace {

constexpr int64_t kMostPhotoPixels = 250'000'000;  // Above any phone's. A tiny file may claim gigabytes.
constexpr uintmax_t kMostPhotoBytes = INT32_MAX;   // stb counts them in an int.
constexpr int kFirstSidewaysOrientation = 5;

// Stored RGB pixels, addressed as they are to be seen.
class UprightPixels {
 public:
  UprightPixels(const uint8_t* stored, int64_t stored_width, int64_t stored_height, int orientation)
      : corner_(stored), right_(3), down_(3 * stored_width) {
    const auto reverse = [&](int64_t& step, int64_t count) {
      corner_ += step * (count - 1);
      step = -step;
    };
    const auto is_among = [&](std::initializer_list<int> list) {
      return std::ranges::count(list, orientation) > 0;
    };
    if (is_among({2, 3, 7, 8})) reverse(right_, stored_width);
    if (is_among({3, 4, 6, 7})) reverse(down_, stored_height);
    if (orientation >= kFirstSidewaysOrientation) std::swap(right_, down_);
  }

  const uint8_t* at(int64_t x, int64_t y) const { return corner_ + (x * right_ + y * down_); }

 private:
  const uint8_t* corner_;
  int64_t right_;
  int64_t down_;
};

// Full-range BT.601, as in JPEG, in 65536ths.
using ColourWeights = std::array<int32_t, 3>;
constexpr ColourWeights kLumaWeights = {19595, 38470, 7471};
constexpr std::array<ColourWeights, 2> kChromaWeights = {{{-11058, -21710, 32768}, {32768, -27439, -5329}}};

int32_t weigh(const uint8_t* rgb, const ColourWeights& weights) {
  return rgb[0] * weights[0] + rgb[1] * weights[1] + rgb[2] * weights[2];
}

void write_yuv(const UprightPixels& source, int64_t width, int64_t height, bool has_chroma, uint8_t* next) {
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x)
      *next++ = static_cast<uint8_t>((weigh(source.at(x, y), kLumaWeights) + (1 << 15)) >> 16);
  }
  for (int64_t y = 0; has_chroma && y < height; y += 2) {
    for (int64_t x = 0; x < width; x += 2) {
      for (const ColourWeights& weights : kChromaWeights) {
        int32_t sum = 0;
        for (int corner = 0; corner < 4; ++corner)
          sum += weigh(source.at(x + corner % 2, y + corner / 2), weights);
        *next++ = static_cast<uint8_t>(std::min(128 + ((sum + (1 << 17)) >> 18), 255));
      }
    }
  }
}

void write_rgb(const UprightPixels& source, int64_t width, int64_t height, bool has_x, bool x_is_first,
               uint8_t* next) {
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x, next += 3 + has_x) {
      if (has_x) next[x_is_first ? 0 : 3] = UINT8_MAX;
      std::memcpy(next + (has_x && x_is_first), source.at(x, y), 3);
    }
  }
}

Failure undecodable(const std::filesystem::path& path) {
  const char* reason = stbi_failure_reason();
  return invalid(
      "cannot decode '{}' ({}): it is cut short, damaged, or a rare kind; save it again as a plain PNG or "
      "JPEG",
      path.string(), reason && *reason ? reason : "no reason given");
}

}  // namespace

bool Photo::is_one(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  std::string start(kPngMagic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start.starts_with(kPngMagic) || start.starts_with(kJpegMagic);
}

Result<Photo> Photo::open(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) return invalid("cannot read '{}': {}", path.string(), error.message());
  if (bytes > kMostPhotoBytes)
    return invalid("'{}' has {} bytes, and the most for an image is 2 GiB", path.string(), bytes);
  Photo photo;
  photo.path_ = path;
  photo.file_.resize(bytes);
  if (!std::ifstream(path, std::ios::binary)
           .read(reinterpret_cast<char*>(photo.file_.data()), std::ssize(photo.file_)))
    return unavailable("cannot read all of '{}'", path.string());
  if (!stbi_info_from_memory(photo.file_.data(), static_cast<int>(bytes), &photo.width_, &photo.height_,
                             nullptr))
    return undecodable(path);
  if (int64_t{photo.width_} * photo.height_ > kMostPhotoPixels) {
    return invalid("'{}' is {}x{}, and the most for an image is {} megapixels; scale it down", path.string(),
                   photo.width_, photo.height_, kMostPhotoPixels / 1'000'000);
  }
  const std::string_view file(reinterpret_cast<const char*>(photo.file_.data()), photo.file_.size());
  if (is_cut_short(file)) return invalid("cannot decode '{}': it is cut short; copy it again", path.string());
  photo.orientation_ = exif_orientation(file);
  if (photo.orientation_ >= kFirstSidewaysOrientation) std::swap(photo.width_, photo.height_);
  return photo;
}

Status Photo::decode(const ImageSettings& settings, uint8_t* pixels) const {
  int stored_width = 0;
  int stored_height = 0;
  const std::unique_ptr<uint8_t, decltype(&stbi_image_free)> stored(
      stbi_load_from_memory(file_.data(), static_cast<int>(file_.size()), &stored_width, &stored_height,
                            nullptr, 3),
      stbi_image_free);
  const bool is_sideways = orientation_ >= kFirstSidewaysOrientation;
  if (!stored || std::pair(stored_width, stored_height) !=
                     (is_sideways ? std::pair(height_, width_) : std::pair(width_, height_)))
    return undecodable(path_);
  const UprightPixels source(stored.get(), stored_width, stored_height, orientation_);
  const PixelFormat format = settings.input_format;
  if (format == PixelFormat::kYuv400 || format == PixelFormat::kYuv420sp) {
    write_yuv(source, width(format), height(format), format == PixelFormat::kYuv420sp, pixels);
  } else {
    write_rgb(source, width_, height_, format == PixelFormat::kXrgb8888, settings.ax_swap_switch, pixels);
  }
  return {};
}

}  // namespace cuelight::cli
