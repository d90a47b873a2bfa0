#include "cuelight/actors/link/keys.h"

#include <gmock/gmock.h>
#include <openssl/pem.h>

#include <latch>
#include <thread>

#include "cuelight/actors/link/openssl.h"
#include "cuelight/actors/link/tls_network.h"
#include "cuelight/actors/system/log.h"
#include "cuelight/actors/workers.h"
#include "support/scratch_folder.h"
#include "support/tensors.h"

namespace cuelight::test {
namespace {

using std::filesystem::perms;
using testing::AllOf;
using testing::HasSubstr;

class Keys : public testing::Test {
 protected:
  // So that no test reaches the user's own keys.
  Keys() {
    for (const char* name : {"CUELIGHT_KEYS", "XDG_CONFIG_HOME", "HOME"}) {
      const char* value = std::getenv(name);
      variables_.emplace_back(name, value ? std::optional<std::string>(value) : std::nullopt);
      ::unsetenv(name);
    }
    ::setenv("HOME", (folder / "home").c_str(), 1);
  }
  ~Keys() override {
    for (const auto& [name, value] : variables_) value ? ::setenv(name, value->c_str(), 1) : ::unsetenv(name);
  }

  static std::string load_error(const std::filesystem::path& keys) {
    return error_of(load_keys(keys, Log(LogLevel::kWarning)));
  }
  perms mode_of(std::string_view name) const { return std::filesystem::status(folder / name).permissions(); }

  ScratchFolder folder;

 private:
  std::vector<std::pair<const char*, std::optional<std::string>>> variables_;
};

TEST_F(Keys, AreFreshAndForTheirOwnerAlone) {
  must(make_keys(folder / "deep/a/"));
  must(make_keys(folder / "b"));
  EXPECT_EQ(mode_of("deep/a"), perms::owner_all);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / "b"), {}), 3);
  for (const std::string name : {"ca.pem", "cert.pem", "key.pem"}) {
    EXPECT_EQ(mode_of("b/" + name), perms::owner_read | perms::owner_write);
    EXPECT_NE(folder.read("deep/a/" + name), folder.read("b/" + name));
    EXPECT_EQ(folder.read("b/" + name).find("PRIVATE") != std::string::npos, name == "key.pem");
  }
}

TEST_F(Keys, OverwriteNothingAndLeaveNoPartOfASet) {
  for (const char* name : {"ca.pem", "cert.pem", "key.pem"}) {
    const ScratchFolder keys;
    const std::filesystem::path mine = keys.write(name, "mine");
    EXPECT_THAT(error_of(make_keys(keys.path())), HasSubstr(mine.string() + " exists"));
    EXPECT_EQ(keys.read(name), "mine");
    EXPECT_EQ(keys.entry_count(), 1);
  }
  const std::filesystem::path file = folder.write("file", "");
  EXPECT_THAT(error_of(make_keys(file)), AllOf(HasSubstr(file.string()), HasSubstr("Not a directory")));
}

TEST_F(Keys, AreFoundInOrderAndMadeOnlyInTheUsersFolder) {
  ::setenv("CUELIGHT_KEYS", (folder / "named").c_str(), 1);
  EXPECT_EQ(must(find_keys(folder / "given")), folder / "given");
  EXPECT_EQ(must(find_keys({})), folder / "named");
  EXPECT_EQ(folder.entry_count(), 0);

  ::unsetenv("CUELIGHT_KEYS");
  EXPECT_EQ(must(find_keys({})), folder / "home/.config/cuelight/keys");
  std::filesystem::create_directories(folder / "config/cuelight/keys");
  ::setenv("XDG_CONFIG_HOME", (folder / "config").c_str(), 1);
  EXPECT_EQ(must(find_keys({})), folder / "config/cuelight/keys");
  EXPECT_EQ(load_error(folder / "config/cuelight/keys"), "(no error)");

  ::setenv("XDG_CONFIG_HOME", folder.write("file", "").c_str(), 1);
  EXPECT_THAT(error_of(find_keys({})), HasSubstr("set CUELIGHT_KEYS"));
}

TEST_F(Keys, ManyFirstUsersGetOneWholeSet) {
  std::vector<std::string> seen(8);
  std::latch start(std::ssize(seen));
  {
    std::vector<std::jthread> users;
    users.reserve(seen.size());
    for (std::string& key : seen) {
      users.emplace_back([&] {
        start.arrive_and_wait();
        EXPECT_EQ(load_error(find_keys({}).value_or("not found")), "(no error)");
        key = folder.read("home/.config/cuelight/keys/key.pem");
      });
    }
  }
  EXPECT_THAT(seen, testing::Each(folder.read("home/.config/cuelight/keys/key.pem")));
  EXPECT_EQ(mode_of("home/.config/cuelight/keys"), perms::owner_all);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / "home/.config/cuelight"), {}), 1);
}

TEST_F(Keys, FaultsAreNamedBeforeAnyLink) {
  EXPECT_THAT(load_error(folder / "keys"),
              AllOf(HasSubstr((folder / "keys/ca.pem").string()), HasSubstr("cuelight keygen")));
  must(make_keys(folder / "keys"));
  must(make_keys(folder / "other"));

  const OpenSslPtr<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"));
  ASSERT_TRUE(
      PEM_write_bio_PKCS8PrivateKey(OpenSslPtr<BIO>(BIO_new_file((folder / "locked").c_str(), "w")).get(),
                                    key.get(), EVP_aes_128_cbc(), "secret", 6, nullptr, nullptr));
  const std::vector<std::array<std::string, 3>> cases = {
      {"keys/ca.pem", "", "ca.pem holds no certificate"},
      {"keys/cert.pem", folder.read("keys/cert.pem").substr(0, 200), "cert.pem holds no certificate"},
      {"keys/key.pem", folder.read("keys/cert.pem"), "key.pem holds no private key"},
      {"keys/key.pem", folder.read("locked"), "key.pem is encrypted"},
      {"keys/key.pem", folder.read("other/key.pem"), "key.pem is not the key of cert.pem"},
      {"keys/ca.pem", folder.read("other/ca.pem"), "ca.pem does not vouch for cert.pem"},
  };
  for (const auto& [name, content, reason] : cases) {
    const std::string sound = folder.read(name);
    folder.write(name, content);
    EXPECT_THAT(load_error(folder / "keys"), AllOf(HasSubstr((folder / "keys").string()), HasSubstr(reason)));
    EXPECT_EQ(ERR_peek_error(), 0U);
    folder.write(name, sound);
  }
}

TEST_F(Keys, WorkWithWindowsLineEndsAndWarnWhenOthersCanReadThem) {
  must(make_keys(folder.path()));
  for (const char* name : {"ca.pem", "cert.pem", "key.pem"}) {
    std::string text;
    for (const char c : folder.read(name)) text += c == '\n' ? std::string("\r\n") : std::string{c};
    folder.write(name, text);
  }
  const auto logged = [&] {
    testing::internal::CaptureStderr();
    EXPECT_EQ(load_error(folder.path()), "(no error)");
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_EQ(logged(), "");
  std::filesystem::permissions(folder / "key.pem", perms::others_read, std::filesystem::perm_options::add);
  EXPECT_THAT(logged(), HasSubstr("other users can read " + (folder / "key.pem").string()));
}

}  // namespace
}  // namespace cuelight::test
