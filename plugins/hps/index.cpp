// Each thread owns a range of the index, reads every key in order and inserts those whose home is in its
// range. That needs no atomics, and the last row of a repeated key wins whatever the number of threads.
#include "hps/index.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

namespace hps {
namespace {

constexpr uint64_t kBatch = 2048;
constexpr uint64_t kPrefetchDistance = 32;
// A direct index with up to this many entries for each row is smaller than a hashed one.
constexpr uint64_t kCompact = 4;

// False if the buckets from `at` to `end` are all full of other keys.
bool insert(Bucket* buckets, uint64_t at, uint64_t end, int64_t key, Row row) {
  for (; at < end; ++at) {
    Bucket& bucket = buckets[at];
    const uint32_t bits = matches(bucket, key);
    if (!bits && bucket.used == Bucket::kEntries) continue;
    const uint32_t entry = bits ? lowest_bit(bits) : bucket.used++;
    bucket.keys[entry] = key;
    bucket.rows[entry] = row;
    return true;
  }
  return false;
}

void insert_anywhere(Bucket* buckets, uint64_t size, int64_t key, Row row) {
  if (!insert(buckets, home_bucket(key, size), size, key, row)) insert(buckets, 0, size, key, row);
}

// Calls take(row, home) in order for each row whose home is from `begin` to `end`.
template <typename Entry, typename Home, typename Take>
void for_rows_in_range(const Entry* entries, uint64_t begin, uint64_t end, uint64_t count,
                       const Home& home_of, const Take& take) {
  std::array<Row, kBatch> rows;
  std::array<uint64_t, kBatch> homes;
  for (uint64_t first = 0; first < count; first += kBatch) {
    uint64_t mine = 0;
    for (uint64_t row = first; row < std::min(count, first + kBatch); ++row) {
      // No branch: whether a key is this thread's can't be predicted.
      rows[mine] = static_cast<Row>(row);
      homes[mine] = home_of(row);
      mine += homes[mine] - begin < end - begin;
    }
    for (uint64_t i = 0; i < mine; ++i) {
      if (i + kPrefetchDistance < mine) __builtin_prefetch(entries + homes[i + kPrefetchDistance], 1);
      take(rows[i], homes[i]);
    }
  }
}

}  // namespace

void check_row_count(uint64_t rows) {
  if (rows > kNoRow) throw Error("A table can have at most ", kNoRow, " rows, and this one has ", rows, ".");
}

HashedKeys::HashedKeys(Bucket* buckets, uint64_t size) : buckets_(buckets), size_(size) {
  std::fill_n(buckets, size, Bucket{});
}

void HashedKeys::set(int64_t key, Row row) const { insert_anywhere(buckets_, size_, key, row); }

Index::Index(const int64_t* keys, uint64_t count, unsigned threads) {
  check_row_count(count);
  int64_t lowest = count ? keys[0] : 0, highest = lowest;
  bool ascending = true;
  for (uint64_t row = 1; row < count; ++row) {
    ascending &= keys[row] > highest;
    lowest = std::min(lowest, keys[row]);
    highest = std::max(highest, keys[row]);
  }
  const uint64_t reach = distance(lowest, highest);
  if (ascending && reach < std::max<uint64_t>(count, 1)) {
    view_ = {IndexKind::kConsecutive, nullptr, count, lowest};
  } else if (reach < kCompact * count) {
    build_direct(keys, count, lowest, reach + 1, threads);
  } else {
    build_hashed(keys, count, threads);
  }
}

void Index::build_direct(const int64_t* keys, uint64_t count, int64_t lowest, uint64_t span,
                         unsigned threads) {
  rows_ = HostArray<Row>(span);
  view_ = {IndexKind::kDirect, rows_.data(), span, lowest};
  parallel_ranges(span, threads, [&](unsigned, uint64_t begin, uint64_t end) {
    std::fill(rows_.data() + begin, rows_.data() + end, kNoRow);
    for_rows_in_range(
        rows_.data(), begin, end, count, [&](uint64_t row) { return distance(lowest, keys[row]); },
        [&](Row row, uint64_t home) { rows_[home] = row; });
  });
}

void Index::build_hashed(const int64_t* keys, uint64_t count, unsigned threads) {
  const uint64_t size = HashedKeys::buckets_for(count);
  buckets_ = HostArray<Bucket>(size);
  view_ = {IndexKind::kHashed, buckets_.data(), size, 0};
  std::vector<std::vector<Row>> overflows(threads);  // rows that ran off the end of each range
  parallel_ranges(size, threads, [&](unsigned part, uint64_t begin, uint64_t end) {
    std::fill(buckets_.data() + begin, buckets_.data() + end, Bucket{});
    for_rows_in_range(
        buckets_.data(), begin, end, count, [&](uint64_t row) { return home_bucket(keys[row], size); },
        [&](Row row, uint64_t home) {
          if (!insert(buckets_.data(), home, end, keys[row], row)) overflows[part].push_back(row);
        });
  });
  for (const auto& overflow : overflows) {
    for (const Row row : overflow) insert_anywhere(buckets_.data(), size, keys[row], row);
  }
}

void Index::spell_out() {
  rows_ = HostArray<Row>(view_.size);
  std::iota(rows_.begin(), rows_.end(), Row{0});
  view_.kind = IndexKind::kDirect;
  view_.entries = rows_.data();
}

}  // namespace hps
