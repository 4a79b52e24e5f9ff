// Loads the plugin into a real TensorRT registry as Triton does, then calls it as an engine would.
// HPS_TEST_TENSORRT names TensorRT's library, and HPS_TEST_PLUGIN the adapter linked with host_device.cpp.
#include <NvInfer.h>
#include <dlfcn.h>
#include <doctest/doctest.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <list>
#include <memory>

#include "tests/fixtures.hpp"

namespace hps::test {
namespace {

using namespace nvinfer1;
using PluginPointer = std::unique_ptr<IPluginV3>;

void* open_library(const char* variable) {
  const char* path = std::getenv(variable);
  REQUIRE_MESSAGE(path, variable);
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  REQUIRE_MESSAGE(library, std::string(dlerror()));
  return library;
}

IPluginCreatorV3One& creator(const char* name = "HPS_TRT") {
  static IPluginRegistry* const registry = [] {
    auto* opened = reinterpret_cast<IPluginRegistry* (*)()>(
        dlsym(open_library("HPS_TEST_TENSORRT"), "getPluginRegistry"))();
    REQUIRE(!opened->getCreator("HPS_TRT", "1", ""));
    dlclose(open_library("HPS_TEST_PLUGIN"));
    return opened;
  }();
  IPluginCreatorInterface* const found = registry->getCreator(name, "1", "");
  REQUIRE(found);
  REQUIRE(std::string(found->getInterfaceInfo().kind) == "PLUGIN CREATOR_V3ONE");
  return *static_cast<IPluginCreatorV3One*>(found);
}

// Fields that own their bytes, with none to spare, as an engine's do.
class Fields {
 public:
  Fields() = default;
  explicit Fields(const PluginFieldCollection& source) {
    for (int32_t at = 0; at < source.nbFields; ++at) {
      const PluginField& field = source.fields[at];
      put(field.name, field.type, field.data, field.length);
    }
  }

  void put(const std::string& name, PluginFieldType type, const void* data, int32_t length) {
    const size_t size = type == PluginFieldType::kCHAR ? 1 : type == PluginFieldType::kINT64 ? 8 : 4;
    const auto* bytes = static_cast<const char*>(data);
    values[name] = {type, length, {bytes, bytes + size * static_cast<size_t>(length)}};
  }
  void put(const std::string& name, const std::string& value) {
    put(name, PluginFieldType::kCHAR, value.data(), static_cast<int32_t>(value.size()));
  }
  void put(const std::string& name, int32_t value) { put(name, PluginFieldType::kINT32, &value, 1); }

  PluginPointer create(TensorRTPhase phase) const {
    std::vector<PluginField> fields;
    for (const auto& [name, value] : values) {
      fields.emplace_back(name.c_str(), value.bytes.data(), value.type, value.length);
    }
    const PluginFieldCollection collection{static_cast<int32_t>(fields.size()), fields.data()};
    return PluginPointer(
        creator(values.count("plan") ? "HPS_POOLED" : "HPS_TRT").createPlugin("node", &collection, phase));
  }

  struct Value {
    PluginFieldType type;
    int32_t length;
    std::vector<char> bytes;
  };
  std::map<std::string, Value> values;
};

// Dimension expressions come from a builder, which the lean runtime doesn't have. These hold constants only.
class Constant final : public IDimensionExpr, private apiv::VDimensionExpr {
 public:
  explicit Constant(int64_t value) : value_(value) { mImpl = this; }
  ~Constant() noexcept override = default;

 private:
  bool isConstant() const override { return true; }
  int64_t getConstantValue() const override { return value_; }
  bool isSizeTensor() const override { return false; }

  int64_t value_;
};

class Constants final : public IExprBuilder, private apiv::VExprBuilder {
 public:
  Constants() { mImpl = this; }
  ~Constants() noexcept override = default;

  const IDimensionExpr* constant(int64_t value) override { return &made_.emplace_back(value); }

 private:
  const IDimensionExpr* operation(DimensionOperation, const IDimensionExpr&, const IDimensionExpr&) override {
    return nullptr;
  }
  const IDimensionExpr* declareSizeTensor(int32_t, const IDimensionExpr&, const IDimensionExpr&) override {
    return nullptr;
  }

  std::list<Constant> made_;
};

IPluginV3OneBuild& building(const PluginPointer& plugin) {
  REQUIRE(plugin.get());
  return *static_cast<IPluginV3OneBuild*>(plugin->getCapabilityInterface(PluginCapabilityType::kBUILD));
}

IPluginV3OneRuntime& running(const PluginPointer& plugin) {
  REQUIRE(plugin.get());
  return *static_cast<IPluginV3OneRuntime*>(plugin->getCapabilityInterface(PluginCapabilityType::kRUNTIME));
}

PluginTensorDesc tensor(DataType type, std::initializer_list<int64_t> shape) {
  PluginTensorDesc desc{};
  desc.type = type;
  desc.format = TensorFormat::kLINEAR;
  for (const int64_t extent : shape) desc.dims.d[desc.dims.nbDims++] = extent;
  return desc;
}

template <typename Key>
Vectors run(const PluginPointer& plugin, const std::vector<Key>& keys, int64_t batch = 1) {
  const int64_t each = static_cast<int64_t>(keys.size()) / batch;
  const auto in = tensor(sizeof(Key) == 4 ? DataType::kINT32 : DataType::kINT64, {batch, each});
  const auto out = tensor(DataType::kFLOAT, {batch, each, 4});
  Vectors vectors(keys.size() * 4, NAN);
  const void* inputs[] = {keys.data()};
  void* outputs[] = {vectors.data()};
  CHECK(running(plugin).onShapeChange(&in, 1, &out, 1) == 0);
  CHECK(running(plugin).enqueue(&in, &out, inputs, outputs, nullptr, nullptr) == 0);
  return vectors;
}

struct Node {
  Node() : sample(folder / "table", {5, -7, int64_t{1} << 40}, 4) {
    sample.config.default_value = 0.5;
    write_file(folder / "ps.json", ps_json);
    fields.put("ps_config_file", folder / "ps.json");
    fields.put("model_name", "m-v1");
    fields.put("table_id", 1);
    fields.put("emb_vec_size", 4);
  }

  // Whether `fails` returns true, and writes `words` to standard error.
  template <typename Call>
  bool complains(const std::string& words, const Call& fails) const {
    creator();
    const int saved = dup(STDERR_FILENO);
    std::FILE* log = std::fopen((folder / "log").c_str(), "w");
    dup2(fileno(log), STDERR_FILENO);
    const bool failed = fails();
    dup2(saved, STDERR_FILENO);
    close(saved);
    std::fclose(log);
    const std::string said = text(std::ifstream(folder / "log").rdbuf());
    if (said.find(words) == std::string::npos) FAIL_CHECK("It said: ", said);
    return failed;
  }

  bool refused(const std::string& words) const {
    return complains(words, [&] { return !fields.create(TensorRTPhase::kBUILD); });
  }

  PluginPointer in_context() const {
    return PluginPointer(running(fields.create(TensorRTPhase::kRUNTIME)).attachToContext(nullptr));
  }

  bool fails_to_load(const std::string& words) const {
    return complains(words, [&] { return !in_context(); });
  }

  const std::string ps_json = R"({"supportlonglong": true, "models": [{"model": "m-v1", "gpucacheper": 0.5,
      "sparse_files": ["absent", "table"], "embedding_vecsize_per_table": [8, 4],
      "default_value_for_each_table": [0, 0.5]}]})";
  TemporaryFolder folder;
  Sample sample;
  Fields fields;
};

TEST_CASE("the creator has NVIDIA's name, version and attributes") {
  CHECK(std::string(creator().getPluginNamespace()).empty());
  std::map<std::string, PluginFieldType> types;
  const PluginFieldCollection* names = creator().getFieldNames();
  for (int32_t at = 0; at < names->nbFields; ++at) types[names->fields[at].name] = names->fields[at].type;
  CHECK(types == decltype(types){{"ps_config_file", PluginFieldType::kCHAR},
                                 {"model_name", PluginFieldType::kCHAR},
                                 {"table_id", PluginFieldType::kINT32},
                                 {"table_identity", PluginFieldType::kCHAR},
                                 {"emb_vec_size", PluginFieldType::kINT32}});
}

TEST_CASE_FIXTURE(Node, "it is built, cloned, serialized, re-created, attached and run") {
  SUBCASE("strings without a NUL") {}
  SUBCASE("strings with two") { fields.put("model_name", std::string("m-v1\0\0", 6)); }
  SUBCASE("an int64 attribute") {
    const int64_t one = 1;
    fields.put("table_id", PluginFieldType::kINT64, &one, 1);
  }
  PluginPointer built = fields.create(TensorRTPhase::kBUILD);
  REQUIRE(built.get());
  built.reset(built->clone());
  const auto* core =
      static_cast<IPluginV3OneCore*>(built->getCapabilityInterface(PluginCapabilityType::kCORE));
  CHECK(text(core->getPluginName(), '/', core->getPluginVersion(), '/', core->getPluginNamespace()) ==
        "HPS_TRT/1/");
  const Fields serialized(*running(built).getFieldsToSerialize());
  built.reset();

  PluginPointer in_engine = serialized.create(TensorRTPhase::kRUNTIME);
  const PluginPointer attached(running(in_engine).attachToContext(nullptr));
  CHECK(attached.get() != in_engine.get());
  in_engine.reset();
  fs::remove_all(folder / "table");

  const Keys keys{-7, 6, int64_t{1} << 40, 5, 5, 0};
  CHECK(run(attached, keys, 2) == sample.expected(keys));
  CHECK(run(attached, std::vector<int32_t>{5, -7, 9}, 3) == sample.expected({5, -7, 9}));
  CHECK(run(attached, Keys{}).empty());
}

TEST_CASE_FIXTURE(Node, "the builder needs no files, and gets zeros") {
  fs::remove(folder / "ps.json");
  const PluginPointer built = fields.create(TensorRTPhase::kBUILD);
  const PluginPointer timed(running(built).attachToContext(nullptr));
  CHECK(run(timed, Keys{5, 6}) == Vectors(8, 0));
  CHECK(fails_to_load("ps.json\": No such file"));
}

TEST_CASE_FIXTURE(Node, "deserializing reads no file, and without a context nothing is answered") {
  fs::remove(folder / "ps.json");
  const PluginPointer in_engine = fields.create(TensorRTPhase::kRUNTIME);
  const auto in = tensor(DataType::kINT64, {1, 1}), out = tensor(DataType::kFLOAT, {1, 1, 4});
  const int64_t key = 5;
  Vectors vectors(4, -1);
  const void* inputs[] = {&key};
  void* outputs[] = {vectors.data()};
  CHECK(complains("no execution context", [&] {
    return running(in_engine).enqueue(&in, &out, inputs, outputs, nullptr, nullptr) != 0;
  }));
  CHECK(vectors == Vectors(4, -1));

  write_file(folder / "ps.json", ps_json);
  const PluginPointer attached(running(PluginPointer(in_engine->clone())).attachToContext(nullptr));
  CHECK(run(PluginPointer(attached->clone()), Keys{5}) == sample.expected({5}));
}

TEST_CASE_FIXTURE(Node, "the output is float32 [B, K, E]") {
  const PluginPointer plugin = fields.create(TensorRTPhase::kBUILD);
  IPluginV3OneBuild& build = building(plugin);
  CHECK(build.getNbOutputs() == 1);

  DataType key_type = DataType::kINT64, output_type = DataType::kHALF;
  CHECK(build.getOutputDataTypes(&output_type, 1, &key_type, 1) == 0);
  CHECK(output_type == DataType::kFLOAT);
  key_type = DataType::kFLOAT;
  CHECK(complains("int32 or int64",
                  [&] { return build.getOutputDataTypes(&output_type, 1, &key_type, 1) != 0; }));

  Constants constants;
  DimsExprs keys{}, output{};
  keys.nbDims = 2;
  keys.d[0] = constants.constant(9);
  keys.d[1] = constants.constant(26);
  const auto shapes = [&](int32_t inputs) {
    return build.getOutputShapes(&keys, inputs, nullptr, 0, &output, 1, constants);
  };
  REQUIRE(shapes(1) == 0);
  REQUIRE(output.nbDims == 3);
  CHECK(output.d[0] == keys.d[0]);
  CHECK(output.d[1] == keys.d[1]);
  CHECK(output.d[2]->getConstantValue() == 4);
  CHECK(complains("one input and one output, found 2", [&] { return shapes(2) != 0; }));
  keys.nbDims = 1;
  CHECK(complains("have rank 1", [&] { return shapes(1) != 0; }));
}

TEST_CASE_FIXTURE(Node, "only linear keys of the network's own type, and float32 vectors, are offered") {
  PluginPointer plugin = fields.create(TensorRTPhase::kBUILD);
  DynamicPluginTensorDesc tensors[2]{};
  const auto supports = [&](int32_t position, DataType type, TensorFormat format = TensorFormat::kLINEAR) {
    tensors[position].desc = position == 0 ? tensor(type, {-1, 26}) : tensor(type, {-1, 26, 4});
    tensors[position].desc.format = format;
    return building(plugin).supportsFormatCombination(position, tensors, 1, 1);
  };
  CHECK(!supports(0, DataType::kFLOAT));
  CHECK(!supports(1, DataType::kHALF));
  CHECK(!supports(1, DataType::kFLOAT, TensorFormat::kCHW32));
  CHECK(supports(0, DataType::kINT32));
  CHECK(supports(0, DataType::kINT64));
  CHECK(supports(1, DataType::kFLOAT));
  CHECK(building(plugin).configurePlugin(&tensors[0], 1, &tensors[1], 1) == 0);

  DataType key_type = DataType::kINT64, output_type;
  building(plugin).getOutputDataTypes(&output_type, 1, &key_type, 1);
  plugin.reset(plugin->clone());
  CHECK(supports(0, DataType::kINT64));
  CHECK(!supports(0, DataType::kINT32));
}

TEST_CASE_FIXTURE(Node, "bad attributes are refused") {
  CHECK(complains("is missing",
                  [] { return !creator().createPlugin(nullptr, nullptr, TensorRTPhase::kBUILD); }));
  std::string words;
  SUBCASE("missing") {
    fields.values.erase("table_id");
    words = "node: The attribute table_id is missing";
  }
  SUBCASE("negative") {
    fields.put("table_id", -1);
    words = "table_id should be from 0";
  }
  SUBCASE("no width") {
    fields.put("emb_vec_size", 0);
    words = "emb_vec_size should be from 1";
  }
  SUBCASE("text for a number") {
    fields.put("emb_vec_size", "4");
    words = "emb_vec_size should be one integer";
  }
  SUBCASE("a number for text") {
    fields.put("model_name", 4);
    words = "model_name should be a string";
  }
  CHECK(refused(words));
}

TEST_CASE_FIXTURE(Node, "an engine remembers its table, and loads no other") {
  const std::string own =
      fingerprint(File(folder / "table/key")) + fingerprint(File(folder / "table/emb_vector"));
  fields.put("table_identity", "digest:" + own);
  const PluginPointer built = fields.create(TensorRTPhase::kBUILD);
  fields = Fields(*running(built).getFieldsToSerialize());
  CHECK(run(in_context(), Keys{5}) == sample.expected({5}));

  write_file(folder / "table/emb_vector", Vectors(12, 7));
  CHECK(fails_to_load("is not the table that the model was converted with"));
}

TEST_CASE_FIXTURE(Node, "an engine that doesn't match ps.json fails to load") {
  std::string words;
  SUBCASE("model") {
    fields.put("model_name", "m-v2");
    words = "no model is named \"m-v2\"";
  }
  SUBCASE("table") {
    fields.put("table_id", 2);
    words = "table_id 2";
  }
  SUBCASE("width") {
    fields.put("emb_vec_size", 8);
    words = "expects vectors of 8 floats";
  }
  SUBCASE("files") {
    fs::resize_file(folder / "table/emb_vector", 8);
    words = "but has 8 bytes";
  }
  CHECK(fails_to_load(words));
}

TEST_CASE_FIXTURE(Node, "enqueue fails, and writes nothing, when the tensors are wrong") {
  const PluginPointer plugin = in_context();
  auto in = tensor(DataType::kINT64, {1, 1});
  auto out = tensor(DataType::kFLOAT, {1, 1, 4});
  const int64_t key = 5;
  Vectors vectors(4, -1);
  const void* inputs[] = {&key};
  void* outputs[] = {vectors.data()};
  SUBCASE("key type") { in.type = DataType::kFLOAT; }
  SUBCASE("output type") { out.type = DataType::kHALF; }
  SUBCASE("output width") { out.dims.d[2] = 2; }
  SUBCASE("open shape") { in.dims.d[0] = out.dims.d[0] = -1; }
  SUBCASE("no keys") { inputs[0] = nullptr; }
  CHECK(complains("error: table 1 of m-v1: ", [&] {
    return running(plugin).enqueue(&in, &out, inputs, outputs, nullptr, nullptr) != 0;
  }));
  CHECK(vectors == Vectors(4, -1));
}

TEST_CASE_FIXTURE(Node, "two ps.json files serve the same model name, and HPS_PS_CONFIG picks one") {
  const PluginPointer first = in_context();
  const Sample other(folder / "other/table", {5}, 4, 900);
  setenv("HPS_PS_CONFIG", write_file(folder / "other/ps.json", ps_json).c_str(), 1);
  const PluginPointer second = in_context();
  unsetenv("HPS_PS_CONFIG");
  CHECK(run(first, Keys{5}) == sample.expected({5}));
  CHECK(run(second, Keys{5}) == other.expected({5}));
}

// Keys [B, 3], weights [B, 3] and divisors [B, 2] to the bags {0} and {1, 2}, in reverse order.
struct PooledNode : Node {
  PooledNode() {
    const std::vector<int64_t> plan{1, 2, 4, 1, 1, 0, 0, 1, 2, 0, 2, 0, 1, 1, 0, 1, 2, 0, 1};
    fields.put("plan", PluginFieldType::kINT64, plan.data(), static_cast<int32_t>(plan.size()));
  }

  int32_t enqueue(const PluginPointer& plugin) {
    const Keys keys{5, -7, 9};
    const Vectors weights{1, 2, 4}, divisors{1, 2};
    const void* inputs[] = {keys.data(), weights.data(), divisors.data()};
    void* outputs[] = {pooled.data()};
    CHECK(running(plugin).onShapeChange(in, 3, &out, 1) == 0);
    return running(plugin).enqueue(in, &out, inputs, outputs, nullptr, nullptr);
  }

  PluginTensorDesc in[3] = {tensor(DataType::kINT64, {1, 3}), tensor(DataType::kFLOAT, {1, 3}),
                            tensor(DataType::kFLOAT, {1, 2})};
  PluginTensorDesc out = tensor(DataType::kFLOAT, {1, 2, 4});
  Vectors pooled = Vectors(8, NAN);
};

TEST_CASE_FIXTURE(PooledNode,
                  "the pooled plugin is built, cloned, serialized, re-created, attached and run") {
  PluginPointer built = fields.create(TensorRTPhase::kBUILD);
  const DataType types[] = {DataType::kINT64, DataType::kFLOAT, DataType::kFLOAT};
  DataType type{DataType::kHALF};
  CHECK(building(built).getNbOutputs() == 1);
  CHECK(building(built).getOutputDataTypes(&type, 1, types, 3) == 0);
  CHECK(type == DataType::kFLOAT);
  built.reset(built->clone());

  Constants constants;
  DimsExprs shapes[3], shape;
  for (DimsExprs& each : shapes) each = {2, {constants.constant(7), constants.constant(3)}};
  REQUIRE(building(built).getOutputShapes(shapes, 3, nullptr, 0, &shape, 1, constants) == 0);
  CHECK(shape.nbDims == 3);
  CHECK(Keys{shape.d[0]->getConstantValue(), shape.d[1]->getConstantValue(),
             shape.d[2]->getConstantValue()} == Keys{7, 2, 4});

  DynamicPluginTensorDesc offered[4]{};
  for (int32_t at = 0; at < 4; ++at) {
    offered[at].desc = tensor(at == 0 ? DataType::kINT32 : DataType::kHALF, {});
    CHECK(!building(built).supportsFormatCombination(at, offered, 3, 1));
    offered[at].desc = at < 3 ? in[at] : out;
    CHECK(building(built).supportsFormatCombination(at, offered, 3, 1));
  }
  CHECK(building(built).configurePlugin(offered, 3, offered + 3, 1) == 0);
  CHECK(enqueue(built) == 0);
  CHECK(pooled == Vectors(8, 0));

  PluginPointer loaded = Fields(*running(built).getFieldsToSerialize()).create(TensorRTPhase::kRUNTIME);
  CHECK(complains("no execution context", [&] { return enqueue(loaded) != 0; }));
  loaded.reset(running(loaded).attachToContext(nullptr));
  CHECK(enqueue(loaded) == 0);
  CHECK(pooled == Vectors{6, 7, 8, 9, 1, 2, 3, 4});
}

TEST_CASE_FIXTURE(PooledNode, "the pooled plugin refuses other tables, and shapes that it would overrun") {
  const PluginPointer plugin = in_context();
  out.dims.d[1] = 1;
  CHECK(complains("Output 0 should be linear float32 of the shape [1, 2, 4]",
                  [&] { return enqueue(plugin) != 0; }));
  fields.put("table_identities", "1a:0000000000000000");
  CHECK(fails_to_load("is not the table that the model was converted with"));
}

}  // namespace
}  // namespace hps::test
