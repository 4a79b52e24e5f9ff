#pragma once

#include <optional>

#include "tensorrt/plugin_base.hpp"

namespace hps::tensorrt {

// Keys [B, K], int32 or int64, to float32 vectors [B, K, E].
class Plugin final : public PluginBase {
 public:
  using Settings = Attributes;
  static constexpr char kName[] = "HPS_TRT";

  Plugin(Attributes attributes, nvinfer1::TensorRTPhase phase);
  Plugin(const Plugin& other);

  nvinfer1::IPluginV3* clone() noexcept override;
  const char* getPluginName() const noexcept override { return kName; }

  int32_t getNbOutputs() const noexcept override { return 1; }
  int32_t getOutputDataTypes(nvinfer1::DataType* output_types, int32_t output_count,
                             const nvinfer1::DataType* input_types,
                             int32_t input_count) const noexcept override;
  int32_t getOutputShapes(const nvinfer1::DimsExprs* inputs, int32_t input_count,
                          const nvinfer1::DimsExprs* shape_inputs, int32_t shape_input_count,
                          nvinfer1::DimsExprs* outputs, int32_t output_count,
                          nvinfer1::IExprBuilder& builder) noexcept override;
  bool supportsFormatCombination(int32_t position, const nvinfer1::DynamicPluginTensorDesc* tensors,
                                 int32_t input_count, int32_t output_count) noexcept override;
  int32_t configurePlugin(const nvinfer1::DynamicPluginTensorDesc* inputs, int32_t input_count,
                          const nvinfer1::DynamicPluginTensorDesc* outputs,
                          int32_t output_count) noexcept override;

  int32_t onShapeChange(const nvinfer1::PluginTensorDesc* inputs, int32_t input_count,
                        const nvinfer1::PluginTensorDesc* outputs, int32_t output_count) noexcept override;
  int32_t enqueue(const nvinfer1::PluginTensorDesc* input_descs,
                  const nvinfer1::PluginTensorDesc* output_descs, const void* const* inputs,
                  void* const* outputs, void* workspace, cudaStream_t stream) noexcept override;
  const nvinfer1::PluginFieldCollection* getFieldsToSerialize() noexcept override { return &serialized_; }

 private:
  void load() override { table_ = load_table(attributes_); }

  const Attributes attributes_;
  std::shared_ptr<const Table> table_;  // only in a deserialized engine's contexts
  const Attributes::Fields fields_ = attributes_.fields();
  const nvinfer1::PluginFieldCollection serialized_{static_cast<int32_t>(fields_.size()), fields_.data()};
  // Once the network has named its key type, no other is offered: a conversion to int32 would lose bits.
  mutable std::optional<nvinfer1::DataType> key_type_;
};

}  // namespace hps::tensorrt
