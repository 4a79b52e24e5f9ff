#include "redis/cluster.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>

namespace hps::redis {
namespace {

// CRC-16/XMODEM of the part in braces, as the cluster specification has it.
long long slot_of(std::string_view key) {
  const size_t start = key.find('{') + 1;
  unsigned crc = 0;
  for (const char byte : key.substr(start, key.find('}', start) - start)) {
    crc ^= unsigned{static_cast<unsigned char>(byte)} << 8;
    for (int bit = 0; bit < 8; ++bit) crc = (crc & 0x8000) ? (crc << 1) ^ 0x1021 : crc << 1;
  }
  return crc % 16384;
}

const redisReply& item(const redisReply& list, size_t at) {
  if (at >= list.elements) throw Outage("its list of slots is malformed");
  return *list.element[at];
}

// From "ASK SLOT HOST:PORT". The host is empty if it is that of the node that answered.
Address redirection(const redisReply& reply, const Address& from) {
  const std::string_view message = string_of(reply);
  const size_t start = message.rfind(' ') + 1, colon = message.rfind(':');
  const std::string host(message.substr(start, colon - start));
  return {host.empty() ? from.host : host, std::atoi(reply.str + (colon + 1))};
}

}  // namespace

Cluster::Cluster(RedisConfig config, TlsContext tls, std::vector<Address> known)
    : config_(std::move(config)), tls_(std::move(tls)), known_(std::move(known)), current_(known_.at(0)) {}

std::vector<Replies> Cluster::run(const std::vector<Batch>& batches) {
  using namespace std::chrono;
  const auto deadline = steady_clock::now() + milliseconds(config_.timeout_ms);
  for (auto pause = 0ms;; pause = std::min(250ms, 2 * pause + 5ms)) {
    try {
      if (ranges_.empty()) find_primaries();
      return exchange(batches);
    } catch (const Outage& outage) {
      // Replies that are still on their way must not be taken for the next request's.
      connections_.clear();
      ranges_.clear();
      std::stable_partition(known_.begin(), known_.end(),
                            [&](const Address& at) { return !(at == current_); });
      if (steady_clock::now() + pause >= deadline) {
        throw Error("The Redis Cluster at ", config_.seeds[0].name(), " did not answer within ",
                    static_cast<double>(config_.timeout_ms) / 1000, " seconds. Node ", current_.name(), ": ",
                    outage.what(),
                    ". Check that every node is up, and the address and TLS settings in ps.json.");
      }
    } catch (...) {
      connections_.clear();
      throw;
    }
    std::this_thread::sleep_for(pause);
  }
}

Connection& Cluster::node(const Address& address) {
  current_ = address;
  return connections_.try_emplace(address.name(), address, config_, tls_).first->second;
}

void Cluster::find_primaries() {
  const Address asked = known_[0];
  Connection& connection = node(asked);
  connection.queue({"CLUSTER", "SLOTS"});
  connection.flush();
  const Reply ranges = connection.read();
  for (size_t at = 0; at < ranges->elements; ++at) {
    const redisReply& range = item(*ranges, at);
    const std::string host(string_of(item(item(range, 2), 0)));
    // A node that doesn't know its own address leaves it empty.
    const Address primary{host.empty() ? asked.host : host,
                          static_cast<int>(item(item(range, 2), 1).integer)};
    ranges_[item(range, 0).integer] = {item(range, 1).integer, primary};
    if (std::find(known_.begin(), known_.end(), primary) == known_.end()) known_.push_back(primary);
  }
}

const Address& Cluster::owner(std::string_view key) const {
  const long long slot = slot_of(key);
  auto after = ranges_.upper_bound(slot);
  if (after == ranges_.begin() || (--after)->second.last < slot) throw Outage("No node serves slot ", slot);
  return after->second.primary;
}

std::vector<Replies> Cluster::exchange(const std::vector<Batch>& batches) {
  for (const Batch& batch : batches) {
    Connection& connection = node(owner(batch[0][1]));
    for (const Command& command : batch) connection.queue(command);
  }
  for (const Batch& batch : batches) node(owner(batch[0][1])).flush();
  std::vector<Replies> results;
  for (const Batch& batch : batches) {
    Connection& connection = node(owner(batch[0][1]));
    Replies& replies = results.emplace_back();
    while (replies.size() < batch.size()) replies.push_back(connection.read_or_redirection());
  }
  // Only now is no other reply on its way from the nodes that these go to.
  for (size_t number = 0; number < batches.size(); ++number) {
    for (size_t at = 0; at < batches[number].size(); ++at) {
      Reply& reply = results[number][at];
      if (reply->type != REDIS_REPLY_ERROR) continue;
      Connection& connection = node(redirection(*reply, owner(batches[number][0][1])));
      connection.queue({"ASKING"});
      connection.queue(batches[number][at]);
      connection.flush();
      connection.read();
      reply = connection.read();
    }
  }
  return results;
}

}  // namespace hps::redis
