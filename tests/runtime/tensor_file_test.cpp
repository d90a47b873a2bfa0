#include "cuelight/runtime/tensor/tensor_file.h"

#include <gmock/gmock.h>

#include "cuelight/runtime/tensor/narrow_floats.h"
#include "support/scratch_folder.h"
#include "support/tensors.h"

namespace cuelight::test {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

std::string npy_file(const std::string& header, const std::string& data, char version = 1) {
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) +
         std::string(version == 1 ? 1 : 3, '\0') + header + data;
}

std::string header(std::string_view descr, std::string_view shape, std::string_view fortran_order = "False") {
  return fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", descr, fortran_order, shape);
}

class TensorFile : public testing::Test {
 protected:
  Result<NamedTensor> read(const std::string& content, std::string_view name = "t.npy") {
    return read_tensor(folder.write(name, content));
  }
  const ScratchFolder folder;
};

TEST_F(TensorFile, ReadsEveryFormOfNpy) {
  const struct {
    std::string file;
    std::string type;
    std::vector<double> values;
  } cases[] = {
      {npy_file(header("<f4", "()"), "\0\0\xc0\x3f"s), "float32[]", {1.5}},
      {npy_file(header(">f4", "(1,)"), "\x3f\xc0\0\0"s, 2), "float32[1]", {1.5}},
      {npy_file(header("<f2", "(1,)"), "\0\xc0"s, 3), "float16[1]", {-2}},
      {npy_file(header(">i2", "(2L, 1L)"), "\1\2\xff\xfe"), "int16[2,1]", {258, -2}},
      {npy_file(header("<i8", "(3, 0)", "True"), ""), "int64[3,0]", {}},
      {npy_file(header("|u1", "(2, 3, 2)", "True"), "\0\1\2\3\4\5\6\7\10\11\12\13"s),
       "uint8[2,3,2]",
       {0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11}},
      {npy_file(header(">u2", "(2, 2)", "True"), "\0\1\0\2\0\3\0\4"s), "uint16[2,2]", {1, 3, 2, 4}},
      {npy_file(R"({"shape":(1,),"descr":"i1","fortran_order":False})", "\xff"), "int8[1]", {-1}},
  };
  for (const auto& [file, type, values] : cases) {
    const Tensor tensor = must(read(file)).tensor;
    ASSERT_EQ(to_string(tensor.type()), type);
    for (int64_t index = 0; index < tensor.size(); ++index)
      EXPECT_EQ(tensor.as_double(index), values[index]) << type;
  }
}

TEST_F(TensorFile, MakesBoolsZeroOrOne) {
  const std::string data = "\0\1\xff"s;
  EXPECT_THAT(values_of<uint8_t>(must(read(npy_file(header("|b1", "(3,)"), data))).tensor),
              ElementsAre(0, 1, 1));
  EXPECT_THAT(values_of<uint8_t>(must(read("\x08\3\x10\x09\x4a\3" + data, "t.pb")).tensor),
              ElementsAre(0, 1, 1));
}

TEST_F(TensorFile, SaysWhyAFileCannotBeRead) {
  const struct {
    std::string file;
    std::string message;
    std::string name = "t.npy";
  } cases[] = {
      {"", "t.npy': the file is empty"},
      {"1,2,3\n", "not a .npy file"},
      {"1,2,3\n", "must be a NumPy .npy file or", "t.csv"},
      {"1,2,3\n", "not an ONNX TensorProto", "t.pb"},
      {"\x10\1\x1a\0"s, "a sequence", "t.pb"},
      {"PK\3\4....", ".npz", "t.npz"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {npy_file(header("<f4", "()"), "1234", 4), "version 4"},
      {npy_file(header("|O", "(1,)"), "pickle"), "Python objects"},
      {npy_file(header("<U0", "(9,)"), ""), "unsupported type (dtype '<U0')"},
      {npy_file(header("<c8", "(0,)"), ""), "complex"},
      {npy_file(header("<V2", "(0,)"), ""), "for bfloat16, use a .pb"},
      {npy_file(header("", "(0,)"), ""), "unsupported type"},
      {npy_file("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (0,)}", ""), "structured"},
      {npy_file("{'descr': '<f4', 'shape': (0,)}", ""), "corrupt"},
      {npy_file(header("<f4", "(1 1)"), "1234"), "corrupt"},
      {npy_file(header("<f4", "(99999999999999999999,)"), ""), "corrupt"},
      {npy_file(header("<f4", "(-1,)"), ""), "negative size"},
      {npy_file(header("<f4", "(4294967296, 4294967296)"), ""), "past the limit"},
      {npy_file(header("<f4", "(100000000000,)"), ""), "truncated"},
      {npy_file(header("<f4", "()"), "12345"), "takes 4 bytes, but 5"},
  };
  for (const auto& [file, message, name] : cases) EXPECT_THAT(error_of(read(file, name)), HasSubstr(message));
}

TEST_F(TensorFile, ReplacesNoFileOfAnotherKind) {
  for (const char* name : {"notes.npy", "notes.pb"}) {
    EXPECT_THAT(error_of(write_tensor(folder.write(name, "some notes"), {})),
                HasSubstr("is not a tensor file"));
    EXPECT_EQ(folder.read(name), "some notes");
  }
}

TEST_F(TensorFile, RefusesEveryTruncation) {
  for (const char* name : {"t.npy", "t.pb"}) {
    must(write_tensor(folder / name, {"x", floats({2}, {1, 2})}));
    const std::string whole = folder.read(name);
    for (size_t size = 1; size < whole.size(); ++size) {
      EXPECT_THAT(error_of(read(whole.substr(0, size), name)),
                  testing::ContainsRegex("truncated|but 0 are stored"));
    }
  }
}

TEST_F(TensorFile, WritesWhatNumPyAndOnnxWrite) {
  const NamedTensor tensor{"x", floats({1}, {1.5})};
  must(write_tensor(folder / "t.npy", tensor));
  must(write_tensor(folder / "t.pb", tensor));
  const std::string text =
      "{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }" + std::string(60, ' ') + '\n';
  EXPECT_EQ(folder.read("t.npy"), npy_file(text, "\0\0\xc0\x3f"s));
  EXPECT_EQ(folder.read("t.pb"), "\x08\1\x10\1\x42\1x\x4a\4\0\0\xc0\x3f"s);
}

TEST_F(TensorFile, ReadsBackEveryTypeIntoAlignedMemory) {
  for (int number = 0; number < 32; ++number) {
    const std::optional<DType> dtype = dtype_from_onnx(number);
    if (!dtype || dtype == DType::kString) continue;
    const bool is_narrow = bits_of(*dtype) < 8;
    const size_t range = is_narrow || dtype == DType::kBool ? 2 : 251;
    for (const Shape& shape : {Shape{}, Shape{2, 0}, Shape{3, 2000}}) {
      Tensor tensor = must(Tensor::allocate({*dtype, shape}));
      for (size_t index = 0; index < tensor.bytes().size(); ++index) {
        tensor.mutable_data()[index] = static_cast<std::byte>(index % range);
      }
      for (const std::string name : {"t.NPY", "t.pb"}) {
        const Status written = write_tensor(folder / name, {"x", tensor});
        if ((is_narrow || dtype == DType::kBfloat16 || is_narrow_float(*dtype)) && name != "t.pb") {
          EXPECT_THAT(error_of(written), HasSubstr(fmt::format("no {}; use .pb", name_of(*dtype))));
          continue;
        }
        ASSERT_TRUE(written);
        const NamedTensor back = must(read_tensor(folder / name));
        EXPECT_TRUE(same_bits(back.tensor, tensor)) << name << to_string(tensor.type());
        EXPECT_EQ(back.name, name == "t.pb" ? "x" : "");
        EXPECT_EQ(reinterpret_cast<uintptr_t>(back.tensor.data()) % kTensorAlignment, 0);
      }
    }
  }
  EXPECT_THAT(error_of(write_tensor(folder / "t.txt", {})), HasSubstr("must end in .npy or .pb"));
}

}  // namespace
}  // namespace cuelight::test
