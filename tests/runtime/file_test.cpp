#include "cuelight/runtime/support/file.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/tensor/input_file.h"
#include "support/scratch_folder.h"
#include "support/tensors.h"

namespace cuelight::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

// In three pieces, one of them empty.
std::array<std::span<const std::byte>, 3> pieces_of(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.first(1), {}, bytes.subspan(1)};
}

Status write_text(const fs::path& path, std::string_view text) { return write_file(path, pieces_of(text)); }

// Not the same in any two pages.
std::string counting_text(size_t size) {
  std::string text(size, '\0');
  for (size_t at = 0; at < size; ++at) text[at] = static_cast<char>(at % 251);
  return text;
}

template <class Work>
auto with_temporary_folder(const fs::path& folder, Work work) {
  const std::string before = fs::temp_directory_path();
  ::setenv("TMPDIR", folder.c_str(), 1);
  auto result = work();
  ::setenv("TMPDIR", before.c_str(), 1);
  return result;
}

TEST(Snapshot, KeepsItsBytesWhenTheFileIsWrittenTo) {
  const ScratchFolder folder;
  // Where there is a /dev/shm, it is another file system.
  for (const fs::path& temporary : {folder.path(), fs::path("/dev/shm"), folder / "gone"}) {
    for (const size_t size : {size_t{0}, size_t{10'000}, kLeastSpilledBytes + 5}) {
      const std::string text = counting_text(size + 70);
      const auto file = must(InputFile::open(folder.write("a", text)));
      const Snapshot copy = must(with_temporary_folder(temporary, [&] { return file->snapshot(64, size); }));
      EXPECT_EQ(copy.mapping != nullptr, size >= kLeastSpilledBytes && fs::exists(temporary));
      folder.write("a", "after");
      if (copy.mapping) copy.mapping->release_pages();
      EXPECT_TRUE(as_text(copy.bytes.bytes()) == text.substr(64, size)) << temporary << size;
    }
  }
  EXPECT_EQ(folder.entry_count(), 1);
}

TEST(Snapshot, IsRefusedIfTheFileHasChangedSinceItWasOpened) {
  const ScratchFolder folder;
  for (const size_t size : {size_t{100}, kLeastSpilledBytes}) {
    for (const size_t later_size : {size - 1, size, size + 1}) {
      const fs::path path = folder.write("a", std::string(size, 'a'));
      fs::last_write_time(path,
                          fs::last_write_time(path) - std::chrono::seconds(1));  // That clock is coarse.
      const auto file = must(InputFile::open(path));
      folder.write("a", std::string(later_size, 'b'));
      EXPECT_THAT(error_of(file->snapshot()), HasSubstr("has changed"));
    }
  }
}

TEST(Snapshot, IsOfTheOpenedFileWhenAnotherTakesItsName) {
  const ScratchFolder folder;
  const auto file = must(InputFile::open(folder.write("a", "before")));
  must(write_text(folder / "a", "after"));
  EXPECT_EQ(as_text(must(file->snapshot()).bytes.bytes()), "before");
  EXPECT_EQ(as_text(must(read_file(folder / "a", 3)).bytes()), "aft");
}

TEST(MappedFile, ReleasesNoPageButItsOwn) {
  const ScratchFolder folder;
  const std::string text(1 << 20, 'x');
  const auto file = must(MappedFile::spill(pieces_of(text)));
  file->release_pages(std::as_bytes(std::span(text)));  // That would zero it.
  file->release_pages(file->bytes().subspan(5, 1 << 19));
  EXPECT_EQ(std::ranges::count(text, 'x'), 1 << 20);
  EXPECT_TRUE(as_text(file->bytes()) == text);
}

TEST(InputFile, NamesWhatIsNoFile) {
  const ScratchFolder folder;
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(error_of(InputFile::open(folder / "pipe")), HasSubstr("pipe': it is a pipe"));
  EXPECT_THAT(error_of(InputFile::open(folder.path())), HasSubstr("it is a folder"));
  EXPECT_THAT(error_of(InputFile::open(folder / "gone")), HasSubstr("gone': No such file"));
}

TEST(MappedFile, SpillsToTheTemporaryFolderWithoutAName) {
  const ScratchFolder folder;
  const auto spill = [] { return MappedFile::spill(pieces_of("weights")); };
  const auto spilled = with_temporary_folder(folder.path(), spill);
  const auto failed = with_temporary_folder(folder / "gone", spill);
  EXPECT_EQ(as_text(must(spilled)->bytes()), "weights");
  EXPECT_EQ(folder.entry_count(), 0);
  EXPECT_THAT(error_of(failed), HasSubstr("set TMPDIR"));
}

TEST(WriteFile, IsPrivateButKeepsAnOldMode) {
  const ScratchFolder folder;
  fs::permissions(folder.write("old", "x"), fs::perms{0604});
  const mode_t before = ::umask(0);
  EXPECT_TRUE(write_text(folder / "new", "text"));
  EXPECT_TRUE(write_text(folder / "old", "text"));
  ::umask(before);
  EXPECT_EQ(fs::status(folder / "new").permissions(), fs::perms{0600});
  EXPECT_EQ(fs::status(folder / "old").permissions(), fs::perms{0604});
  EXPECT_EQ(folder.entry_count(), 2);
}

TEST(WriteFile, WritesThroughLinks) {
  const ScratchFolder folder;
  fs::create_directory(folder / "sub");
  fs::create_symlink("sub/second", folder / "first");
  fs::create_symlink("target", folder / "sub/second");
  for (const char* text : {"made", "replaced"}) {
    must(write_text(folder / "first", text));
    EXPECT_EQ(folder.read("sub/target"), text);
    EXPECT_TRUE(fs::is_symlink(folder / "first") && fs::is_symlink(folder / "sub/second"));
  }
  fs::create_symlink("loop", folder / "loop");
  EXPECT_THAT(error_of(write_text(folder / "loop", "text")), HasSubstr("symbolic links"));
}

TEST(WriteFile, TakesTheLongestName) {
  const ScratchFolder folder;
  const std::string name(::pathconf(folder.path().c_str(), _PC_NAME_MAX), 'n');
  must(write_text(folder / name, "text"));
  EXPECT_EQ(folder.read(name), "text");
  EXPECT_THAT(error_of(write_text(folder / (name + "n"), "text")), HasSubstr("too long"));
}

TEST(WriteFile, ReplacesOnlyRegularFiles) {
  const ScratchFolder folder;
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(error_of(write_text(folder / "pipe", "text")), HasSubstr("it is a pipe"));
  EXPECT_TRUE(fs::is_fifo(folder / "pipe"));
  EXPECT_THAT(error_of(write_text(folder.path(), "text")), HasSubstr("it is a folder"));
  EXPECT_THAT(error_of(write_text(folder / "gone/a", "text")),
              HasSubstr("gone/a': its folder does not exist"));
  EXPECT_EQ(folder.entry_count(), 1);
}

TEST(WriteFile, WritesIntoACharacterDevice) {
  const int terminal = ::posix_openpt(O_RDWR | O_NOCTTY);
  if (terminal < 0) GTEST_SKIP() << "this system has no pseudo-terminals";
  ASSERT_EQ(::unlockpt(terminal), 0);
  const fs::path device = ::ptsname(terminal);
  must(write_text(device, "x"));
  char seen = 0;
  EXPECT_EQ(::read(terminal, &seen, 1), 1);
  EXPECT_EQ(seen, 'x');
  EXPECT_TRUE(fs::is_character_file(device));
  ::close(terminal);
}

// A size limit makes a write stop halfway, as a full disk does.
TEST(WriteFile, LeavesTheOldFileWhenSpaceRunsOut) {
  const ScratchFolder folder;
  const fs::path path = folder.write("plan", "old");
  const Status status = (FileSizeCap(8), write_text(path, "more than eight bytes"));

  ASSERT_THAT(error_of(status), HasSubstr("plan': File too large"));
  EXPECT_EQ(status.error().kind, ErrorKind::kUnavailable);
  EXPECT_EQ(folder.read("plan"), "old");
  EXPECT_EQ(folder.entry_count(), 1);
}

}  // namespace
}  // namespace cuelight::test
