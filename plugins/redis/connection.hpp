#pragma once

#include <hiredis/hiredis.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "redis/transport.hpp"

namespace hps::redis {

using Command = std::vector<std::string_view>;
using Reply = std::unique_ptr<redisReply, void (*)(void*)>;

inline std::string_view string_of(const redisReply& reply) { return {reply.str, reply.len}; }

// A logged-in connection to one node. After an exception it must be dropped.
class Connection {
 public:
  Connection(const Address& address, const RedisConfig& config, const TlsContext& tls);

  void queue(const Command& command);
  void flush();

  // Throws if it is an error.
  Reply read();

  // The same, but returns an ASK, which says that the key has gone ahead of its slot to another node.
  Reply read_or_redirection();

 private:
  Reply read_any();
  void refuse_error(const redisReply& reply) const;
  Error login_error() const;

  const std::string node_;
  const bool has_password_;
  Transport transport_;
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
  std::string queued_;
};

}  // namespace hps::redis
