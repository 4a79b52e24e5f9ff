#include "hps/store.hpp"

#include <iterator>
#include <map>
#include <mutex>

#include "hps/cached_table.hpp"
#include "hps/error.hpp"
#include "hps/local_table.hpp"
#include "hps/parallel.hpp"
#include "hps/scanned_rows.hpp"

#ifdef HPS_WITH_REDIS
#include "redis/rows.hpp"
#endif

namespace hps {
namespace {

struct Entry {
  std::mutex loading;
  std::unique_ptr<const Table> table;
};

// The one in use under this identity, or a new one.
template <typename Shared>
std::shared_ptr<Shared> entry_for(const std::string& identity) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Shared>> entries;

  const std::lock_guard lock(mutex);
  for (auto at = entries.begin(); at != entries.end();) {
    at = at->second.expired() ? entries.erase(at) : std::next(at);
  }
  std::weak_ptr<Shared>& known = entries[identity];
  std::shared_ptr<Shared> entry = known.lock();
  if (!entry) known = entry = std::make_shared<Shared>();
  return entry;
}

// Calls `load` unless a table with this identity is in use. After a failure, the next caller tries again.
template <typename Load>
std::shared_ptr<const Table> share(const std::string& identity, const Load& load) {
  const std::shared_ptr<Entry> entry = entry_for<Entry>(identity);
  const std::lock_guard lock(entry->loading);
  if (!entry->table) entry->table = load();
  return {entry, entry->table.get()};
}

// A library without Redis refuses the files too, or an engine would pass its check and then not load.
std::unique_ptr<const RowSource> open_source(const TableConfig& config) {
  if (!config.redis) return std::make_unique<ScannedRows>(config);
#ifdef HPS_WITH_REDIS
  if (config.folder.empty()) return redis::open_rows(config);
  return std::make_unique<ScannedRows>(config);
#else
  throw Error("volatile_db names a Redis Cluster, and this plugin was built without Redis. Install ",
              "libhiredis-dev and libssl-dev, run hps-migrate build-plugin, and name the result with ",
              "--plugin-library.");
#endif
}

// The source is opened even if the table is then shared, so that every load checks it.
std::shared_ptr<const Table> acquire_cached(const TableConfig& config) {
  std::unique_ptr<const RowSource> source = open_source(config);
  const int gpu = device::current();
  const std::string identity =
      text(gpu, " cached ", source->identity(), ' ', config.hot_keys.value_or(""), ' ', std::hexfloat,
           config.default_value, ' ', rows_on_gpu(source->rows(), config));
  return share(identity, [&] { return std::make_unique<CachedTable>(config, std::move(source), gpu); });
}

}  // namespace

std::shared_ptr<const Table> acquire_table(const TableConfig& config) {
  if (config.redis || config.on_demand) return acquire_cached(config);
  const TableFiles files(config);
  const int gpu = device::current();
  return share(text(gpu, ' ', files.identity()), [&] {
    return std::make_unique<LocalTable>(files, gpu, loader_threads(), entry_for<HostRows>(files.identity()));
  });
}

}  // namespace hps
