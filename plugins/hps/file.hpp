#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace hps {

struct Stamp {
  int64_t bytes;
  int64_t mtime_ns;

  bool operator!=(const Stamp& other) const { return bytes != other.bytes || mtime_ns != other.mtime_ns; }
};

// A regular file, open for reading from any thread. It is never mapped: a mapped file that shrinks would
// kill the server.
class File {
 public:
  explicit File(std::filesystem::path path);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::filesystem::path& path() const { return path_; }
  uint64_t bytes() const { return static_cast<uint64_t>(opened_.bytes); }

  // Differs once the file has been replaced or written to, even if its modification time was put back.
  const std::string& identity() const { return identity_; }

  Stamp stamp_when_opened() const { return opened_; }
  Stamp stamp_now() const;

  void read(void* target, uint64_t offset, uint64_t bytes) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  Stamp opened_;
  std::string identity_;
};

}  // namespace hps
