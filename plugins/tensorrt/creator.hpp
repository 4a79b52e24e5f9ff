#pragma once

#include <NvInferRuntime.h>

#include "tensorrt/attributes.hpp"
#include "tensorrt/log.hpp"
#include "tensorrt/plugin.hpp"

namespace hps::tensorrt {

class Creator final : public nvinfer1::IPluginCreatorV3One {
 public:
  const char* getPluginName() const noexcept override { return kPluginName; }
  const char* getPluginVersion() const noexcept override { return kPluginVersion; }
  const char* getPluginNamespace() const noexcept override { return kPluginNamespace; }
  const nvinfer1::PluginFieldCollection* getFieldNames() noexcept override { return &names_; }

  nvinfer1::IPluginV3* createPlugin(const char* name, const nvinfer1::PluginFieldCollection* fields,
                                    nvinfer1::TensorRTPhase phase) noexcept override {
    return guarded<nvinfer1::IPluginV3*>(name && *name ? name : kPluginName, nullptr,
                                         [&] { return new Plugin(Attributes::parse(fields), phase); });
  }

 private:
  const Attributes::Fields schema_ = Attributes::schema();
  const nvinfer1::PluginFieldCollection names_{static_cast<int32_t>(schema_.size()), schema_.data()};
};

}  // namespace hps::tensorrt
