#include "cuelight/actors/system/typed_message.h"

#include <gmock/gmock.h>

#include "actors/support/loading.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Frame submit_with(std::shared_ptr<Attachment> attachment) {
  return make_frame(
      {}, [](auto out) { out.initSubmit(); }, std::move(attachment));
}

// What the caller gets who waits for the frame that `make` makes of a reply.
template <class Make>
Status answer_of(Runtime::State& runtime, const ActorRef& actor, Make make) {
  return runtime.await<void>({},
                             [&](auto answer) { actor.send(make(std::make_shared<Reply<void>>(answer))); });
}

TEST(TypedMessage, IsReadOnlyAsItsOwnVariantAndWithItsOwnAttachment) {
  const auto read = [](const Frame& frame) {
    return SubmitMessage::read(FrameReader(frame).message(), frame);
  };
  const auto request = std::make_shared<Request>();
  const Frame made = SubmitMessage::make(RunId{7}, request, [](auto submit) { submit.setPriority(3); });
  EXPECT_EQ(read(made), request);
  EXPECT_EQ(FrameReader(made).message().getRun(), 7U);
  EXPECT_EQ(FrameReader(made).message().getSubmit().getPriority(), 3);

  const Frame bare = submit_with(nullptr);
  const Frame wrong = submit_with(std::make_shared<Lease>());
  const Frame other = make_frame(
      {}, [](auto out) { out.setCancel(); }, request);
  for (const Frame& frame : {bare, wrong, other}) EXPECT_THROW(read(frame), UnexpectedMessage);
  EXPECT_EQ(SubmitMessage::read_optional(FrameReader(bare).message(), bare), nullptr);
  EXPECT_THROW(SubmitMessage::read_optional(FrameReader(wrong).message(), wrong), UnexpectedMessage);
}

TEST(TypedMessage, AnActorReportsAnUnexpectedOneToItsCallerAndGoesOn) {
  const auto state = must(Runtime::State::create({.threads = 1, .log_level = LogLevel::kOff}));
  const Model model =
      must(Runtime(state).load_operator({"Neg"}, std::vector<std::optional<DType>>{DType::kFloat32}));
  const auto loop = [](std::shared_ptr<Attachment> reply) {
    return make_frame(
        {}, [](auto out) { out.setBeginLoop(); }, std::move(reply));
  };
  for (const auto& [actor, name] :
       {std::pair(state->device_actor, "device cpu"), std::pair(state->run_order, "run order"),
        std::pair(model.state().executor->actor(), "model 'Neg'")}) {
    const Status answer = answer_of(*state, actor, loop);
    ASSERT_FALSE(answer);
    EXPECT_EQ(answer.error().kind, ErrorKind::kInternal);
    EXPECT_EQ(answer.error().message,
              fmt::format("{} got an unexpected message 'beginLoop': it takes no such message", name));
  }
  EXPECT_EQ(error_of(answer_of(*state, model.state().executor->actor(), submit_with)),
            "model 'Neg' got an unexpected message 'submit': its attachment has the wrong type");
  EXPECT_THAT(values_of<float>(must(run(model, floats({1}, {2}))).at(0)), ElementsAre(-2));
}

TEST(TypedMessage, OneThatNobodyWaitsForIsLogged) {
  testing::internal::CaptureStderr();
  {
    const auto state = must(Runtime::State::create({.threads = 1, .log_level = LogLevel::kWarning}));
    state->tell(state->run_order, submit_with(nullptr));
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("run order got an unexpected message 'submit': its attachment is missing"));
}

}  // namespace
}  // namespace cuelight::test
