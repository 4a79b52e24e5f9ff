#include "hps/store.hpp"

#include <iterator>
#include <map>
#include <mutex>

#include "hps/error.hpp"
#include "hps/local_table.hpp"
#include "hps/parallel.hpp"

namespace hps {
namespace {

struct Entry {
  std::mutex loading;
  std::unique_ptr<const Table> table;
};

std::shared_ptr<Entry> entry_for(const std::string& identity) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Entry>> entries;

  const std::lock_guard lock(mutex);
  for (auto at = entries.begin(); at != entries.end();) {
    at = at->second.expired() ? entries.erase(at) : std::next(at);
  }
  std::weak_ptr<Entry>& known = entries[identity];
  std::shared_ptr<Entry> entry = known.lock();
  if (!entry) known = entry = std::make_shared<Entry>();
  return entry;
}

// Calls `load` unless a table with this identity is in use. After a failure, the next caller tries again.
template <typename Load>
std::shared_ptr<const Table> share(const std::string& identity, const Load& load) {
  const std::shared_ptr<Entry> entry = entry_for(identity);
  const std::lock_guard lock(entry->loading);
  if (!entry->table) entry->table = load();
  return {entry, entry->table.get()};
}

}  // namespace

std::shared_ptr<const Table> acquire_table(const TableConfig& config) {
  const TableFiles files(config);
  const int gpu = device::current();
  return share(text(gpu, ' ', files.identity()),
               [&] { return std::make_unique<LocalTable>(files, gpu, loader_threads()); });
}

}  // namespace hps
