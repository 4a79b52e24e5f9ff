#pragma once

#include <map>

#include "redis/connection.hpp"

namespace hps::redis {

struct Transaction {
  std::string_view key;  // any of its keys, which all have the same part in braces
  std::vector<Command> commands;
};

// Connections to a cluster's primaries, for one thread at a time.
class Cluster {
 public:
  Cluster(RedisConfig config, TlsContext tls, std::vector<Address> known);

  // For each transaction, the list of its commands' replies. All nodes work at once. After an outage it
  // finds the primaries afresh and runs everything again, until the timeout.
  std::vector<Reply> run(const std::vector<Transaction>& transactions);

  // Every node that it has heard of, those that failed last.
  const std::vector<Address>& known() const { return known_; }

 private:
  struct Range {
    long long last;
    Address primary;
  };

  Connection& node(const Address& address);
  void find_primaries();
  const Address& owner(std::string_view key) const;
  std::vector<Reply> exchange(const std::vector<Transaction>& transactions);

  const RedisConfig config_;
  const TlsContext tls_;
  std::vector<Address> known_;
  Address current_;
  std::map<long long, Range> ranges_;  // by their first slots
  std::map<std::string, Connection> connections_;
};

}  // namespace hps::redis
