#include "cuelight/messages/escape.h"

#include <gtest/gtest.h>

#include "cuelight/messages/protocol.h"

namespace cuelight::test {
namespace {

TEST(Escape, KeepsTextAndShowsControlsAndBrokenUtf8) {
  EXPECT_EQ(escape_controls("conv/é 模型 \\x1b"), "conv/é 模型 \\x1b");
  EXPECT_EQ(escape_controls("\x1b[2J\n\x7f"), R"(\x1b[2J\x0a\x7f)");
  EXPECT_EQ(escape_controls("\xc2\x9b \x9b \xc0\x9b \xe2\x80\xa8 \xe6"),
            R"(\xc2\x9b \x9b \xc0\x9b \xe2\x80\xa8 \xe6)");
}

TEST(Escape, KeepsTheMeaningOfJson) {
  EXPECT_EQ(escape_controls_in_json("[\n \"é\x7f\xc2\x9b\\n\"]"), "[\n \"é\\u007f\\u009b\\n\"]");
}

TEST(Escape, CoversOwnErrorsAndThoseOfPeers) {
  EXPECT_EQ(invalid("no node '{}'", "\x1b").value().message, R"(no node '\x1b')");
  const Frame frame = make_frame({}, [](auto out) {
    write_status(out.initAnswered(), Failure(Error{ErrorKind::kInvalid, "a\rb"}));
  });
  FrameReader reader(frame);
  EXPECT_EQ(read_status(reader.message().getAnswered()).error().message, R"(a\x0db)");
}

}  // namespace
}  // namespace cuelight::test
