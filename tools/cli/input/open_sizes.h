#pragma once

// Sizes for the axes that a model leaves open, by what each axis seems to be.

#include <array>

#include "cuelight/actors/cuelight.h"

namespace cuelight::cli {

constexpr int64_t kSampleRate = 16000;

// A batch is always 1.
struct OpenSizes {
  int64_t length = 1;  // Of a text, and of whatever is nothing below.
  int64_t past = 1;    // Of a decoder's cache.
  int64_t height = 1;  // Of an image.
  int64_t width = 1;
  int64_t head = 1;  // The size of an attention head.
  int64_t channels = 1;
  int64_t samples = 1;  // Of sound.
  int64_t list = 1;     // Of an input with one axis.
};

// In the order to try them: a prompt, or an image of the usual size; one token after a prompt, or an image
// that survives more halvings; a window of sound, or a line of text in either usual height; and the least.
constexpr std::array<OpenSizes, 5> kUsualSizes = {{
    {.length = 128,
     .past = 0,
     .height = 224,
     .width = 224,
     .head = 64,
     .channels = 3,
     .samples = kSampleRate,
     .list = 128},
    {.length = 128, .past = 127, .height = 256, .width = 256, .head = 64, .channels = 3, .samples = 512},
    {.length = 512, .past = 0, .height = 48, .width = 320, .head = 128, .channels = 3, .samples = 256},
    {.length = 32, .past = 0, .height = 32, .width = 320, .head = 32, .channels = 1, .samples = kSampleRate},
    {},
}};

// Whether `text` contains one of these, which are in lower case, in any case.
bool has_word(std::string_view text, std::initializer_list<std::string_view> words);

int64_t size_for_axis(const OpenSizes& sizes, const Port& input, size_t axis);

}  // namespace cuelight::cli
