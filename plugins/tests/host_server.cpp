// Keeps a table open, as a server does. Each line of input names a file of int64 keys, which two threads look
// up at once. The vectors replace the keys in the file, and a line of output says "ok" or what went wrong.
#include <future>
#include <iostream>

#include "hps/store.hpp"
#include "tests/fixtures.hpp"

namespace {

void answer(const hps::Table& table, uint32_t width, const std::string& path) {
  const hps::File file(path);
  hps::test::Keys keys(file.bytes() / sizeof(int64_t));
  file.read(keys.data(), 0, file.bytes());
  hps::test::Vectors vectors(keys.size() * width);
  const auto look_up = [&](size_t begin, size_t end) {
    table.lookup({keys.data() + begin, hps::KeyType::kInt64, end - begin, vectors.data() + begin * width},
                 nullptr);
  };
  auto first_half = std::async(std::launch::async, look_up, 0, keys.size() / 2);
  look_up(keys.size() / 2, keys.size());
  first_half.get();
  hps::test::write_file(path, vectors);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 4) throw hps::Error("usage: host_server PS_JSON MODEL TABLE_ID");
  const auto config = hps::read_table_config(arguments[1], arguments[2], std::stoul(arguments[3]));
  const auto table = hps::acquire_table(config);
  std::cout << "ok " << table->describe() << std::endl;
  for (std::string path; std::getline(std::cin, path);) {
    try {
      answer(*table, config.width, path);
      std::cout << "ok" << std::endl;
    } catch (const hps::Error& error) {
      std::cout << error.what() << std::endl;
    }
  }
} catch (const hps::Error& error) {
  std::cout << error.what() << std::endl;
}
