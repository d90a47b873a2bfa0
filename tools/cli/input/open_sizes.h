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
  int64_t side = 1;    // Of an image.
  int64_t channels = 1;
  int64_t samples = 1;  // Of sound.
  int64_t list = 1;     // Of an input with one axis.
};

// In the order to try them: a prompt or an image of the usual size; one token after a prompt, or an image
// that survives more halvings; short pieces; and the least.
constexpr std::array<OpenSizes, 4> kUsualSizes = {{
    {.length = 128, .past = 0, .side = 224, .channels = 3, .samples = kSampleRate, .list = 128},
    {.length = 128, .past = 127, .side = 256, .channels = 3, .samples = 512},
    {.length = 32, .past = 0, .side = 256, .channels = 1, .samples = 256},
    {},
}};

// Whether `text` contains one of these, which are in lower case, in any case.
bool has_word(std::string_view text, std::initializer_list<std::string_view> words);

int64_t size_for_axis(const OpenSizes& sizes, const Port& input, size_t axis);

}  // namespace cuelight::cli
