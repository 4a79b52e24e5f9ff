#include "tensorrt/attributes.hpp"

#include <cstring>

#include "hps/error.hpp"

namespace hps::tensorrt {
namespace {

using nvinfer1::PluginField;
using nvinfer1::PluginFieldCollection;
using nvinfer1::PluginFieldType;

constexpr char kPsConfigFile[] = "ps_config_file";
constexpr char kModelName[] = "model_name";
constexpr char kTableId[] = "table_id";
constexpr char kEmbVecSize[] = "emb_vec_size";
// hps-migrate finds this in the file, to tell that a library knows the attribute.
constexpr char kTableIdentity[] = "table_identity";
constexpr char kPlan[] = "plan";
constexpr char kTableIdentities[] = "table_identities";

const PluginField* find_optional(const PluginFieldCollection* fields, const char* name) {
  for (int32_t at = 0; fields && fields->fields && at < fields->nbFields; ++at) {
    const PluginField& field = fields->fields[at];
    if (field.name && field.data && std::strcmp(field.name, name) == 0) return &field;
  }
  return nullptr;
}

const PluginField& find(const PluginFieldCollection* fields, const char* name) {
  if (const PluginField* field = find_optional(fields, name)) return *field;
  throw Error("The attribute ", name, " is missing. An HPS_TRT node needs ", kPsConfigFile, ", ", kModelName,
              ", ", kTableId, " and ", kEmbVecSize, ".");
}

// Exporters and parsers each may or may not add a NUL.
std::string read_string(const PluginFieldCollection* fields, const char* name) {
  const PluginField& field = find(fields, name);
  const auto* characters = static_cast<const char*>(field.data);
  if (field.type != PluginFieldType::kCHAR || field.length <= 0 || characters[0] == '\0') {
    throw Error("The attribute ", name, " should be a string that isn't empty.");
  }
  return {characters, strnlen(characters, static_cast<size_t>(field.length))};
}

std::string read_optional_string(const PluginFieldCollection* fields, const char* name) {
  const PluginField* field = find_optional(fields, name);
  const bool empty = !field || field->length <= 0 || *static_cast<const char*>(field->data) == '\0';
  return empty ? "" : read_string(fields, name);
}

// TensorRT doesn't promise to align serialized fields.
template <typename T>
T unaligned(const void* data) {
  T value;
  std::memcpy(&value, data, sizeof value);
  return value;
}

int32_t read_integer(const PluginFieldCollection* fields, const char* name, int32_t least) {
  const PluginField& field = find(fields, name);
  const bool wide = field.type == PluginFieldType::kINT64;
  if (field.length != 1 || (!wide && field.type != PluginFieldType::kINT32)) {
    throw Error("The attribute ", name, " should be one integer.");
  }
  const int64_t value = wide ? unaligned<int64_t>(field.data) : unaligned<int32_t>(field.data);
  if (value < least || value > INT32_MAX) {
    throw Error("The attribute ", name, " should be from ", least, " to ", INT32_MAX, ", but is ", value,
                ".");
  }
  return static_cast<int32_t>(value);
}

std::vector<int32_t> read_integers(const PluginFieldCollection* fields, const char* name) {
  const PluginField* field = find_optional(fields, name);
  const bool wide = field && field->type == PluginFieldType::kINT64;
  if (!field || (!wide && field->type != PluginFieldType::kINT32)) {
    throw Error("The attribute ", name, " should be a list of integers.");
  }
  std::vector<int32_t> values;
  for (int64_t at = 0; at < field->length; ++at) {
    const char* item = static_cast<const char*>(field->data) + at * (wide ? 8 : 4);
    const int64_t value = wide ? unaligned<int64_t>(item) : unaligned<int32_t>(item);
    values.push_back(static_cast<int32_t>(value));
    if (values.back() != value)
      throw Error("The attribute ", name, " holds ", value, ", which needs over 32 bits.");
  }
  return values;
}

PluginField string_field(const char* name, const std::string& value) {
  return {name, value.c_str(), PluginFieldType::kCHAR, static_cast<int32_t>(value.size() + 1)};
}

}  // namespace

Attributes Attributes::parse(const PluginFieldCollection* fields) {
  return {read_string(fields, kPsConfigFile), read_string(fields, kModelName),
          read_integer(fields, kTableId, 0), read_integer(fields, kEmbVecSize, 1),
          read_optional_string(fields, kTableIdentity)};
}

Attributes::Fields Attributes::fields() const {
  return {string_field(kPsConfigFile, ps_config_file), string_field(kModelName, model_name),
          PluginField(kTableId, &table_id, PluginFieldType::kINT32, 1),
          PluginField(kEmbVecSize, &emb_vec_size, PluginFieldType::kINT32, 1),
          string_field(kTableIdentity, table_identity)};
}

PooledAttributes PooledAttributes::parse(const PluginFieldCollection* fields) {
  return {read_string(fields, kPsConfigFile), read_string(fields, kModelName), read_integers(fields, kPlan),
          read_optional_string(fields, kTableIdentities)};
}

PooledAttributes::Fields PooledAttributes::fields() const {
  return {string_field(kPsConfigFile, ps_config_file), string_field(kModelName, model_name),
          PluginField(kPlan, plan.data(), PluginFieldType::kINT32, static_cast<int32_t>(plan.size())),
          string_field(kTableIdentities, table_identities)};
}

}  // namespace hps::tensorrt
