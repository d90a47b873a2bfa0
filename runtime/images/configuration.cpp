#include "cuelight/runtime/images/configuration.h"

#include <fmt/format.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/fork_guard.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/input_file.h"

namespace cuelight {
namespace {

namespace pb = google::protobuf;
using FieldProto = pb::FieldDescriptorProto;
using Places = pb::TextFormat::ParseInfoTree;

constexpr size_t kMostConfigurationBytes = size_t{1} << 20;  // One with a comment on every key has 10 KiB.
constexpr std::string_view kBlockKey = "aipp_op";
constexpr std::array<std::string_view, 6> kAscendKeys = {"cpadding_value",     "input_edge_idx",
                                                         "raw_rgbir_to_f16_n", "rotation_angle",
                                                         "single_line_mode",   "support_rotation"};

// A file may give these in place of names, so they are CANN's.
constexpr std::array<int, kPixelFormatNames.size()> kFormatNumbers = {3, 2, 4, 1};
constexpr int kStaticMode = 1;
constexpr int kDynamicMode = 2;

pb::FileDescriptorProto describe_configuration() {
  pb::FileDescriptorProto file;
  file.set_name("aipp.proto");
  const auto add_value = [](pb::EnumDescriptorProto& type, std::string_view name, int number) {
    pb::EnumValueDescriptorProto& value = *type.add_value();
    value.set_name(std::string(name));
    value.set_number(number);
  };
  pb::EnumDescriptorProto& mode = *file.add_enum_type();
  mode.set_name("Mode");
  add_value(mode, "static", kStaticMode);
  add_value(mode, "dynamic", kDynamicMode);
  pb::EnumDescriptorProto& format = *file.add_enum_type();
  format.set_name("Format");
  for (size_t at = 0; at < kFormatNumbers.size(); ++at)
    add_value(format, kPixelFormatNames[at], kFormatNumbers[at]);

  const auto add = [](pb::DescriptorProto& message, std::string_view name, FieldProto::Type type) {
    FieldProto* field = message.add_field();
    field->set_name(std::string(name));
    field->set_number(message.field_size());
    field->set_type(type);
    field->set_label(FieldProto::LABEL_OPTIONAL);
    return field;
  };
  pb::DescriptorProto& block = *file.add_message_type();
  block.set_name("Block");
  add(block, "aipp_mode", FieldProto::TYPE_ENUM)->set_type_name("Mode");
  add(block, "related_input_rank", FieldProto::TYPE_UINT32);
  add(block, "related_input_name", FieldProto::TYPE_BYTES);
  add(block, "max_src_image_size", FieldProto::TYPE_UINT32);
  for (const ImageKey& key : image_keys()) {
    constexpr std::array kTypes = {FieldProto::TYPE_ENUM, FieldProto::TYPE_BOOL, FieldProto::TYPE_INT32,
                                   FieldProto::TYPE_DOUBLE};
    FieldProto* field = add(block, key.name, kTypes[static_cast<size_t>(key.kind)]);
    if (key.kind == ImageKey::Kind::kFormat) field->set_type_name("Format");
  }
  // These are X's, which is dropped.
  for (const char* name : {"mean_chn_3", "min_chn_3", "var_reci_chn_3"})
    add(block, name, FieldProto::TYPE_DOUBLE);

  pb::DescriptorProto& whole = *file.add_message_type();
  whole.set_name("Whole");
  FieldProto* blocks = add(whole, kBlockKey, FieldProto::TYPE_MESSAGE);
  blocks->set_type_name("Block");
  blocks->set_label(FieldProto::LABEL_REPEATED);
  return file;
}

// Lines and columns count from 0.
struct FirstParseError : pb::io::ErrorCollector {
  void AddError(int at_line, int at_column, const std::string& text) override {
    if (!message.empty()) return;
    line = at_line;
    column = at_column;
    message = text;
  }
  int line = 0;
  int column = 0;
  std::string message;
};

// The first token for which `is_last` holds, and the one before it.
template <class IsLast>
std::array<pb::io::Tokenizer::Token, 2> scan_tokens(std::string_view text, IsLast is_last) {
  pb::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  FirstParseError ignored;
  pb::io::Tokenizer tokens(&stream, &ignored);
  tokens.set_comment_style(pb::io::Tokenizer::SH_COMMENT_STYLE);
  while (tokens.Next() && !is_last(tokens.current())) {
  }
  return {tokens.current(), tokens.previous()};
}

std::string unknown_key_text(const std::string& key, const pb::Descriptor& block) {
  if (key == kBlockKey) return "an aipp_op begins inside another; close that with }";
  if (block.FindFieldByName(key)) return fmt::format("'{}' belongs inside aipp_op {{ }}", key);
  if (std::ranges::count(kAscendKeys, key))
    return fmt::format("'{}' is only for Ascend hardware, and not supported; remove it", key);
  std::vector<std::string_view> names = {kBlockKey};
  for (int index = 0; index < block.field_count(); ++index) names.emplace_back(block.field(index)->name());
  return fmt::format("unknown key '{}'{}", printable(key), did_you_mean(key, names));
}

// Protobuf finds a word wrong only once it stands at the next, which may be lines further down.
Failure explain_parse_error(const FirstParseError& parse_error, std::string_view text,
                            const pb::Descriptor& block) {
  const auto says = [&](std::string_view words) {
    return parse_error.message.find(words) != std::string::npos;
  };
  const pb::io::Tokenizer::Token word = scan_tokens(text, [&](const pb::io::Tokenizer::Token& token) {
    return std::pair(token.line, token.column) >= std::pair(parse_error.line, parse_error.column);
  })[1];
  const int line = word.line + 1;
  if (says("has no field named")) return invalid("line {}: {}", line, unknown_key_text(word.text, block));
  if (says("specified multiple times")) return invalid("line {}: '{}' is set twice", line, word.text);
  if (says("Unknown enumeration value") && says("\"aipp_mode\""))
    return invalid("line {}: aipp_mode must be static or dynamic, not '{}'", line, printable(word.text));
  if (says("Unknown enumeration value")) {
    return invalid("line {}: input_format '{}' is not among the supported {}{}", line, printable(word.text),
                   fmt::join(kPixelFormatNames, ", "), did_you_mean(word.text, kPixelFormatNames));
  }
  if (says("boolean field"))
    return invalid("line {}: a switch must be true or false, not '{}'", line, printable(word.text));
  if (says("non ascii"))
    return invalid("line {}: only comments and strings may have characters beyond ASCII",
                   parse_error.line + 1);
  if (parse_error.message == "Expected identifier, got: ")
    return invalid("line {}: the text ends before aipp_op's closing }}", line);
  return invalid("line {}: {}", parse_error.line + 1, printable(parse_error.message));
}

// A block that has been parsed.
struct BlockFields {
  const pb::Message& message;
  const Places& places;

  // Null unless it is set.
  const pb::FieldDescriptor* find(std::string_view key) const {
    const pb::FieldDescriptor* field = message.GetDescriptor()->FindFieldByName(std::string(key));
    return message.GetReflection()->HasField(message, field) ? field : nullptr;
  }

  std::optional<double> number(std::string_view key) const {
    const pb::FieldDescriptor* field = find(key);
    if (!field) return std::nullopt;
    const pb::Reflection& values = *message.GetReflection();
    switch (field->cpp_type()) {
      case pb::FieldDescriptor::CPPTYPE_ENUM:
        return values.GetEnumValue(message, field);
      case pb::FieldDescriptor::CPPTYPE_BOOL:
        return values.GetBool(message, field);
      case pb::FieldDescriptor::CPPTYPE_INT32:
        return values.GetInt32(message, field);
      case pb::FieldDescriptor::CPPTYPE_UINT32:
        return values.GetUInt32(message, field);
      default:
        return values.GetDouble(message, field);
    }
  }

  Result<ImageSettings> over(ImageSettings settings) const {
    for (const ImageKey& key : image_keys()) {
      std::optional<double> value = number(key.name);
      if (!value) continue;
      if (key.kind == ImageKey::Kind::kFormat)
        value = std::ranges::find(kFormatNumbers, static_cast<int>(*value)) - kFormatNumbers.begin();
      // A key's switch comes before it, so a fault in the ranges is this key's.
      Status status = key.set(settings, *value);
      if (status) status = check_key_ranges(settings);
      if (!status)
        return within(fmt::format("line {}", places.GetLocation(find(key.name), -1).line + 1),
                      status.error());
    }
    return settings;
  }
};

// Owns what protobuf makes of a text.
class ParsedConfiguration {
 public:
  enum class BareKeys : bool { kRefuse, kAllow };

  Status parse(std::string_view text, BareKeys bare_keys) {
    if (text.size() > kMostConfigurationBytes)
      return invalid("it has more than {} bytes, too many for an aipp.cfg", kMostConfigurationBytes);
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
      return invalid("it is in UTF-16; save it as UTF-8");
    if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    const ForkGuard guard;  // Protobuf takes locks of the whole process.
    const pb::FileDescriptor& schema = *pool_.BuildFile(describe_configuration());
    const pb::Descriptor& block = *schema.FindMessageTypeByName("Block");
    is_bare_ = bare_keys == BareKeys::kAllow &&
               scan_tokens(text, [](const auto&) { return true; })[0].text != kBlockKey;
    message_.reset(factory_.GetPrototype(is_bare_ ? &block : schema.FindMessageTypeByName("Whole"))->New());

    FirstParseError parse_error;
    pb::TextFormat::Parser parser;
    parser.RecordErrorsTo(&parse_error);
    parser.WriteLocationsTo(&places_);
    if (!parser.ParseFromString(std::string(text), message_.get()))
      return explain_parse_error(parse_error, text, block);
    return {};
  }

  int count() const { return is_bare_ ? 1 : message_->GetReflection()->FieldSize(*message_, blocks()); }
  // A list of blocks in brackets has one place for all.
  int line(int index) const { return std::max(places_.GetLocation(blocks(), index).line, 0) + 1; }
  BlockFields block(int index) const {
    if (is_bare_) return {*message_, places_};
    return {message_->GetReflection()->GetRepeatedMessage(*message_, blocks(), index),
            *places_.GetTreeForNested(blocks(), index)};
  }

 private:
  const pb::FieldDescriptor* blocks() const { return message_->GetDescriptor()->field(0); }

  pb::DescriptorPool pool_;
  pb::DynamicMessageFactory factory_;
  std::unique_ptr<pb::Message> message_;
  Places places_;
  bool is_bare_ = false;
};

Result<ImageBlock> read_block(const BlockFields& fields, int line) {
  const auto lacks = [&](std::string_view what) {
    return invalid("line {}: this aipp_op needs {}", line, what);
  };
  ImageBlock block{.line = line, .is_dynamic = fields.number("aipp_mode") == kDynamicMode};
  CUELIGHT_ASSIGN(block.settings, fields.over({}));
  if (!fields.find("aipp_mode")) return lacks("aipp_mode: static or dynamic");
  if (const auto rank = fields.number("related_input_rank")) block.input_rank = static_cast<int64_t>(*rank);
  if (const pb::FieldDescriptor* name = fields.find("related_input_name"))
    block.input_name = fields.message.GetReflection()->GetString(fields.message, name);
  if (block.is_dynamic) {
    block.max_src_image_size = static_cast<int64_t>(fields.number("max_src_image_size").value_or(0));
    if (block.max_src_image_size == 0) return lacks("max_src_image_size, the bytes of the largest image");
  } else if (!fields.find("input_format")) {
    return lacks(fmt::format("an input_format: {}", fmt::join(kPixelFormatNames, ", ")));
  }
  // CANN fills the gaps from a matrix of its own, where a reader would expect 0.
  for (const ImageKey& key : image_keys()) {
    if (block.settings.csc_switch && key.name.starts_with("matrix_") && !fields.find(key.name))
      return lacks(fmt::format("{}: with csc_switch, all nine must be set", key.name));
  }
  return block;
}

Result<std::vector<ImageBlock>> read_blocks(std::string_view text) {
  ParsedConfiguration parsed;
  CUELIGHT_TRY(parsed.parse(text, ParsedConfiguration::BareKeys::kRefuse));
  if (parsed.count() == 0) return invalid("it has no aipp_op {{ }} block");
  std::vector<ImageBlock> blocks(parsed.count());
  for (int index = 0; index < parsed.count(); ++index) {
    CUELIGHT_ASSIGN(blocks[index], read_block(parsed.block(index), parsed.line(index)));
  }
  return blocks;
}

}  // namespace

Result<std::vector<ImageBlock>> read_image_blocks(const std::filesystem::path& path) {
  CUELIGHT_ASSIGN(const Tensor file, read_file(path, kMostConfigurationBytes + 1));
  Result<std::vector<ImageBlock>> blocks = read_blocks(as_text(file.bytes()));
  if (!blocks) return within(path.string(), blocks.error());
  return blocks;
}

Result<ImageSettings> read_image_settings(std::string_view text, const ImageSettings& base) {
  ParsedConfiguration parsed;
  CUELIGHT_TRY(parsed.parse(text, ParsedConfiguration::BareKeys::kAllow));
  if (parsed.count() != 1)
    return invalid("it has {} aipp_op blocks, but one image takes one", parsed.count());
  CUELIGHT_TRY(check_key_ranges(base));
  return parsed.block(0).over(base);
}

}  // namespace cuelight
