#include "tensorrt/pooled_plugin.hpp"

#include <sstream>

#include "hps/error.hpp"

namespace hps::tensorrt {

using namespace nvinfer1;

PooledPlugin::PooledPlugin(PooledAttributes attributes, TensorRTPhase phase)
    : PluginBase("pooled lookups of " + attributes.model_name, phase),
      attributes_(std::move(attributes)),
      plan_(PoolingPlan::parse(attributes_.plan)) {
  if (phase != TensorRTPhase::kBUILD) return;
  log_info(text(label_, ": ", plan_.parts.size(), " in all, to be loaded through ",
                attributes_.ps_config_file, " when the engine gets a context")
               .c_str());
}

// Written out because fields_ and serialized_ must point into the copy.
PooledPlugin::PooledPlugin(const PooledPlugin& other)
    : PluginBase(other.label_, other.phase_),
      attributes_(other.attributes_),
      plan_(other.plan_),
      lookups_(other.lookups_),
      input_types_(other.input_types_) {}

void PooledPlugin::load() {
  std::istringstream identities(attributes_.table_identities);
  std::vector<std::shared_ptr<const Table>> tables;
  for (const PoolingPlan::Part& part : plan_.parts) {
    std::string identity;
    std::getline(identities, identity, ',');
    tables.push_back(
        load_table({attributes_.ps_config_file, attributes_.model_name, static_cast<int32_t>(part.table_id),
                    static_cast<int32_t>(plan_.outputs[part.output].width), identity}));
  }
  lookups_ = std::make_shared<PooledLookups>(plan_, std::move(tables));
}

IPluginV3* PooledPlugin::clone() noexcept {
  return guarded<IPluginV3*>(label_.c_str(), nullptr, [&] { return new PooledPlugin(*this); });
}

void PooledPlugin::check_counts(int32_t inputs, int32_t outputs) const {
  if (inputs != static_cast<int32_t>(plan_.holds_keys.size()) || outputs != getNbOutputs()) {
    throw Error("The plan has ", plan_.holds_keys.size(), " inputs and ", getNbOutputs(),
                " outputs, but the node has ", inputs, " and ", outputs, ".");
  }
}

// The outputs' positions follow the inputs'.
bool PooledPlugin::suits(size_t position, const PluginTensorDesc& tensor) const {
  if (tensor.format != TensorFormat::kLINEAR) return false;
  if (position >= plan_.holds_keys.size() || !plan_.holds_keys[position])
    return tensor.type == DataType::kFLOAT;
  return input_types_.empty() ? is_key_type(tensor.type) : tensor.type == input_types_[position];
}

void PooledPlugin::check_shapes(const PluginTensorDesc* inputs, const PluginTensorDesc* outputs) const {
  for (size_t at = 0; at < plan_.holds_keys.size(); ++at) {
    const Dims& shape = inputs[at].dims;
    if (!suits(at, inputs[at]) || shape.nbDims != 2 || shape.d[0] < 0 || shape.d[1] < 0) {
      throw Error("Input ", at, " should be a linear matrix of ", plan_.holds_keys[at] ? "keys" : "float32",
                  ", whose shape has been set.");
    }
  }
  for (const PoolingPlan::Part& part : plan_.parts) {
    const auto [places, width] = plan_.outputs[part.output];
    const auto samples = inputs[part.keys].dims.d[0];
    const Dims& shape = outputs[part.output].dims;
    if (!suits(plan_.holds_keys.size(), outputs[part.output]) || shape.nbDims != 3 || shape.d[0] != samples ||
        shape.d[1] != places || shape.d[2] != width) {
      throw Error("Output ", part.output, " should be linear float32 of the shape [", samples, ", ", places,
                  ", ", width, "].");
    }
  }
}

int32_t PooledPlugin::getOutputDataTypes(DataType* output_types, int32_t output_count,
                                         const DataType* input_types, int32_t input_count) const noexcept {
  return status_of([&] {
    check_counts(input_count, output_count);
    for (const PoolingPlan::Part& part : plan_.parts) check_key_type(input_types[part.keys]);
    input_types_.assign(input_types, input_types + input_count);
    std::fill_n(output_types, output_count, DataType::kFLOAT);
  });
}

int32_t PooledPlugin::getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs*, int32_t,
                                      DimsExprs* outputs, int32_t output_count,
                                      IExprBuilder& builder) noexcept {
  return status_of([&] {
    check_counts(input_count, output_count);
    for (const PoolingPlan::Part& part : plan_.parts) {
      if (inputs[part.keys].nbDims != 2)
        throw Error("Input ", part.keys, " should have the shape [batch, keys].");
      DimsExprs& output = outputs[part.output];
      output.nbDims = 3;
      output.d[0] = inputs[part.keys].d[0];
      output.d[1] = builder.constant(plan_.outputs[part.output].places);
      output.d[2] = builder.constant(plan_.outputs[part.output].width);
    }
  });
}

bool PooledPlugin::supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors,
                                             int32_t input_count, int32_t output_count) noexcept {
  return position >= 0 && position < input_count + output_count &&
         suits(static_cast<size_t>(position), tensors[position].desc);
}

int32_t PooledPlugin::configurePlugin(const DynamicPluginTensorDesc*, int32_t input_count,
                                      const DynamicPluginTensorDesc*, int32_t output_count) noexcept {
  return status_of([&] { check_counts(input_count, output_count); });
}

int32_t PooledPlugin::onShapeChange(const PluginTensorDesc*, int32_t input_count, const PluginTensorDesc*,
                                    int32_t output_count) noexcept {
  return status_of([&] { check_counts(input_count, output_count); });
}

int32_t PooledPlugin::enqueue(const PluginTensorDesc* input_descs, const PluginTensorDesc* output_descs,
                              const void* const* inputs, void* const* outputs, void*,
                              cudaStream_t stream) noexcept {
  return status_of([&] {
    check_shapes(input_descs, output_descs);
    if (!lookups_) check_building();
    std::vector<Matrix> matrices;
    for (size_t at = 0; at < plan_.holds_keys.size(); ++at) {
      const auto* shape = input_descs[at].dims.d;
      if (!inputs[at] && shape[0] * shape[1] != 0) throw Error("Input ", at, " has no address.");
      matrices.push_back({inputs[at], key_type_of(input_descs[at].type), static_cast<uint64_t>(shape[0]),
                          static_cast<uint64_t>(shape[1])});
    }
    std::vector<float*> targets;
    for (size_t at = 0; at < plan_.outputs.size(); ++at) {
      const auto* shape = output_descs[at].dims.d;
      const auto floats = static_cast<size_t>(shape[0] * shape[1] * shape[2]);
      if (!outputs[at] && floats != 0) throw Error("Output ", at, " has no address.");
      targets.push_back(static_cast<float*>(outputs[at]));
      if (!lookups_ && floats != 0) device::launch_zero(outputs[at], floats * sizeof(float), stream);
    }
    if (lookups_) lookups_->run(matrices, targets.data(), stream);
  });
}

}  // namespace hps::tensorrt
