#include "hps/config.hpp"

#include <doctest/doctest.h>

#include "tests/fixtures.hpp"

namespace hps::test {
namespace {

const std::string kTwoTables = R"({"supportlonglong": true, "models": [{"model": "m",
    "sparse_files": ["a", "b"], "embedding_vecsize_per_table": [4, 16], "default_value_for_each_table": [0, 1.5]}]})";

struct Repository {
  Repository() {
    fs::create_directories(folder / "repo/a");
    fs::create_directories(folder / "repo/b");
  }

  TableConfig read(const std::string& json, size_t table_id = 1) const {
    return read_table_config(write_file(folder / "repo/ps.json", json), "m", table_id);
  }
  TableConfig changing(const std::string& part, const std::string& replacement) const {
    return read(replaced(kTwoTables, part, replacement));
  }
  TableConfig with_in_model(const std::string& members) const {
    return changing("\"sparse_files\"", members + ", \"sparse_files\"");
  }
  TableConfig with_in_root(const std::string& members) const { return changing("{", "{" + members + ","); }

  TableConfig in_redis(const std::string& members, const std::string& table = "items") const {
    return changing("\"models\": [{", R"("volatile_db": {"type": "redis_cluster", )" + members +
                                          R"(}, "models": [{"redis_table_ids": ["1a", "2b"], )" +
                                          R"("embedding_table_names": ["users", ")" + table + "\"], ");
  }

  TemporaryFolder folder;
};

TEST_CASE_FIXTURE(Repository, "each table has its own settings") {
  const TableConfig second = read(kTwoTables, 1);
  CHECK(second.folder == folder / "repo/b");
  CHECK(second.width == 16);
  CHECK(second.default_value == 1.5f);
  CHECK(!second.keys_are_32_bit);
  CHECK(!second.stamps);
  CHECK(!second.hot_keys);
  CHECK(read(kTwoTables, 0).width == 4);
  CHECK(changing("true", "false").keys_are_32_bit);
}

TEST_CASE_FIXTURE(Repository, "the list of defaults is cut or padded with zeros") {
  CHECK(changing("[0, 1.5]", "[7]").default_value == 0);
  CHECK(changing("[0, 1.5]", "[7, 8, 9]").default_value == 8);
}

TEST_CASE_FIXTURE(Repository, "row_format is fp32 unless it names another that is known") {
  CHECK(read(kTwoTables).format == RowFormat::kFloat32);
  CHECK(with_in_model(R"("row_format": "fp16")").format == RowFormat::kFloat16);
  CHECK(with_in_model(R"("row_format": "int8")").format == RowFormat::kInt8);
  CHECK_REFUSED(with_in_model(R"("row_format": "int4")"), "row_format should be fp32, fp16 or int8");
}

TEST_CASE_FIXTURE(Repository, "gpucache and gpucacheper choose the share") {
  CHECK(read(kTwoTables).gpu_share == 0.2);
  CHECK(with_in_model(R"("gpucacheper": 0.5, "embedding_cache_type": "dynamic")").gpu_share == 0.5);
  CHECK(with_in_model(R"("gpucacheper": 1)").gpu_share == 1);
  CHECK(with_in_model(R"("gpucache": false, "gpucacheper": 1)").gpu_share == 0);
  CHECK(with_in_model(R"("embedding_cache_type": "static")").gpu_share == 1);
  CHECK(with_in_model(R"("use_static_table": true)").gpu_share == 1);
}

TEST_CASE_FIXTURE(Repository, "stamps and hot keys are per table, and may be null") {
  const auto stamped = with_in_model(R"("sparse_file_stamps": [null,
      {"key": {"bytes": 8, "mtime_ns": 1798169056123456789}, "emb_vector": {"bytes": 64, "mtime_ns": 5}}])");
  REQUIRE(stamped.stamps);
  CHECK(stamped.stamps->key.mtime_ns == 1798169056123456789);
  CHECK(stamped.stamps->emb_vector.bytes == 64);
  CHECK(!with_in_model(R"("sparse_file_stamps": [{}, null])").stamps);

  const fs::path hot = write_file(folder / "repo/hot", Keys{1});
  CHECK(with_in_model(R"("hot_key_files": ["absent", "hot"])").hot_keys.value() == hot);
  CHECK(!with_in_model(R"("hot_key_files": ["hot", null])").hot_keys);
}

TEST_CASE_FIXTURE(Repository, "other models and tables may be broken") {
  CHECK(changing("[{", R"([3, null, {"model": 4}, {"model": "other", "sparse_files": 7}, {)").width == 16);
  CHECK(changing("\"a\"", "\"absent\"").width == 16);
}

TEST_CASE_FIXTURE(Repository, "paths are tried beside ps.json, then in the working directory") {
  fs::create_directories(folder / "cwd/b");
  fs::create_directories(folder / "cwd/c");
  const fs::path before = fs::current_path();
  fs::current_path(folder / "cwd");
  CHECK(read(kTwoTables).folder == folder / "repo/b");
  CHECK(fs::equivalent(read_table_config("../repo/ps.json", "m", 1).folder, folder / "repo/b"));
  CHECK(fs::equivalent(changing("\"b\"", "\"c\"").folder, folder / "cwd/c"));
  CHECK(changing("\"b\"", text(folder / "cwd/b")).folder == folder / "cwd/b");
  CHECK_REFUSED(changing("\"b\"", "\"d\""), "repo/d\" nor ");
  fs::current_path(before);
}

TEST_CASE("HPS_PS_CONFIG overrides the engine's path") {
  setenv("HPS_PS_CONFIG", "/elsewhere/ps.json", 1);
  CHECK(ps_config_path("/models/ps.json") == "/elsewhere/ps.json");
  setenv("HPS_PS_CONFIG", "", 1);
  CHECK(ps_config_path("/models/ps.json") == "/models/ps.json");
  unsetenv("HPS_PS_CONFIG");
  CHECK(ps_config_path("/models/ps.json") == "/models/ps.json");
}

TEST_CASE_FIXTURE(Repository, "a mistake is named") {
  CHECK_REFUSED(read_table_config(folder / "absent.json", "m", 0), "Set HPS_PS_CONFIG");
  CHECK_REFUSED(read_table_config(folder / "repo", "m", 0), "not a regular file");
  CHECK_REFUSED(read(""), "ps.json\": not valid JSON");
  CHECK_REFUSED(changing("1.5]", "1.5,]"), "not valid JSON: parse error at line 2");
  CHECK_REFUSED(read("[]"), "the file should be an object, but is a list of 0");
  CHECK_REFUSED(read("{}"), "models is missing");
  CHECK_REFUSED(changing("\"m\"", "\"n\""), "no model is named \"m\". It has \"n\"");
  CHECK_REFUSED(changing("[{", R"([{"model": "m"}, {)"), "two models are named");
  CHECK_REFUSED(read(kTwoTables, 2), "table_id 2, but the sparse_files of \"m\" list 2");
  CHECK_REFUSED(changing("supportlonglong", "other"), "supportlonglong is missing");
  CHECK_REFUSED(changing("true", "\"true\""), "supportlonglong should be true or false, but is \"true\"");
  CHECK_REFUSED(changing("16", "\"16\""),
                "models[0].embedding_vecsize_per_table[1] should be a whole number");
  CHECK_REFUSED(changing("16", "0"), "should be a positive");
  CHECK_REFUSED(changing("16", "4294967312"), "should be a positive");
  CHECK_REFUSED(changing("[4, 16]", "[4]"), "as long as sparse_files (2), but is a list of 1");
  CHECK_REFUSED(changing("1.5", "1e60"), "within float32's range");
  CHECK_REFUSED(changing("\"b\"", "\"s3://bucket/b\""), "should be a local path");
  CHECK_REFUSED(changing("\"b\"", "\"\""), "should be a local path");
  CHECK_REFUSED(with_in_model(R"("gpucacheper": 1.5)"), "between 0 and 1, but is 1.5");
  CHECK_REFUSED(with_in_model(R"("sparse_file_stamps": [null])"), "as long as sparse_files");
  CHECK_REFUSED(with_in_model(R"("sparse_file_stamps": [null, {"key": {"bytes": 8}}])"),
                "key.mtime_ns is missing");
}

TEST_CASE_FIXTURE(Repository, "a source of vectors other than the files is refused") {
  CHECK_REFUSED(with_in_root(R"("volatile_db": {"type": "redis_cluster"})"), "has no redis_table_ids");
  CHECK_REFUSED(with_in_root(R"("volatile_db": {"type": "redis"})"), "has no redis_table_ids");
  CHECK_REFUSED(with_in_root(R"("persistent_db": {"type": "rocks_db", "read_only": true})"), "RocksDB");
  CHECK_REFUSED(with_in_root(R"("update_source": {"type": "kafka_message_queue"})"), "Kafka");
  CHECK_REFUSED(with_in_root(R"("fuse_embedding_table": true)"), "fuse_embedding_table");
  CHECK(with_in_root(R"("volatile_db": {"type": "parallel_hash_map"}, "persistent_db": {"type": "rocks_db"},
                        "update_source": {"type": "null"})")
            .width == 16);
}

TEST_CASE_FIXTURE(Repository, "a table in Redis needs no folder, unless the files stand in") {
  const std::string members =
      R"("address": "a.invalid:1, [::1]:65535", "password": "p", "num_partitions": 7)";
  setenv("HPS_TABLES_FROM_FILES", "1", 1);
  CHECK(in_redis(members).folder == folder / "repo/b");
  unsetenv("HPS_TABLES_FROM_FILES");
  fs::remove(folder / "repo/b");
  const TableConfig config = in_redis(members);
  CHECK(config.folder.empty());
  CHECK(config.redis.value().seeds == std::vector<Address>{{"a.invalid", 1}, {"::1", 65535}});
  CHECK(config.redis->tag == "hps_et.m.items");
  CHECK(config.redis->table_id == "2b");
  CHECK(config.redis->partitions == 7);
  CHECK(!config.redis->tls);
}

TEST_CASE_FIXTURE(Repository, "a mistake in volatile_db is named, and no password is") {
  for (const std::string address :
       {"", "host", "host:0", "host:65536", "host:1x", ":1", "me:hunter2@host:1"}) {
    CHECK_REFUSED(in_redis("\"address\": \"" + address + "\""), "HOST:PORT, with no user or password.");
  }
  CHECK_REFUSED(in_redis(R"("password": 123456)"), "volatile_db.password should be a string.");
  CHECK_REFUSED(in_redis(R"("num_partitions": 0)"), "between 1 and 16384, but is 0");
  CHECK_REFUSED(in_redis(R"("enable_tls": true, "tls_ca_certificate": "absent.pem")"), "absent.pem");
  CHECK_REFUSED(in_redis(R"("timeout_ms": 1)", "a}b"), "should be a name of letters");
}

TEST_CASE_FIXTURE(Repository, "a URL in place of volatile_db isn't shown") {
  CHECK_REFUSED(read(R"({"supportlonglong": true, "volatile_db": "redis://:hunter2@a.invalid:1", "models": [
    {"model": "m", "sparse_files": ["a", "b"], "embedding_vecsize_per_table": [4, 4],
     "default_value_for_each_table": []}]})"),
                "volatile_db should be an object.");
}

TEST_CASE_FIXTURE(Repository, "a syntax error doesn't show a password") {
  std::string message;
  try {
    read("{\"volatile_db\": {\"password\": \"hunter2\n}}");
  } catch (const Error& error) {
    message = error.what();
  }
  CHECK(message.find("not valid JSON") != std::string::npos);
  CHECK(message.find("hunter2") == std::string::npos);
}

}  // namespace
}  // namespace hps::test
