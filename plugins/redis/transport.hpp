// Bytes to and from one node. TLS is OpenSSL's own: Debian 12 and Ubuntu 22.04 have a hiredis without it.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "hps/config.hpp"
#include "hps/error.hpp"

struct redisContext;
struct ssl_ctx_st;
struct ssl_st;

namespace hps::redis {

// A failure that another try, perhaps on another node, may not have.
class Outage : public Error {
 public:
  using Error::Error;
};

using TlsContext = std::shared_ptr<ssl_ctx_st>;

// Null without enable_tls.
TlsContext make_tls_context(const RedisConfig& config);

class Transport {
 public:
  Transport(const Address& address, const RedisConfig& config, const TlsContext& tls);

  void send(std::string_view bytes);

  // At least one byte.
  size_t receive(char* buffer, size_t capacity);

 private:
  void start_tls(const Address& address, const std::string& name, ssl_ctx_st* context);
  template <typename Step>
  size_t complete_tls(const Step& step);
  void send_plain(std::string_view bytes);
  size_t receive_plain(char* buffer, size_t capacity);

  std::unique_ptr<redisContext, void (*)(redisContext*)> socket_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
};

}  // namespace hps::redis
