#include "tensorrt/plugin_base.hpp"

#include "hps/config.hpp"
#include "hps/error.hpp"
#include "hps/store.hpp"

namespace hps::tensorrt {

using namespace nvinfer1;

std::string label_of(const Attributes& attributes) {
  return text("table ", attributes.table_id, " of ", attributes.model_name);
}

std::shared_ptr<const Table> load_table(const Attributes& attributes) {
  const std::string label = label_of(attributes);
  const auto path = ps_config_path(attributes.ps_config_file);
  const TableConfig config =
      read_table_config(path, attributes.model_name, static_cast<size_t>(attributes.table_id),
                        TableIdentity::parse(attributes.table_identity));
  if (config.width != static_cast<uint32_t>(attributes.emb_vec_size)) {
    throw Error("The engine expects vectors of ", attributes.emb_vec_size, " floats, but ", path, " gives ",
                label, " vectors of ", config.width, ". Use the ps.json that the engine was built for.");
  }
  auto table = acquire_table(config);
  log_info(text(label, ": ", table->describe()).c_str());
  return table;
}

bool is_key_type(DataType type) { return type == DataType::kINT32 || type == DataType::kINT64; }

void check_key_type(DataType type) {
  if (!is_key_type(type)) throw Error("The keys should be int32 or int64. Put a Cast before the node.");
}

KeyType key_type_of(DataType type) { return type == DataType::kINT32 ? KeyType::kInt32 : KeyType::kInt64; }

IPluginV3* PluginBase::attachToContext(IPluginResourceContext*) noexcept {
  std::unique_ptr<PluginBase> attached(static_cast<PluginBase*>(clone()));
  if (attached && phase_ != TensorRTPhase::kBUILD && status_of([&] { attached->load(); }) != 0)
    return nullptr;
  return attached.release();
}

void PluginBase::check_building() const {
  if (phase_ != TensorRTPhase::kBUILD)
    throw Error("No table is loaded, since no execution context was attached.");
}

IPluginCapability* PluginBase::getCapabilityInterface(PluginCapabilityType type) noexcept {
  switch (type) {
    case PluginCapabilityType::kCORE:
      return static_cast<IPluginV3OneCore*>(this);
    case PluginCapabilityType::kBUILD:
      return static_cast<IPluginV3OneBuild*>(this);
    case PluginCapabilityType::kRUNTIME:
      return static_cast<IPluginV3OneRuntime*>(this);
  }
  return nullptr;
}

}  // namespace hps::tensorrt
