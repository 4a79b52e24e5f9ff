#include "hps/table_files.hpp"

#include <ios>

#include "hps/error.hpp"
#include "hps/lookup.hpp"
#include "hps/placement.hpp"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "Table files are little-endian");

namespace hps {
namespace {

void check_stamp(const File& file, const Stamp& recorded) {
  const Stamp found = file.stamp_now();
  if (found != recorded) {
    throw Error("The table has changed since conversion: ", file.path(), " had ", recorded.bytes,
                " bytes and mtime_ns ", recorded.mtime_ns, ", and now has ", found.bytes, " and ",
                found.mtime_ns, ". Put the original back, or convert the checkpoint again.");
  }
}

void check_not_written_to(const File& file) {
  if (file.stamp_now() != file.stamp_when_opened()) {
    throw Error(file.path(), " changed while it was being read. Load the model again once it is whole.");
  }
}

std::filesystem::path vector_file(const TableConfig& config) {
  const bool plain = config.format == RowFormat::kFloat32;
  return config.folder / (plain ? "emb_vector" : text("emb_vector.", name_of(config.format)));
}

void check_whole_keys(const File& file) {
  if (file.bytes() % sizeof(int64_t) != 0) {
    throw Error(file.path(), " should hold 8-byte keys, but has ", file.bytes(), " bytes.");
  }
}

HostArray<int64_t> read_key_file(const File& file, uint64_t first, uint64_t count) {
  HostArray<int64_t> keys(count);
  file.read(keys.data(), first * sizeof(int64_t), count * sizeof(int64_t));
  return keys;
}

}  // namespace

HostArray<int64_t> read_hot_key_file(const File& file, bool keys_are_32_bit) {
  check_whole_keys(file);
  HostArray<int64_t> keys = read_key_file(file, 0, file.bytes() / sizeof(int64_t));
  if (keys_are_32_bit) {
    for (int64_t& key : keys) key = as_unsigned_32(key);
  }
  return keys;
}

TableFiles::TableFiles(TableConfig config)
    : config_(std::move(config)), keys_(config_.folder / "key"), vectors_(vector_file(config_)) {
  check_unchanged();
  check_whole_keys(keys_);
  if (rows() == 0) throw Error(keys_.path(), " is empty. A table needs at least one row.");
  if (vectors_.bytes() % row_bytes() != 0 || vectors_.bytes() / row_bytes() != rows()) {
    throw Error(vectors_.path(), " should hold ", rows(), " vectors of ", config_.describe_row(), " (",
                rows() * row_bytes(), " bytes), but has ", vectors_.bytes(),
                " bytes. Check embedding_vecsize_per_table, and that the table was copied whole.");
  }
  if (!config_.fingerprint.empty() && config_.fingerprint != fingerprint(keys_) + fingerprint(vectors_)) {
    throw Error(config_.folder,
                " is not the table that the model was converted with. Put the original back, ",
                "and check that HPS_PS_CONFIG and sparse_files lead to this model's own tables.");
  }
  if (config_.hot_keys) check_whole_keys(hot_keys_.emplace(*config_.hot_keys));
}

std::string TableFiles::identity() const {
  return text(keys_.identity(), ' ', vectors_.identity(), ' ', hot_keys_ ? hot_keys_->identity() : "-", ' ',
              config_.describe_row(), ' ', config_.keys_are_32_bit, ' ', std::hexfloat, config_.default_value,
              ' ', rows_on_gpu(rows(), config_));
}

HostArray<int64_t> TableFiles::read_keys(uint64_t first_row, uint64_t count) const {
  HostArray<int64_t> keys = read_key_file(keys_, first_row, count);
  if (!config_.keys_are_32_bit) return keys;
  for (int64_t& key : keys) {
    // HPS kept the low 32 bits, and so gave one key another's vector.
    if (key < INT32_MIN || key > UINT32_MAX) {
      throw Error(keys_.path(), " holds the key ", key, ", which needs more than 32 bits. ",
                  "Set supportlonglong to true, and give the engine int64 keys.");
    }
    key = as_unsigned_32(key);
  }
  return keys;
}

HostArray<int64_t> TableFiles::read_hot_keys() const {
  return hot_keys_ ? read_hot_key_file(*hot_keys_, config_.keys_are_32_bit) : HostArray<int64_t>(0);
}

void TableFiles::read_vectors(void* target, uint64_t first_row, uint64_t count) const {
  vectors_.read(target, first_row * row_bytes(), count * row_bytes());
}

void TableFiles::check_unchanged() const {
  if (config_.stamps) {
    check_stamp(keys_, config_.stamps->key);
    check_stamp(vectors_, config_.stamps->emb_vector);
  }
  check_not_written_to(keys_);
  check_not_written_to(vectors_);
}

}  // namespace hps
