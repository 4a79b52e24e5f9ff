#include "hps/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "hps/error.hpp"

namespace hps {
namespace {

Error failure(const char* doing, const std::filesystem::path& path) {
  const std::string cause = std::generic_category().message(errno);
  return Error("Could not ", doing, " ", path, ": ", cause, ".");
}

int64_t nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

Stamp stamp_of(const struct stat& status) { return {status.st_size, nanoseconds(status.st_mtim)}; }

}  // namespace

// Without O_NONBLOCK, opening a named pipe would wait for ever.
File::File(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) throw failure("open", path_);
  struct stat status;
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    throw Error(path_, " is not a regular file.");
  }
  opened_ = stamp_of(status);
  identity_ = text(status.st_dev, ':', status.st_ino, ':', opened_.bytes, ':', opened_.mtime_ns, ':',
                   nanoseconds(status.st_ctim));
}

File::~File() { close(descriptor_); }

Stamp File::stamp_now() const {
  struct stat status;
  if (fstat(descriptor_, &status) != 0) throw failure("examine", path_);
  return stamp_of(status);
}

void File::read(void* target, uint64_t offset, uint64_t bytes) const {
  for (uint64_t done = 0; done < bytes;) {
    const ssize_t got = pread(descriptor_, static_cast<char*>(target) + done, bytes - done,
                              static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw failure("read", path_);
    if (got == 0)
      throw Error(path_, " shrank while it was being read. Load the model again once it is whole.");
    done += static_cast<uint64_t>(got);
  }
}

}  // namespace hps
