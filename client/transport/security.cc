#include "client/transport/security.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include "client/transport/settings.h"

namespace rankmem::transport {
namespace {

constexpr size_t kMaxTokenBytes = 512;
constexpr std::streamsize kMaxFileBytes = 1'000'000;

absl::StatusOr<std::string> ReadSmallFile(const std::string& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream)
    return absl::InvalidArgumentError(
        fmt::format("cannot read {}: {}", file, std::strerror(errno)));
  std::string content(kMaxFileBytes, '\0');
  content.resize(stream.read(content.data(), kMaxFileBytes).gcount());
  return content;
}

absl::StatusOr<std::string> CheckToken(std::string token, const std::string& origin) {
  absl::StripAsciiWhitespace(&token);
  if (!token.empty() && token.size() <= kMaxTokenBytes &&
      std::ranges::all_of(token, absl::ascii_isgraph))
    return token;
  return absl::InvalidArgumentError(fmt::format(
      "{} must hold one token: 1 to {} ASCII characters without spaces", origin, kMaxTokenBytes));
}

}  // namespace

const char* NameOf(Purpose purpose) {
  if (purpose == Purpose::kIngest) return "INGEST";
  return purpose == Purpose::kQuery ? "QUERY" : "METRICS";
}

absl::StatusOr<std::string> ReadToken(Purpose purpose, const std::string& file) {
  const std::string variable = fmt::format("RANKMEM_{}_TOKEN", NameOf(purpose));
  if (file.empty() && !Setting(variable).empty()) return CheckToken(Setting(variable), variable);
  const std::string path = file.empty() ? Setting(variable + "_FILE") : file;
  if (path.empty()) return "";
  const absl::StatusOr<std::string> content = ReadSmallFile(path);
  return content.ok() ? CheckToken(*content, path) : content;
}

absl::StatusOr<std::string> ReadPem(const std::string& file) {
  if (file.empty()) return "";
  absl::StatusOr<std::string> content = ReadSmallFile(file);
  if (!content.ok() || content->find("-----BEGIN ") != std::string::npos) return content;
  return absl::InvalidArgumentError(
      file + " is not a certificate or key in PEM format, which has a -----BEGIN line");
}

absl::StatusOr<ClientSecurity> ClientSecurity::FromEnvironment(Purpose purpose) {
  const std::string choice = Setting("RANKMEM_TLS");
  if (!choice.empty() && choice != "on" && choice != "off")
    return absl::InvalidArgumentError("RANKMEM_TLS must be on or off");
  absl::Status status;
  const auto take = [&](const absl::StatusOr<std::string>& secret) {
    status.Update(secret.status());
    return secret.value_or("");
  };
  ClientSecurity security{.token = take(ReadToken(purpose))};
  if (choice != "off") {
    security.authority = take(ReadPem(Setting("RANKMEM_TLS_CA")));
    security.certificate = take(ReadPem(Setting("RANKMEM_TLS_CERT")));
    security.key = take(ReadPem(Setting("RANKMEM_TLS_KEY")));
    security.tls = choice == "on" || !security.authority.empty() || !security.certificate.empty();
  }
  if (!status.ok()) return status;
  if (security.certificate.empty() != security.key.empty()) {
    return absl::InvalidArgumentError(
        "only one of RANKMEM_TLS_CERT and RANKMEM_TLS_KEY is set; set both or neither");
  }
  return security;
}

}  // namespace rankmem::transport
