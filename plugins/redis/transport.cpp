#include "redis/transport.hpp"

#include <fcntl.h>
#include <hiredis/hiredis.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <system_error>

namespace hps::redis {
namespace {

std::string tls_cause() {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (ERR_GET_LIB(code) == ERR_LIB_SYS) return std::generic_category().message(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason ? reason : "the connection was closed";
}

Outage socket_failure() {
  return Outage(errno == EAGAIN ? "timed out" : std::generic_category().message(errno));
}

void check_loaded(int status, const char* setting) {
  if (status != 1) throw Error("Could not load ", setting, " as unencrypted PEM: ", tls_cause(), ".");
}

}  // namespace

TlsContext make_tls_context(const RedisConfig& config) {
  if (!config.tls) return nullptr;
  ERR_clear_error();
  const TlsContext owner(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  SSL_CTX* context = owner.get();
  if (!context) throw Error("Could not set up TLS: ", tls_cause(), ".");
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  // OpenSSL would otherwise ask for an encrypted key's password on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });

  const auto& [authority, certificate, key, server_name] = *config.tls;
  if (authority.empty()) {
    check_loaded(SSL_CTX_set_default_verify_paths(context), "the system's certificates");
  } else {
    const bool is_folder = std::filesystem::is_directory(authority);
    check_loaded(SSL_CTX_load_verify_locations(context, is_folder ? nullptr : authority.c_str(),
                                               is_folder ? authority.c_str() : nullptr),
                 "tls_ca_certificate");
  }
  if (!certificate.empty()) {
    check_loaded(SSL_CTX_use_certificate_chain_file(context, certificate.c_str()), "tls_client_certificate");
    const auto& key_file = key.empty() ? certificate : key;
    check_loaded(SSL_CTX_use_PrivateKey_file(context, key_file.c_str(), SSL_FILETYPE_PEM), "tls_client_key");
  }
  return owner;
}

Transport::Transport(const Address& address, const RedisConfig& config, const TlsContext& tls)
    : socket_(nullptr, redisFree), tls_(nullptr, SSL_free) {
  const timeval timeout{config.timeout_ms / 1000, config.timeout_ms % 1000 * 1000};
  socket_.reset(redisConnectWithTimeout(address.host.c_str(), address.port, timeout));
  if (!socket_) throw std::bad_alloc();
  if (socket_->err || redisSetTimeout(socket_.get(), timeout) != REDIS_OK) throw Outage(socket_->errstr);
  redisEnableKeepAlive(socket_.get());
  fcntl(socket_->fd, F_SETFD, FD_CLOEXEC);
  if (tls) {
    start_tls(address, config.tls->server_name.empty() ? address.host : config.tls->server_name, tls.get());
  }
}

// OpenSSL works on memory and this class on the socket, where it can turn SIGPIPE off.
template <typename Step>
size_t Transport::complete_tls(const Step& step) {
  std::array<char, 1 << 14> buffer;
  for (;;) {
    ERR_clear_error();
    size_t done = 0;
    const int status = SSL_get_error(tls_.get(), step(&done));
    if (status != SSL_ERROR_NONE && status != SSL_ERROR_WANT_READ) throw Outage("TLS: ", tls_cause());
    for (size_t ready = 0; BIO_read_ex(SSL_get_wbio(tls_.get()), buffer.data(), buffer.size(), &ready);) {
      send_plain({buffer.data(), ready});
    }
    if (status == SSL_ERROR_NONE) return done;
    const size_t got = receive_plain(buffer.data(), buffer.size());
    if (!BIO_write_ex(SSL_get_rbio(tls_.get()), buffer.data(), got, &done)) throw std::bad_alloc();
  }
}

void Transport::start_tls(const Address& address, const std::string& name, SSL_CTX* context) {
  tls_.reset(SSL_new(context));
  SSL* tls = tls_.get();
  if (!tls) throw std::bad_alloc();
  SSL_set_bio(tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (!SSL_get_rbio(tls) || !SSL_get_wbio(tls)) throw std::bad_alloc();
  SSL_set_hostflags(tls, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  const bool is_ip = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name.c_str()) == 1;
  if (!is_ip && (SSL_set1_host(tls, name.c_str()) != 1 || SSL_set_tlsext_host_name(tls, name.c_str()) != 1)) {
    throw Error("tls_server_name_identification should be a host name, but is \"", name, "\".");
  }
  try {
    complete_tls([&](size_t*) { return SSL_connect(tls); });
  } catch (const Outage&) {
    const long verdict = SSL_get_verify_result(tls);
    if (verdict == X509_V_OK) throw;
    throw Error("The TLS certificate of Redis at ", address.name(), " is not trusted for the name ", name,
                ": ", X509_verify_cert_error_string(verdict),
                ". Check tls_ca_certificate and tls_server_name_identification in ps.json.");
  }
}

void Transport::send(std::string_view bytes) {
  if (!tls_) return send_plain(bytes);
  complete_tls([&](size_t* done) { return SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), done); });
}

size_t Transport::receive(char* buffer, size_t capacity) {
  if (!tls_) return receive_plain(buffer, capacity);
  return complete_tls([&](size_t* done) { return SSL_read_ex(tls_.get(), buffer, capacity, done); });
}

void Transport::send_plain(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(socket_->fd, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) throw socket_failure();
    if (sent > 0) bytes.remove_prefix(static_cast<size_t>(sent));
  }
}

size_t Transport::receive_plain(char* buffer, size_t capacity) {
  for (;;) {
    const ssize_t got = recv(socket_->fd, buffer, capacity, 0);
    if (got > 0) return static_cast<size_t>(got);
    if (got == 0) throw Outage("the connection was closed");
    if (errno != EINTR) throw socket_failure();
  }
}

}  // namespace hps::redis
