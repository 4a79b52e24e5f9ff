#pragma once

#include <NvInferRuntime.h>

#include <array>
#include <string>
#include <vector>

namespace hps::tensorrt {

// An HPS_TRT node's attributes, which are also all that an engine stores of it.
struct Attributes {
  using Fields = std::array<nvinfer1::PluginField, 5>;

  static Attributes parse(const nvinfer1::PluginFieldCollection* fields);

  // These point into this object.
  Fields fields() const;

  std::string ps_config_file;
  std::string model_name;
  int32_t table_id = 0;
  int32_t emb_vec_size = 0;
  std::string table_identity;  // empty in a node of NVIDIA's form
};

// The same for an HPS_POOLED node.
struct PooledAttributes {
  using Fields = std::array<nvinfer1::PluginField, 4>;

  static PooledAttributes parse(const nvinfer1::PluginFieldCollection* fields);

  Fields fields() const;

  std::string ps_config_file;
  std::string model_name;
  std::vector<int32_t> plan;     // see hps/pooling_plan.hpp
  std::string table_identities;  // of each part's table, with commas between
};

}  // namespace hps::tensorrt
