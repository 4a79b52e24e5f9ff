// HPS 24.06's layout, and the seals that `hps-migrate tables push` adds. migrate/tables/redis/layout.py
// follows the same rules.
#include "redis/rows.hpp"

#include <algorithm>
#include <cstring>

#include "hps/pool.hpp"
#include "redis/cluster.hpp"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "A 32-bit key is the first half of its int64");

namespace hps::redis {
namespace {

constexpr size_t kKeysPerExchange = 1 << 16;

uint64_t rotated(uint64_t value, int bits) { return value >> bits | value << (64 - bits); }

// Pelle Evensen's rrxmrrxmsx_0, by which HPS chooses a key's partition.
uint64_t mix(int64_t key) {
  auto value = static_cast<uint64_t>(key);
  value = (value ^ rotated(value, 25) ^ rotated(value, 50)) * 0xa24baed4963ee407;
  value = (value ^ rotated(value, 24) ^ rotated(value, 49)) * 0x9fb21c651e98df25;
  return value ^ (value >> 28);
}

struct Partition {
  std::string values_key;
  std::string seal_key;

  Batch inspection() const { return {{"GET", seal_key}, {"HLEN", values_key}}; }
};

// Two formats may have rows of one length, so the seal names the format too.
std::string sealed_width(const TableConfig& config) {
  if (config.format == RowFormat::kFloat32) return text(config.width);
  return text(config.width, ':', name_of(config.format));
}

class RedisRows final : public RowSource {
 public:
  explicit RedisRows(const TableConfig& config)
      : config_(config.redis.value()),
        row_bytes_(config.row_bytes()),
        key_bytes_(config.keys_are_32_bit ? 4 : 8),
        seal_start_(
            text(config_.table_id, ' ', sealed_width(config), ' ', key_bytes_, ' ', config_.partitions, ' ')),
        tls_(make_tls_context(config_)),
        known_(config_.seeds) {
    for (uint32_t number = 0; number < config_.partitions; ++number) {
      const std::string stem = text("hps_et{", config_.tag, "/p", number, '}');
      partitions_.push_back({stem + "v", stem + "seal"});
    }
    std::vector<Batch> batches;
    for (const Partition& partition : partitions_) batches.push_back(partition.inspection());
    const auto cluster = clusters_.borrow(config_, tls_, known_);
    const std::vector<Replies> results = cluster->run(batches);
    known_ = cluster->known();
    for (size_t at = 0; at < results.size(); ++at)
      rows_ += whole_rows(partitions_[at], *results[at][0], *results[at][1]);
  }

  uint64_t rows() const override { return rows_; }

  std::vector<bool> fetch(const std::vector<int64_t>& keys, uint8_t* vectors) const override {
    std::vector<bool> found(keys.size());
    for (size_t first = 0; first < keys.size(); first += kKeysPerExchange) {
      fetch_some(keys, first, std::min(keys.size(), first + kKeysPerExchange), vectors, found);
    }
    return found;
  }

  std::string identity() const override {
    std::string settings = text(config_.user, '\n', config_.password, '\n', config_.timeout_ms);
    for (const Address& seed : config_.seeds) settings += ' ' + seed.name();
    if (const auto& tls = config_.tls) {
      settings += text(tls->authority, tls->certificate, tls->key, tls->server_name);
    }
    return text(config_.tag, ' ', seal_start_, std::hash<std::string>{}(settings));
  }

  std::string describe() const override {
    return text(config_.tag, " in the Redis Cluster at ", config_.seeds[0].name());
  }

 private:
  void fetch_some(const std::vector<int64_t>& keys, size_t begin, size_t end, uint8_t* vectors,
                  std::vector<bool>& found) const {
    std::map<size_t, std::vector<size_t>> groups;
    for (size_t at = begin; at < end; ++at) {
      const bool storable = key_bytes_ == 8 || (keys[at] >= 0 && keys[at] <= UINT32_MAX);
      if (storable) groups[mix(keys[at]) % partitions_.size()].push_back(at);
    }
    std::vector<Batch> batches;
    for (const auto& [number, positions] : groups) {
      Command get{"HMGET", partitions_[number].values_key};
      for (const size_t at : positions)
        get.emplace_back(reinterpret_cast<const char*>(&keys[at]), key_bytes_);
      Batch& batch = batches.emplace_back(partitions_[number].inspection());
      batch.push_back(std::move(get));
      batch.push_back({"HLEN", partitions_[number].values_key});
    }
    const std::vector<Replies> results = clusters_.borrow(config_, tls_, known_)->run(batches);

    auto result = results.begin();
    for (const auto& [number, positions] : groups) {
      const Partition& partition = partitions_[number];
      const Replies& replies = *result++;
      // Both before and after, since a push may be refilling the hash, or something emptying it.
      whole_rows(partition, *replies[0], *replies[1]);
      whole_rows(partition, *replies[0], *replies[3]);
      const redisReply& values = *replies[2];
      if (values.elements != positions.size())
        throw Error("Redis left out rows of ", partition.values_key, ".");
      for (size_t at = 0; at < positions.size(); ++at) {
        found[positions[at]] = copy_row(partition, *values.element[at], vectors + positions[at] * row_bytes_);
      }
    }
  }

  bool copy_row(const Partition& partition, const redisReply& value, uint8_t* target) const {
    if (value.type == REDIS_REPLY_NIL) return false;
    if (value.type != REDIS_REPLY_STRING || value.len != row_bytes_) {
      throw Error(partition.values_key, " in Redis has a row of ", value.len, " bytes; expected ", row_bytes_,
                  ". Something else writes there. Delete that key, and push the tables again.");
    }
    std::memcpy(target, value.str, row_bytes_);
    return true;
  }

  // Without this, a hash that was flushed or evicted would pass for a set of unknown keys.
  uint64_t whole_rows(const Partition& partition, const redisReply& mark, const redisReply& count) const {
    const std::string_view seal = string_of(mark);
    const long long rows = count.integer;
    if (seal == seal_start_ + std::to_string(rows)) return static_cast<uint64_t>(rows);
    std::string fault = "was pushed with another num_partitions, width, row_format or key type";
    if (seal.empty()) {
      fault = "has not been pushed in full, or has been removed";
    } else if (seal.rfind(config_.table_id + ' ', 0) != 0) {
      fault = "belongs to another checkpoint";
    } else if (seal.rfind(seal_start_, 0) == 0) {
      fault = text("had ", seal.substr(seal_start_.size()), " rows when it was pushed, and now has ", rows);
    }
    throw Error("The table is not whole in Redis: ", partition.values_key, ' ', fault,
                ". Run hps-migrate tables push.");
  }

  const RedisConfig config_;
  const size_t row_bytes_;
  const size_t key_bytes_;
  const std::string seal_start_;
  const TlsContext tls_;
  std::vector<Partition> partitions_;
  uint64_t rows_ = 0;
  std::vector<Address> known_;  // more than the seeds, which may be gone when a later thread connects
  mutable Pool<Cluster> clusters_;
};

}  // namespace

std::unique_ptr<const RowSource> open_rows(const TableConfig& config) {
  return std::make_unique<RedisRows>(config);
}

}  // namespace hps::redis
