#pragma once

#include <map>

#include "redis/connection.hpp"

namespace hps::redis {

// Every command has one key, its second word, and all the keys have the same part in braces.
using Batch = std::vector<Command>;
using Replies = std::vector<Reply>;

// Connections to a cluster's primaries, for one thread at a time.
class Cluster {
 public:
  Cluster(RedisConfig config, TlsContext tls, std::vector<Address> known);

  // The replies to each batch. All nodes work at once. After an outage it finds the primaries afresh and
  // runs everything again, until the timeout. A batch is no transaction, which a node would refuse when it
  // is over its maxmemory, or while a slot's keys are on two nodes.
  std::vector<Replies> run(const std::vector<Batch>& batches);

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
  std::vector<Replies> exchange(const std::vector<Batch>& batches);

  const RedisConfig config_;
  const TlsContext tls_;
  std::vector<Address> known_;
  Address current_;
  std::map<long long, Range> ranges_;  // by their first slots
  std::map<std::string, Connection> connections_;
};

}  // namespace hps::redis
