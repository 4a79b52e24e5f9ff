#include "tensorrt/plugin.hpp"

#include "hps/error.hpp"

namespace hps::tensorrt {
namespace {

using namespace nvinfer1;

void check_counts(int32_t inputs, int32_t outputs) {
  if (inputs != 1 || outputs != 1) {
    throw Error("Expected one input and one output, found ", inputs, " and ", outputs, ".");
  }
}

void check_key_rank(int32_t rank) {
  if (rank != 2) throw Error("The keys should have the shape [batch, keys], but have rank ", rank, ".");
}

void check_formats(const PluginTensorDesc& keys, const PluginTensorDesc& vectors) {
  check_key_type(keys.type);
  check_key_rank(keys.dims.nbDims);
  if (vectors.type != DataType::kFLOAT) throw Error("The output should be float32.");
  if (keys.format != TensorFormat::kLINEAR || vectors.format != TensorFormat::kLINEAR) {
    throw Error("The keys and the output should have the linear format.");
  }
}

uint64_t count_keys(const PluginTensorDesc& keys, const PluginTensorDesc& vectors, int32_t width) {
  check_formats(keys, vectors);
  const auto* in = keys.dims.d;
  const auto* out = vectors.dims.d;
  if (in[0] < 0 || in[1] < 0) throw Error("The shape of the keys has not been set.");
  if (vectors.dims.nbDims != 3 || out[0] != in[0] || out[1] != in[1] || out[2] != width) {
    throw Error("The output should have the shape [", in[0], ", ", in[1], ", ", width, "].");
  }
  return static_cast<uint64_t>(in[0]) * static_cast<uint64_t>(in[1]);
}

}  // namespace

Plugin::Plugin(Attributes attributes, TensorRTPhase phase)
    : PluginBase(label_of(attributes), phase), attributes_(std::move(attributes)) {
  if (phase != TensorRTPhase::kBUILD) return;
  log_info(text(label_, ": vectors of ", attributes_.emb_vec_size, " floats, to be loaded through ",
                attributes_.ps_config_file, " when the engine gets a context",
                attributes_.table_identity.empty() ? "" : ", if it is ", attributes_.table_identity)
               .c_str());
}

// Written out because fields_ and serialized_ must point into the copy.
Plugin::Plugin(const Plugin& other)
    : PluginBase(other.label_, other.phase_),
      attributes_(other.attributes_),
      table_(other.table_),
      key_type_(other.key_type_) {}

IPluginV3* Plugin::clone() noexcept {
  return guarded<IPluginV3*>(label_.c_str(), nullptr, [&] { return new Plugin(*this); });
}

int32_t Plugin::getOutputDataTypes(DataType* output_types, int32_t output_count, const DataType* input_types,
                                   int32_t input_count) const noexcept {
  return status_of([&] {
    check_counts(input_count, output_count);
    check_key_type(input_types[0]);
    key_type_ = input_types[0];
    output_types[0] = DataType::kFLOAT;
  });
}

int32_t Plugin::getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs*, int32_t,
                                DimsExprs* outputs, int32_t output_count, IExprBuilder& builder) noexcept {
  return status_of([&] {
    check_counts(input_count, output_count);
    check_key_rank(inputs[0].nbDims);
    outputs[0].nbDims = 3;
    outputs[0].d[0] = inputs[0].d[0];
    outputs[0].d[1] = inputs[0].d[1];
    outputs[0].d[2] = builder.constant(attributes_.emb_vec_size);
  });
}

bool Plugin::supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors,
                                       int32_t input_count, int32_t output_count) noexcept {
  if (input_count != 1 || output_count != 1 || position < 0 || position > 1) return false;
  const PluginTensorDesc& tensor = tensors[position].desc;
  if (tensor.format != TensorFormat::kLINEAR) return false;
  if (position == 1) return tensor.type == DataType::kFLOAT;
  return key_type_ ? tensor.type == *key_type_ : is_key_type(tensor.type);
}

int32_t Plugin::configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                                const DynamicPluginTensorDesc* outputs, int32_t output_count) noexcept {
  return status_of([&] {
    check_counts(input_count, output_count);
    check_formats(inputs[0].desc, outputs[0].desc);
  });
}

int32_t Plugin::onShapeChange(const PluginTensorDesc* inputs, int32_t input_count,
                              const PluginTensorDesc* outputs, int32_t output_count) noexcept {
  return status_of([&] {
    check_counts(input_count, output_count);
    check_formats(inputs[0], outputs[0]);
  });
}

int32_t Plugin::enqueue(const PluginTensorDesc* input_descs, const PluginTensorDesc* output_descs,
                        const void* const* inputs, void* const* outputs, void*,
                        cudaStream_t stream) noexcept {
  return status_of([&] {
    const uint64_t count = count_keys(input_descs[0], output_descs[0], attributes_.emb_vec_size);
    if (count == 0) return;
    if (!inputs[0] || !outputs[0]) throw Error("The keys or the output have no address.");
    if (!table_) {
      check_building();
      const auto width = static_cast<uint64_t>(attributes_.emb_vec_size);
      device::launch_zero(outputs[0], count * width * sizeof(float), stream);
      return;
    }
    table_->lookup({inputs[0], key_type_of(input_descs[0].type), count, static_cast<float*>(outputs[0])},
                   stream);
  });
}

}  // namespace hps::tensorrt
