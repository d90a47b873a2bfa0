#include "input/photo_format.h"

#include <libexif/exif-data.h>
#include <stb_image.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace cuelight::cli {
namespace {

constexpr std::string_view kExifHeader("Exif\0\0", 6);
constexpr int kMostProfileText = 1 << 20;  // libexif reads 64 KiB of a block, and each byte takes two digits.

// The parts that the files are made of. Each list of them ends with the image, or where the file is cut
// short.
struct JpegSegment {
  static constexpr uint8_t kEndOfImage = 0xD9;
  static constexpr uint8_t kApp1 = 0xE1;

  uint8_t marker = 0;
  std::string_view data;
};

struct PngChunk {
  std::string_view type;
  std::string_view data;
};

size_t big_endian(std::string_view bytes) {
  size_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

// After 0xFF: a coded byte of that value, TEM, a restart marker, the start of the image, or more filling.
bool begins_no_segment(uint8_t marker) {
  return marker <= 1 || (marker >= 0xD0 && marker <= 0xD8) || marker == 0xFF;
}

// Without the coded pixels between them, and without the segments of thumbnails and of appended images.
std::vector<JpegSegment> jpeg_segments(std::string_view file) {
  std::vector<JpegSegment> segments;
  for (size_t at = 0; (at = file.find('\xFF', at)) < file.size() - 1;) {
    const auto marker = static_cast<uint8_t>(file[++at]);
    if (begins_no_segment(marker)) continue;
    if (marker == JpegSegment::kEndOfImage) {
      segments.push_back({marker, {}});
      break;
    }
    const size_t length = big_endian(file.substr(++at, 2));  // It counts its own two bytes.
    if (length < 2 || length > file.size() - at) break;
    segments.push_back({marker, file.substr(at + 2, length - 2)});
    at += length;
  }
  return segments;
}

std::vector<PngChunk> png_chunks(std::string_view file) {
  constexpr size_t kSignatureBytes = 8;
  constexpr size_t kFramingBytes = 12;  // The length and the type before the data, and a checksum after it.
  std::vector<PngChunk> chunks;
  for (size_t at = kSignatureBytes; at + kFramingBytes <= file.size();) {
    const size_t length = big_endian(file.substr(at, 4));
    const std::string_view type = file.substr(at + 4, 4);
    if (type == "IEND" || length > file.size() - at - kFramingBytes) break;
    chunks.push_back({type, file.substr(at + 8, length)});
    at += kFramingBytes + length;
  }
  return chunks;
}

// libexif finds a block itself only among a JPEG's first segments, and wants the header, which PNG leaves
// out.
std::optional<int> orientation_in(std::string_view block) {
  const std::string headed = std::string(block.starts_with(kExifHeader) ? "" : kExifHeader).append(block);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(reinterpret_cast<const uint8_t*>(headed.data()),
                              static_cast<unsigned>(headed.size())),
      exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (!entry || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort)) return std::nullopt;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  return orientation >= 1 && orientation <= 8 ? std::optional(orientation) : std::nullopt;
}

// Takes it off the front of `text`, with its `end`.
std::string_view take_field(std::string_view& text, char end) {
  const std::string_view field = text.substr(0, text.find(end));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

// Empty if it is damaged or too long.
std::string inflated(std::string_view compressed) {
  std::string text(kMostProfileText, '\0');
  text.resize(std::max(0, stbi_zlib_decode_buffer(text.data(), kMostProfileText, compressed.data(),
                                                  static_cast<int>(compressed.size()))));
  return text;
}

// `rest` is what follows the keyword in a tEXt, zTXt or iTXt chunk.
std::string chunk_text(std::string_view type, std::string_view rest) {
  if (type == "tEXt" || rest.size() < 2) return std::string(rest);
  if (type == "zTXt") return inflated(rest.substr(1));
  const bool is_compressed = rest[0] != 0;
  rest.remove_prefix(2);
  take_field(rest, '\0');  // The language, and the keyword in that.
  take_field(rest, '\0');
  return is_compressed ? inflated(rest) : std::string(rest);
}

// After an empty line, one with its name and one with its size, it is lines of hexadecimal digits.
std::string raw_profile_bytes(std::string_view text) {
  for (int skipped = 0; skipped < 3; ++skipped) take_field(text, '\n');
  std::string digits(text);
  std::erase(digits, '\n');
  std::string bytes;
  for (size_t at = 0; at + 2 <= digits.size(); at += 2) {
    uint8_t byte = 0;
    if (std::from_chars(&digits[at], &digits[at + 2], byte, 16).ec != std::errc()) break;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

// ImageMagick, GIMP and Exiv2 put the block in a text chunk before PNG had one for it.
std::optional<int> orientation_in(const PngChunk& chunk) {
  if (chunk.type == "eXIf") return orientation_in(chunk.data);
  if (chunk.type != "tEXt" && chunk.type != "zTXt" && chunk.type != "iTXt") return std::nullopt;
  std::string_view rest = chunk.data;
  const std::string_view keyword = take_field(rest, '\0');
  if (keyword != "Raw profile type exif" && keyword != "Raw profile type APP1") return std::nullopt;
  return orientation_in(raw_profile_bytes(chunk_text(chunk.type, rest)));
}

std::optional<int> orientation_in(const JpegSegment& segment) {
  if (segment.marker != JpegSegment::kApp1 || !segment.data.starts_with(kExifHeader)) return std::nullopt;
  return orientation_in(segment.data);
}

template <class Block>
int first_orientation(const std::vector<Block>& blocks) {
  for (const Block& block : blocks) {
    if (const std::optional<int> orientation = orientation_in(block)) return *orientation;
  }
  return 1;
}

}  // namespace

bool is_cut_short(std::string_view file) {
  if (!file.starts_with(kJpegMagic)) return false;
  const std::vector<JpegSegment> segments = jpeg_segments(file);
  return segments.empty() || segments.back().marker != JpegSegment::kEndOfImage;
}

int exif_orientation(std::string_view file) {
  return file.starts_with(kPngMagic) ? first_orientation(png_chunks(file))
                                     : first_orientation(jpeg_segments(file));
}

}  // namespace cuelight::cli
