#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <list>

#include "cuelight/actors/link/keys.h"
#include "cuelight/actors/link/openssl.h"
#include "cuelight/actors/link/tls_network.h"
#include "cuelight/actors/workers.h"
#include "cuelight/runtime/support/descriptor.h"
#include "cuelight/runtime/support/fork_guard.h"

namespace cuelight {
namespace {

struct Identity {
  OpenSslPtr<EVP_PKEY> key;
  OpenSslPtr<X509> certificate;
};

struct KeyFile {
  const char* name;
  std::string text;
};

bool add_extensions(X509* certificate, X509* issuer) {
  const bool is_authority = certificate == issuer;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  const auto add = [&](int id, const char* value) {
    const OpenSslPtr<X509_EXTENSION> extension(X509V3_EXT_conf_nid(nullptr, &context, id, value));
    return extension && X509_add_ext(certificate, extension.get(), -1);
  };
  return add(NID_basic_constraints, is_authority ? "critical,CA:TRUE,pathlen:0" : "critical,CA:FALSE") &&
         add(NID_key_usage, is_authority ? "critical,keyCertSign" : "critical,digitalSignature") &&
         add(NID_subject_key_identifier, "hash") &&
         (is_authority ||
          (add(NID_authority_key_identifier, "keyid") && add(NID_ext_key_usage, "serverAuth,clientAuth")));
}

// Without an issuer it is an authority, and signs itself.
Result<Identity> make_identity(const Identity* issuer) {
  const auto refusal = [] { return unavailable("OpenSSL cannot make keys: {}", take_openssl_error()); };
  Identity made{OpenSslPtr<EVP_PKEY>(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519")),
                OpenSslPtr<X509>(X509_new())};
  uint64_t serial = 0;
  if (!made.key || !made.certificate ||
      RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof(serial)) != 1) {
    return refusal();
  }
  const std::string name = fmt::format("cuelight {} {:016x}", issuer ? "member" : "cluster", serial);
  const Identity& signer = issuer ? *issuer : made;
  X509* certificate = made.certificate.get();
  const bool is_signed =
      X509_set_version(certificate, X509_VERSION_3) &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
      // Valid whatever a clock says. The second is RFC 5280's date for "never".
      ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z") &&
      ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") &&
      X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName, MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) &&
      X509_set_issuer_name(certificate, X509_get_subject_name(signer.certificate.get())) &&
      X509_set_pubkey(certificate, made.key.get()) && add_extensions(certificate, signer.certificate.get()) &&
      X509_sign(certificate, signer.key.get(), nullptr) > 0;
  if (!is_signed) return refusal();
  return made;
}

Result<std::string> pem_of(const std::function<int(BIO*)>& write) {
  const OpenSslPtr<BIO> memory(BIO_new(BIO_s_mem()));
  if (!memory || !write(memory.get()))
    return unavailable("OpenSSL cannot write keys: {}", take_openssl_error());
  char* text = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &text);
  return std::string(text, size);
}

// The authority's private key ends here, so nobody can sign for this cluster again.
Result<std::vector<KeyFile>> make_key_files() {
  const ForkGuard guard;  // OpenSSL takes locks of the whole process.
  CUELIGHT_ASSIGN(const Identity authority, make_identity(nullptr));
  CUELIGHT_ASSIGN(const Identity member, make_identity(&authority));
  const auto certificate_of = [](const Identity& identity) {
    return pem_of([&](BIO* out) { return PEM_write_bio_X509(out, identity.certificate.get()); });
  };
  std::vector<KeyFile> files = {{kKeyFile}, {kCertificateFile}, {kAuthorityFile}};
  CUELIGHT_ASSIGN(files[0].text, pem_of([&](BIO* out) {
                    return PEM_write_bio_PrivateKey(out, member.key.get(), nullptr, nullptr, 0, nullptr,
                                                    nullptr);
                  }));
  CUELIGHT_ASSIGN(files[1].text, certificate_of(member));
  CUELIGHT_ASSIGN(files[2].text, certificate_of(authority));
  return files;
}

Failure refused_at(const std::filesystem::path& path, int code = errno) {
  return within(path.string(), system_failure(code).value());
}

// Adds what it creates to `created`.
Status write_key_files(const std::filesystem::path& folder, const std::vector<KeyFile>& files,
                       std::vector<std::filesystem::path>& created) {
  std::list<Descriptor> opened;
  for (const KeyFile& file : files) {
    const std::filesystem::path path = folder / file.name;
    const Descriptor& out =
        opened.emplace_back(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!out && errno == EEXIST) {
      return invalid("{} exists, and keys are never overwritten; choose another folder", path.string());
    }
    if (!out) return refused_at(path);
    created.push_back(path);
    const Status written = out.write_at(0, std::as_bytes(std::span(file.text)));
    if (!written) return within(path.string(), written.error());
  }
  // Last, as this is slow: an interrupt here finds the set whole.
  for (const Descriptor& out : opened) {
    if (::fsync(out.number()) != 0) return refused_at(folder);
  }
  return {};
}

Status make_parent_of(const std::filesystem::path& folder) {
  std::error_code error;
  if (folder.has_parent_path()) std::filesystem::create_directories(folder.parent_path(), error);
  if (error) return refused_at(folder.parent_path(), error.value());
  return {};
}

std::filesystem::path path_in_variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

Result<std::filesystem::path> config_folder() {
  // The XDG specification has a relative path ignored.
  if (auto folder = path_in_variable("XDG_CONFIG_HOME"); folder.is_absolute()) return folder;
  std::filesystem::path home = path_in_variable("HOME");
  if (home.empty()) {
    std::array<char, 4096> strings;
    passwd entry{};
    passwd* user = nullptr;
    if (::getpwuid_r(::geteuid(), &entry, strings.data(), strings.size(), &user) == 0 && user)
      home = user->pw_dir;
  }
  if (home.empty()) return invalid("this user has no home folder");
  return home / ".config";
}

// The keys appear by one rename, so that of many processes, on however many hosts, one wins and none sees
// half a set.
Status make_keys_once(const std::filesystem::path& wanted) {
  std::error_code error;
  if (!std::filesystem::is_empty(wanted, error) && !error) return {};
  const std::filesystem::path folder = std::filesystem::weakly_canonical(wanted, error);
  if (error) return refused_at(wanted, error.value());

  CUELIGHT_TRY(make_parent_of(folder));
  std::string draft = folder.string() + ".XXXXXX";
  if (!::mkdtemp(draft.data())) return refused_at(folder.parent_path());
  Status status = make_keys(draft);
  if (status && ::rename(draft.c_str(), folder.c_str()) == 0) return {};
  if (status && errno != ENOTEMPTY && errno != EEXIST) status = refused_at(folder);
  std::filesystem::remove_all(draft, error);
  return status;
}

}  // namespace

Status make_keys(const std::filesystem::path& folder) {
  if (folder.empty()) return invalid("the keys' folder has no name");
  CUELIGHT_ASSIGN(const std::vector<KeyFile> files, make_key_files());
  // Or "keys/" would be its own parent, and get a parent's mode.
  CUELIGHT_TRY(make_parent_of(folder.has_filename() ? folder : folder.parent_path()));

  std::vector<std::filesystem::path> created;
  if (::mkdir(folder.c_str(), 0700) == 0) {
    created.push_back(folder);
  } else if (errno != EEXIST) {
    return refused_at(folder);
  }
  Status status = write_key_files(folder, files, created);
  for (; !status && !created.empty(); created.pop_back()) std::remove(created.back().c_str());
  return status;
}

Result<std::filesystem::path> find_keys(const std::filesystem::path& given) {
  if (!given.empty()) return given;
  if (auto folder = path_in_variable("CUELIGHT_KEYS"); !folder.empty()) return folder;

  const auto own = []() -> Result<std::filesystem::path> {
    CUELIGHT_ASSIGN(std::filesystem::path folder, config_folder());
    folder /= "cuelight/keys";
    CUELIGHT_TRY(make_keys_once(folder));
    return folder;
  }();
  if (own) return *own;
  return failure(own.error().kind,
                 "cannot make default keys: {}; set CUELIGHT_KEYS to a folder that `cuelight keygen` made",
                 own.error().message);
}

}  // namespace cuelight
