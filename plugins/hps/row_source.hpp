#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace hps {

// Where a CachedTable gets the rows that it lacks. Any number of threads may call it at once.
class RowSource {
 public:
  virtual ~RowSource() = default;

  virtual uint64_t rows() const = 0;

  // Writes the stored bytes of keys[i] to row i of `vectors`, and returns which keys the table has. The keys
  // are distinct, and in the form that the kernel looks for. If it can't tell, it throws.
  virtual std::vector<bool> fetch(const std::vector<int64_t>& keys, uint8_t* vectors) const = 0;

  // Equal only if the rows are the same and are reached in the same way.
  virtual std::string identity() const = 0;

  virtual std::string describe() const = 0;
};

}  // namespace hps
