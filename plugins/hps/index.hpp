#pragma once

#include "hps/host_array.hpp"
#include "hps/index_view.hpp"
#include "hps/parallel.hpp"

namespace hps {

// Throws if an index couldn't number that many rows.
void check_row_count(uint64_t rows);

// A hashed index that is filled a key at a time, in memory that its user owns.
class HashedKeys {
 public:
  // 20 bytes for each key, or one Bucket.
  static uint64_t buckets_for(uint64_t keys) { return std::max(keys * 5 / 16, keys / Bucket::kEntries + 1); }

  // Starts empty, with room for the number of keys that gave `size`.
  HashedKeys(Bucket* buckets, uint64_t size);

  // Adds the key, or changes its row.
  void set(int64_t key, Row row) const;

  IndexView view() const { return {IndexKind::kHashed, buckets_, size_, 0}; }

 private:
  Bucket* buckets_;
  uint64_t size_;
};

// Maps each key to its place in `keys`, in host memory, in the smallest form that suits them. A repeated key
// keeps its last row, as in HPS.
class Index {
 public:
  Index(const int64_t* keys, uint64_t count, unsigned threads);

  IndexView view() const { return view_; }
  uint64_t bytes() const { return rows_.size() * sizeof(Row) + buckets_.size() * sizeof(Bucket); }

  // Consecutive keys then need a direct index.
  template <typename NewRow>
  void renumber(const NewRow& new_row, unsigned threads) {
    if (view_.kind == IndexKind::kConsecutive) spell_out();
    parallel_ranges(view_.size, threads, [&](unsigned, uint64_t begin, uint64_t end) {
      const bool direct = view_.kind == IndexKind::kDirect;
      for (uint64_t at = begin; at < end; ++at) {
        Row* rows = direct ? &rows_[at] : buckets_[at].rows;
        for (uint32_t entry = 0; entry < (direct ? 1 : buckets_[at].used); ++entry) {
          if (rows[entry] != kNoRow) rows[entry] = static_cast<Row>(new_row(rows[entry]));
        }
      }
    });
  }

 private:
  void build_direct(const int64_t* keys, uint64_t count, int64_t lowest, uint64_t span, unsigned threads);
  void build_hashed(const int64_t* keys, uint64_t count, unsigned threads);
  void spell_out();

  HostArray<Row> rows_{0};
  HostArray<Bucket> buckets_{0};
  IndexView view_;
};

}  // namespace hps
