#include "hps/scanned_rows.hpp"

#include <algorithm>

#include "hps/error.hpp"
#include "hps/index.hpp"

namespace hps {

std::vector<bool> ScannedRows::fetch(const std::vector<int64_t>& keys, uint8_t* vectors) const {
  constexpr uint64_t kChunkKeys = 1 << 19;
  constexpr uint64_t kAbsent = UINT64_MAX;
  const Index wanted(keys.data(), keys.size(), 1);
  std::vector<uint64_t> file_rows(keys.size(), kAbsent);
  for (uint64_t first = 0; first < rows(); first += kChunkKeys) {
    const HostArray<int64_t> stored = files_.read_keys(first, std::min(kChunkKeys, rows() - first));
    for (uint64_t at = 0; at < stored.size(); ++at) {
      const Row asked = find_row(wanted.view(), stored[at]);
      if (asked != kNoRow) file_rows[asked] = first + at;
    }
  }
  std::vector<bool> found(keys.size());
  for (size_t at = 0; at < keys.size(); ++at) {
    found[at] = file_rows[at] != kAbsent;
    if (found[at]) files_.read_vectors(vectors + at * files_.row_bytes(), file_rows[at], 1);
  }
  files_.check_unchanged();
  return found;
}

std::string ScannedRows::describe() const {
  if (!files_.config().redis) return text(files_.config().folder, " as they are asked for");
  return text(files_.config().folder, " in place of Redis, since HPS_TABLES_FROM_FILES is set");
}

}  // namespace hps
