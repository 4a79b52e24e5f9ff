#include "hps/config.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <nlohmann/json.hpp>

#include "hps/error.hpp"

namespace hps {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int kMostPartitions = 16384;

// A JSON value that knows where it is, so that a complaint can say so.
class Setting {
 public:
  Setting(const Json& value, std::string name) : value_(&value), name_(std::move(name)) {}

  const Json& json() const { return *value_; }

  // Null counts as absent.
  std::optional<Setting> find(const char* key) const {
    expect(value_->is_object(), "an object");
    const auto found = value_->find(key);
    if (found == value_->end() || found->is_null()) return std::nullopt;
    return Setting(*found, name_of(key));
  }

  Setting member(const char* key) const {
    if (const auto found = find(key)) return *found;
    throw Error(name_of(key), " is missing.");
  }

  bool flag(const char* key, bool otherwise) const {
    const auto found = find(key);
    return found ? found->boolean() : otherwise;
  }

  std::string word(const char* key) const {
    const auto found = find(key);
    return found ? found->string() : "";
  }

  // A complaint doesn't quote it.
  std::string secret(const char* key) const {
    const auto found = find(key);
    if (found && !found->json().is_string()) throw Error(name_of(key), " should be a string.");
    return word(key);
  }

  size_t length() const {
    expect(value_->is_array(), "a list");
    return value_->size();
  }

  Setting item(size_t at) const { return {value_->at(at), text(name_, '[', at, ']')}; }

  Setting item_for_table(size_t table_id, size_t tables) const {
    expect(length() == tables, text("a list as long as sparse_files (", tables, ")"));
    return item(table_id);
  }

  bool boolean() const {
    expect(value_->is_boolean(), "true or false");
    return value_->get<bool>();
  }

  std::string string() const {
    expect(value_->is_string(), "a string");
    return value_->get<std::string>();
  }

  double number() const {
    expect(value_->is_number(), "a number");
    return value_->get<double>();
  }

  int64_t integer() const {
    expect(value_->is_number_integer(), "a whole number");
    return value_->get<int64_t>();
  }

  void expect(bool holds, const std::string& wanted) const {
    if (!holds)
      throw Error(name_.empty() ? "the file" : name_, " should be ", wanted, ", but is ", shown(), ".");
  }

 private:
  std::string name_of(const char* key) const { return name_.empty() ? key : name_ + "." + key; }

  // Only a plain value is quoted: an object may hold a password.
  std::string shown() const {
    if (value_->is_array()) return text("a list of ", value_->size());
    return value_->is_object() ? "an object" : value_->dump();
  }

  const Json* value_;
  std::string name_;
};

std::string read_text(const fs::path& path) {
  try {
    const File file(path);
    std::string content(file.bytes(), '\0');
    file.read(content.data(), 0, content.size());
    return content;
  } catch (const Error& error) {
    throw Error(error.what(),
                " Set HPS_PS_CONFIG to the path of the repository's ps.json. The plugin needs the whole "
                "repository mounted, and not only the model's folder.");
  }
}

Json parse(const std::string& content) {
  try {
    return Json::parse(content);
  } catch (const Json::exception& error) {
    // The library's message goes on to quote the text, which may be a password.
    const std::string message = error.what();
    const size_t start = message.find("] ") + 2;
    throw Error("not valid JSON: ", message.substr(start, message.find("; last read") - start), ".");
  }
}

Setting find_model(const Setting& models, const std::string& name) {
  std::optional<Setting> match;
  std::string others;
  for (size_t at = 0; at < models.length(); ++at) {
    const Json& entry = models.json()[at];
    const auto found = entry.find("model");
    if (found == entry.end() || !found->is_string()) continue;
    if (found->get_ref<const std::string&>() != name) {
      others += (others.empty() ? "" : ", ") + found->dump();
    } else if (match) {
      throw Error("two models are named \"", name, "\". Remove one.");
    } else {
      match = models.item(at);
    }
  }
  if (!match) throw Error("no model is named \"", name, "\". It has ", others.empty() ? "none" : others, ".");
  return *match;
}

// With any of these HPS would answer from something other than the files or Redis, so none can be ignored.
void refuse_other_sources(const Setting& root, const Setting& model) {
  if (const auto database = root.find("persistent_db")) {
    if (database->word("type").rfind("rocks", 0) == 0 && database->flag("read_only", false)) {
      throw Error("persistent_db names an existing RocksDB, which this plugin can't read. ",
                  "Remove persistent_db to serve the tables from sparse_files.");
    }
  }
  if (const auto updates = root.find("update_source")) {
    if (updates->word("type").rfind("kafka", 0) == 0) {
      throw Error("update_source asks for updates from Kafka, which this plugin can't apply. ",
                  "Remove update_source, and publish new tables as a new model version.");
    }
  }
  if (root.flag("fuse_embedding_table", false) && model.flag("fuse_embedding_table", true)) {
    throw Error(
        "fuse_embedding_table renumbers the tables, which HPS_TRT has never allowed. Set it to false.");
  }
}

fs::path resolve(const Setting& setting, const fs::path& ps_config) {
  const std::string written = setting.string();
  setting.expect(
      !written.empty() && written.find('\0') == std::string::npos && written.find("://") == std::string::npos,
      "a local path");
  const fs::path beside_config = fs::absolute(ps_config).parent_path() / written;
  std::error_code failure;
  // A path that can't be examined may well be there. Opening it will say what is wrong.
  if (fs::exists(beside_config, failure) || failure) return beside_config;
  const fs::path from_here = fs::absolute(written);
  if (fs::exists(from_here, failure)) return from_here;
  if (from_here == beside_config) throw Error(from_here, " does not exist.");
  throw Error("neither ", beside_config, " nor ", from_here, " exists.");
}

uint32_t read_width(const Setting& setting) {
  const int64_t width = setting.integer();
  setting.expect(width >= 1 && width <= INT32_MAX, "a positive 32-bit number");
  return static_cast<uint32_t>(width);
}

RowFormat read_row_format(const Setting& model) {
  const auto named = model.find("row_format");
  RowFormat format = RowFormat::kFloat32;
  if (!named) return format;
  for (const RowFormat known : kRowFormats) {
    if (named->string() == name_of(known)) format = known;
  }
  named->expect(named->string() == name_of(format), "fp32, fp16 or int8");
  return format;
}

// HPS pads a short list with zeros, and real files rely on it.
float read_default_value(const Setting& values, size_t table_id) {
  if (table_id >= values.length()) return 0;
  const Setting value = values.item(table_id);
  value.expect(std::abs(value.number()) <= std::numeric_limits<float>::max(), "within float32's range");
  return static_cast<float>(value.number());
}

double read_gpu_share(const Setting& model) {
  if (!model.flag("gpucache", true)) return 0;
  if (const auto share = model.find("gpucacheper")) {
    share->expect(share->number() >= 0 && share->number() <= 1, "between 0 and 1");
    return share->number();
  }
  return model.word("embedding_cache_type") == "static" || model.flag("use_static_table", false) ? 1 : 0.2;
}

Stamp read_stamp(const Setting& stamp) {
  return {stamp.member("bytes").integer(), stamp.member("mtime_ns").integer()};
}

std::string from_environment(const char* variable, const std::string& otherwise) {
  const char* value = std::getenv(variable);
  return value && *value ? value : otherwise;
}

bool has_only(const std::string& word, const std::string& others) {
  return !word.empty() && std::all_of(word.begin(), word.end(), [&](char c) {
    return std::isalnum(c, std::locale::classic()) || others.find(c) != others.npos;
  });
}

// 0 unless it is of up to five digits.
int small_number(const std::string& digits) {
  const bool is_number = digits.size() <= 5 && digits.find_first_not_of("0123456789") == digits.npos;
  return is_number ? std::atoi(digits.c_str()) : 0;
}

// Nothing is quoted, since a password may have been pasted in.
std::vector<Address> read_seeds(const Setting& database) {
  const Error malformed("volatile_db.address should be HOST:PORT,HOST:PORT, with no user or password.");
  std::string listed = database.find("address") ? database.secret("address") : "127.0.0.1:7000";
  std::replace(listed.begin(), listed.end(), ',', ' ');
  std::istringstream words(listed);
  std::vector<Address> seeds;
  for (std::string word; words >> word;) {
    const size_t colon = word.rfind(':');
    if (colon == word.npos) throw malformed;
    const bool bracketed = colon > 2 && word[0] == '[' && word[colon - 1] == ']';
    const std::string host = bracketed ? word.substr(1, colon - 2) : word.substr(0, colon);
    const int port = small_number(word.substr(colon + 1));
    if (!has_only(host, bracketed ? ":." : "_.-") || port < 1 || port > 65535) throw malformed;
    seeds.push_back({host, port});
  }
  if (seeds.empty()) throw malformed;
  return seeds;
}

int64_t read_count(const Setting& block, const char* key, int64_t otherwise, int64_t most) {
  const auto found = block.find(key);
  if (!found) return otherwise;
  found->expect(found->integer() >= 1 && found->integer() <= most, text("between 1 and ", most));
  return found->integer();
}

TlsConfig read_tls(const Setting& database, const fs::path& ps_config) {
  const auto path = [&](const char* key) {
    return database.word(key).empty() ? fs::path() : resolve(database.member(key), ps_config);
  };
  return {path("tls_ca_certificate"), path("tls_client_certificate"), path("tls_client_key"),
          database.word("tls_server_name_identification")};
}

RedisConfig read_cluster(const Setting& database, const fs::path& ps_config) {
  RedisConfig config;
  config.seeds = read_seeds(database);
  config.user = from_environment("HPS_REDIS_USER", database.secret("user_name"));
  if (config.user.empty()) config.user = "default";
  config.password = from_environment("HPS_REDIS_PASSWORD", database.secret("password"));
  if (database.flag("enable_tls", false)) config.tls = read_tls(database, ps_config);
  config.timeout_ms = read_count(database, "timeout_ms", config.timeout_ms, INT32_MAX);
  config.partitions =
      static_cast<uint32_t>(read_count(database, "num_partitions", config.partitions, kMostPartitions));
  return config;
}

std::string read_redis_name(const Setting& setting) {
  setting.expect(has_only(setting.string(), "_-"), "a name of letters, digits, _ and -");
  return setting.string();
}

// DIGEST, or DIGEST-pN for a table that has outgrown num_partitions and has N of its own.
void read_table_id(const Setting& setting, RedisConfig& config) {
  config.table_id = read_redis_name(setting);
  const size_t mark = config.table_id.rfind("-p");
  if (mark == std::string::npos) return;
  const int partitions = small_number(config.table_id.substr(mark + 2));
  if (partitions < 1 || partitions > kMostPartitions) return;
  config.partitions = static_cast<uint32_t>(partitions);
  config.table_id.resize(mark);
}

std::optional<Setting> find_redis(const Setting& root) {
  const auto database = root.find("volatile_db");
  // The usual complaint would quote it, and a URL may hold a password.
  if (database && !database->json().is_object()) throw Error("volatile_db should be an object.");
  const std::string type = database ? database->word("type") : "";
  return type == "redis_cluster" || type == "redis" ? database : std::nullopt;
}

// A model's folder may have replaced another of its name, whose entry then leads to the right files. The
// fingerprint settles that, unless both tables have the same. Rows in Redis have only their digest.
void bind_to_engine(TableConfig& config, const std::string& name, const TableIdentity& listed,
                    const TableIdentity& wanted) {
  config.fingerprint = wanted.fingerprint.empty() ? listed.fingerprint : wanted.fingerprint;
  const std::string& digest = config.redis ? config.redis->table_id : listed.digest;
  if (wanted.digest.empty() || digest.empty() || digest == wanted.digest) return;
  if (config.redis || config.fingerprint == listed.fingerprint) {
    throw Error("the entry \"", name,
                "\" is for other tables than this engine was built for. The model's folder ",
                "has been copied, or this is another repository's ps.json: check HPS_PS_CONFIG.");
  }
}

TableConfig read_table(const Setting& root, const fs::path& ps_config, const std::string& name,
                       size_t table_id, const TableIdentity& wanted) {
  const Setting model = find_model(root.member("models"), name);
  refuse_other_sources(root, model);

  const Setting folders = model.member("sparse_files");
  const size_t tables = folders.length();
  if (table_id >= tables) {
    throw Error("the engine asks for table_id ", table_id, ", but the sparse_files of \"", name, "\" list ",
                tables, ".");
  }
  const auto optional_item = [&](const char* key) -> std::optional<Setting> {
    const auto list = model.find(key);
    if (!list) return std::nullopt;
    const Setting item = list->item_for_table(table_id, tables);
    if (item.json().is_null()) return std::nullopt;
    return item;
  };

  TableConfig config;
  config.width = read_width(model.member("embedding_vecsize_per_table").item_for_table(table_id, tables));
  config.format = read_row_format(model);
  config.default_value = read_default_value(model.member("default_value_for_each_table"), table_id);
  config.keys_are_32_bit = !root.member("supportlonglong").boolean();
  config.gpu_share = read_gpu_share(model);
  if (const auto rows = optional_item("gpu_rows_per_table"); rows && model.flag("gpucache", true)) {
    rows->expect(rows->integer() >= 0, "0 or more");
    config.gpu_rows = static_cast<uint64_t>(rows->integer());
  }
  config.on_demand = from_environment("HPS_ROWS_ON_DEMAND", "") == "1";
  if (const auto stamps = optional_item("sparse_file_stamps")) {
    config.stamps = {read_stamp(stamps->member("key")), read_stamp(stamps->member("emb_vector"))};
  }
  const bool from_files = from_environment("HPS_TABLES_FROM_FILES", "") == "1";
  if (const auto database = find_redis(root)) {
    const auto id = optional_item("redis_table_ids");
    if (!id) {
      throw Error("volatile_db names a Redis Cluster, but \"", name, "\" has no redis_table_ids, so nothing ",
                  "shows that its tables there are whole. Convert it with --redis, or remove volatile_db to ",
                  "serve the tables from sparse_files.");
    }
    const Setting table = model.member("embedding_table_names").item_for_table(table_id, tables);
    config.redis = from_files ? RedisConfig() : read_cluster(*database, ps_config);
    config.redis->tag = text("hps_et.", read_redis_name(model.member("model")), '.', read_redis_name(table));
    read_table_id(*id, *config.redis);
  }
  const auto listed = optional_item("table_identities");
  bind_to_engine(config, name, TableIdentity::parse(listed ? listed->string() : ""), wanted);
  if (!config.redis || from_files) config.folder = resolve(folders.item(table_id), ps_config);
  if (const auto hot_keys = optional_item("hot_key_files")) config.hot_keys = resolve(*hot_keys, ps_config);
  return config;
}

}  // namespace

fs::path ps_config_path(const std::string& in_engine) { return from_environment("HPS_PS_CONFIG", in_engine); }

TableConfig read_table_config(const fs::path& ps_config, const std::string& model, size_t table_id,
                              const TableIdentity& wanted) {
  const std::string content = read_text(ps_config);
  try {
    const Json root = parse(content);
    return read_table(Setting(root, ""), ps_config, model, table_id, wanted);
  } catch (const Error& error) {
    throw Error("In ", ps_config, ": ", error.what());
  }
}

}  // namespace hps
