#pragma once

#include <NvInferRuntime.h>

#include <array>
#include <string>

namespace hps::tensorrt {

// An HPS_TRT node's attributes, which are also all that an engine stores of it.
struct Attributes {
  using Fields = std::array<nvinfer1::PluginField, 5>;

  static Attributes parse(const nvinfer1::PluginFieldCollection* fields);

  // Names and types, without values.
  static Fields schema();

  // These point into this object.
  Fields fields() const;

  std::string ps_config_file;
  std::string model_name;
  int32_t table_id = 0;
  int32_t emb_vec_size = 0;
  std::string table_identity;  // empty in a node of NVIDIA's form
};

}  // namespace hps::tensorrt
