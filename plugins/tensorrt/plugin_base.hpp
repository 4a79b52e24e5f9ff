#pragma once

#include <NvInferRuntime.h>

#include <memory>
#include <string>

#include "hps/table.hpp"
#include "tensorrt/attributes.hpp"
#include "tensorrt/log.hpp"

namespace hps::tensorrt {

constexpr char kPluginVersion[] = "1";
constexpr char kPluginNamespace[] = "";

// As in "table 0 of dlrm-v1".
std::string label_of(const Attributes& attributes);

std::shared_ptr<const Table> load_table(const Attributes& attributes);

bool is_key_type(nvinfer1::DataType type);
void check_key_type(nvinfer1::DataType type);
KeyType key_type_of(nvinfer1::DataType type);

// What the plugins have in common.
class PluginBase : public nvinfer1::IPluginV3,
                   public nvinfer1::IPluginV3OneCore,
                   public nvinfer1::IPluginV3OneBuild,
                   public nvinfer1::IPluginV3OneRuntime {
 public:
  explicit PluginBase(std::string label) : label_(std::move(label)) {}
  PluginBase(const PluginBase&) = delete;
  PluginBase& operator=(const PluginBase&) = delete;

  nvinfer1::IPluginCapability* getCapabilityInterface(nvinfer1::PluginCapabilityType type) noexcept final;

  const char* getPluginVersion() const noexcept final { return kPluginVersion; }
  const char* getPluginNamespace() const noexcept final { return kPluginNamespace; }

  nvinfer1::IPluginV3* attachToContext(nvinfer1::IPluginResourceContext*) noexcept final { return clone(); }

 protected:
  template <typename Work>
  int32_t status_of(const Work& work) const noexcept {
    return guarded(label_.c_str(), -1, [&] {
      work();
      return 0;
    });
  }

  const std::string label_;
};

}  // namespace hps::tensorrt
