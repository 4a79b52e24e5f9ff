// The body of the kernel that looks up and pools in one step, so that each row is read once and never
// written. As in lookup.hpp, threads never talk to each other. host/pooling.cpp adds in the same order, and
// so gives the same bits.
#pragma once

#include <algorithm>
#include <vector>

#include "hps/lookup.hpp"

namespace hps {

// Neighbouring columns of keys whose vectors are added up.
struct Bag {
  static constexpr uint32_t kAllColumns = 0;

  uint32_t first;
  uint32_t count;    // or kAllColumns, for keys whose number only the request knows
  uint32_t place;    // of the sum, among a sample's vectors in the output
  uint32_t divisor;  // its column in the divisors, if there are any
};

// What one table adds to an output. migrate/tables/native_library.py has the same layout.
struct PoolRequest {
  const void* keys;       // [samples, columns]
  const float* weights;   // the same, or null. A key of weight 0 is padding, and its row isn't read
  const float* divisors;  // [samples, divisor_columns], or null
  const Bag* bags;
  float* output;  // [samples, places, width]
  uint64_t samples;
  uint32_t columns;
  uint32_t divisor_columns;
  uint32_t bag_count;
  uint32_t places;
  KeyType key_type;
  bool mean;  // divides each sum by the number of its columns, before any divisor
};

HPS_HOST_DEVICE uint32_t size_of(const Bag& bag, const PoolRequest& request) {
  return bag.count == Bag::kAllColumns ? request.columns : bag.count;
}

// The one float whose sum with any other is that other, to the bit.
constexpr float kEmptySum = -0.0f;

template <typename Floats>
HPS_HOST_DEVICE void divide(Floats& sum, const PoolRequest& request, uint64_t sample, const Bag& bag) {
  if (request.mean) sum /= static_cast<float>(size_of(bag, request));
  if (request.divisors) sum /= request.divisors[sample * request.divisor_columns + bag.divisor];
}

struct PoolJob {
  TableView table;
  PoolRequest request;
};

// One launch, with a row of blocks for each job. A kernel's arguments may take 4 kB.
struct PoolLaunch {
  static constexpr uint32_t kMostJobs = 28;

  PoolJob jobs[kMostJobs];
  uint32_t count;
  uint64_t threads;  // in each row
};
static_assert(sizeof(PoolLaunch) <= 4096);

template <RowFormat kFormat, uint32_t N>
HPS_HOST_DEVICE Piece<N> pool_piece(const PoolJob& job, uint64_t sample, const Bag& bag, uint32_t piece) {
  // Rows are asked for several at a time, or a long bag would wait for each in turn.
  constexpr uint32_t kAtOnce = 4;
  const TableView& table = job.table;
  const PoolRequest& request = job.request;
  const uint64_t begin = sample * request.columns + bag.first, end = begin + size_of(bag, request);

  Piece<N> sum;
  for (float& value : sum.values) value = kEmptySum;
  for (uint64_t first = begin; first < end; first += kAtOnce) {
    float weights[kAtOnce];
    Row rows[kAtOnce];
    Piece<N> pieces[kAtOnce];
    HPS_UNROLL
    for (uint32_t at = 0; at < kAtOnce; ++at) {
      weights[at] = first + at >= end ? 0 : request.weights ? request.weights[first + at] : 1;
      rows[at] = kNoRow;
      if (weights[at] == 0) continue;
      rows[at] =
          find_row(table.index, key_at(request.keys, request.key_type, first + at, table.keys_are_32_bit));
    }
    HPS_UNROLL
    for (uint32_t at = 0; at < kAtOnce; ++at) {
      pieces[at] = piece_of<kFormat, N>(table, row_at(table, rows[at]), piece);
    }
    HPS_UNROLL
    for (uint32_t at = 0; at < kAtOnce; ++at) {
      if (first + at >= end) continue;
      for (uint32_t i = 0; i < N; ++i) sum.values[i] += product(weights[at], pieces[at].values[i]);
    }
  }
  for (float& value : sum.values) divide(value, request, sample, bag);
  return sum;
}

// Neighbouring threads share a bag of a sample. The samples of the first bag come first, so with the bags in
// order of falling size, the longest work starts earliest.
template <RowFormat kFormat, uint32_t N>
HPS_HOST_DEVICE void pool_thread(const PoolJob& job, uint64_t threads, uint64_t thread) {
  const PoolRequest& request = job.request;
  const uint32_t pieces = job.table.width / N, lane_bits = lane_bits_for(pieces), lanes = 1u << lane_bits;
  const uint64_t items = request.samples * request.bag_count;
  for (uint64_t item = thread >> lane_bits; item < items; item += threads >> lane_bits) {
    const Bag bag = request.bags[item / request.samples];
    const uint64_t sample = item % request.samples;
    auto* target =
        reinterpret_cast<Piece<N>*>(request.output) + (sample * request.places + bag.place) * pieces;
    for (uint32_t piece = static_cast<uint32_t>(thread) & (lanes - 1); piece < pieces; piece += lanes) {
      target[piece] = pool_piece<kFormat, N>(job, sample, bag, piece);
    }
  }
}

template <uint32_t N>
HPS_HOST_DEVICE void pool_thread(const PoolJob& job, uint64_t threads, uint64_t thread) {
  if (job.table.format == RowFormat::kFloat32) pool_thread<RowFormat::kFloat32, N>(job, threads, thread);
  if (job.table.format == RowFormat::kFloat16) pool_thread<RowFormat::kFloat16, N>(job, threads, thread);
  if (job.table.format == RowFormat::kInt8) pool_thread<RowFormat::kInt8, N>(job, threads, thread);
}

// Calls launch(Piece<N>{}, arguments) as few times as will cover the jobs.
template <typename Launch>
void dispatch_pooling(const std::vector<PoolJob>& jobs, const Launch& launch) {
  const auto launch_those_for = [&](auto piece) {
    constexpr uint32_t kFloats = decltype(piece)::kFloats;
    PoolLaunch next{};
    for (const PoolJob& job : jobs) {
      const uint64_t items = job.request.samples * job.request.bag_count;
      if (items == 0 || takes_wide_pieces(job.table.width, job.request.output) != (kFloats == 4)) continue;
      next.jobs[next.count++] = job;
      next.threads = std::max(next.threads, plan_geometry(items, job.table.width / kFloats).threads);
      if (next.count < PoolLaunch::kMostJobs) continue;
      launch(piece, next);
      next = {};
    }
    if (next.count != 0) launch(piece, next);
  };
  launch_those_for(Piece<4>{});
  launch_those_for(Piece<1>{});
}

}  // namespace hps
