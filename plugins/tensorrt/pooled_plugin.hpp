#pragma once

#include <vector>

#include "hps/pooled_lookups.hpp"
#include "tensorrt/plugin_base.hpp"

namespace hps::tensorrt {

// Keys, weights and divisors, each [B, any], to pooled float32 vectors [B, places, E], as its plan says.
class PooledPlugin final : public PluginBase {
 public:
  using Settings = PooledAttributes;
  // hps-migrate finds this in the file, to tell that a library has the plugin.
  static constexpr char kName[] = "HPS_POOLED";

  PooledPlugin(PooledAttributes attributes, nvinfer1::TensorRTPhase phase);
  PooledPlugin(const PooledPlugin& other);

  nvinfer1::IPluginV3* clone() noexcept override;
  const char* getPluginName() const noexcept override { return kName; }

  int32_t getNbOutputs() const noexcept override { return static_cast<int32_t>(plan_.outputs.size()); }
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
  void load() override;
  void check_counts(int32_t inputs, int32_t outputs) const;
  bool suits(size_t position, const nvinfer1::PluginTensorDesc& tensor) const;
  void check_shapes(const nvinfer1::PluginTensorDesc* inputs,
                    const nvinfer1::PluginTensorDesc* outputs) const;

  const PooledAttributes attributes_;
  const PoolingPlan plan_;
  std::shared_ptr<const PooledLookups> lookups_;  // only in a deserialized engine's contexts
  const PooledAttributes::Fields fields_ = attributes_.fields();
  const nvinfer1::PluginFieldCollection serialized_{static_cast<int32_t>(fields_.size()), fields_.data()};
  // Once the network has named its key types, no other is offered: a conversion to int32 would lose bits.
  mutable std::vector<nvinfer1::DataType> input_types_;
};

}  // namespace hps::tensorrt
