#pragma once

#include <NvInferRuntime.h>

#include "tensorrt/plugin_base.hpp"

namespace hps::tensorrt {

template <typename Made>
class Creator final : public nvinfer1::IPluginCreatorV3One {
 public:
  const char* getPluginName() const noexcept override { return Made::kName; }
  const char* getPluginVersion() const noexcept override { return kPluginVersion; }
  const char* getPluginNamespace() const noexcept override { return kPluginNamespace; }
  const nvinfer1::PluginFieldCollection* getFieldNames() noexcept override { return &names_; }

  nvinfer1::IPluginV3* createPlugin(const char* name, const nvinfer1::PluginFieldCollection* fields,
                                    nvinfer1::TensorRTPhase phase) noexcept override {
    return guarded<nvinfer1::IPluginV3*>(name && *name ? name : Made::kName, nullptr,
                                         [&] { return new Made(Made::Settings::parse(fields), phase); });
  }

 private:
  // Names and types, without values.
  static auto schema() {
    auto fields = typename Made::Settings{}.fields();
    for (nvinfer1::PluginField& field : fields) field.data = nullptr;
    return fields;
  }

  const typename Made::Settings::Fields schema_ = schema();
  const nvinfer1::PluginFieldCollection names_{static_cast<int32_t>(schema_.size()), schema_.data()};
};

}  // namespace hps::tensorrt
