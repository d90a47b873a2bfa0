#pragma once

#include <string>
#include <string_view>

// Names come from models and peers, so they may hold what a terminal would take for a command.

namespace cuelight {

// Each byte of a control character, or that is not UTF-8, becomes "\x1b". Doing it again changes nothing.
std::string escape_controls(std::string_view text);
// For JSON in UTF-8, whose writers must escape only the controls below a space. The others become "\u009b".
std::string escape_controls_in_json(std::string_view json);

}  // namespace cuelight
