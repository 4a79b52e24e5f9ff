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
  PluginBase(std::string label, nvinfer1::TensorRTPhase phase) : label_(std::move(label)), phase_(phase) {}
  PluginBase(const PluginBase&) = delete;
  PluginBase& operator=(const PluginBase&) = delete;

  nvinfer1::IPluginCapability* getCapabilityInterface(nvinfer1::PluginCapabilityType type) noexcept final;

  const char* getPluginVersion() const noexcept final { return kPluginVersion; }
  const char* getPluginNamespace() const noexcept final { return kPluginNamespace; }

  // Tables load here, and not when an engine is deserialized. Triton does that just to read the engine's
  // shapes, trtexec just to list its layers, and Triton's other loads wait for it under one lock.
  nvinfer1::IPluginV3* attachToContext(nvinfer1::IPluginResourceContext*) noexcept final;

 protected:
  virtual void load() = 0;

  // With no tables, the builder gets zeros while it times the layer. Nobody else may.
  void check_building() const;

  template <typename Work>
  int32_t status_of(const Work& work) const noexcept {
    return guarded(label_.c_str(), -1, [&] {
      work();
      return 0;
    });
  }

  const std::string label_;
  const nvinfer1::TensorRTPhase phase_;
};

}  // namespace hps::tensorrt
