#include "hps/identity.hpp"

#include <array>
#include <iomanip>
#include <vector>

#include "hps/error.hpp"

namespace hps {
namespace {

constexpr uint64_t kWindows = 256;
constexpr uint64_t kWindowBytes = 16 << 10;

constexpr auto kCrcSteps = [] {
  std::array<uint32_t, 256> steps{};
  for (uint32_t byte = 0; byte < steps.size(); ++byte) {
    uint32_t step = byte;
    for (int bit = 0; bit < 8; ++bit) step = (step >> 1) ^ (step & 1 ? 0xedb88320 : 0);
    steps[byte] = step;
  }
  return steps;
}();

// As zlib's, which the plugin would otherwise need for this alone.
uint32_t crc32(uint32_t crc, const void* data, uint64_t count) {
  const auto* bytes = static_cast<const uint8_t*>(data);
  crc = ~crc;
  for (uint64_t at = 0; at < count; ++at) crc = (crc >> 8) ^ kCrcSteps[(crc ^ bytes[at]) & 0xff];
  return ~crc;
}

}  // namespace

TableIdentity TableIdentity::parse(const std::string& written) {
  if (written.empty()) return {};
  const size_t colon = written.find(':');
  if (colon == written.npos) throw Error("\"", written, "\" should be a table's DIGEST:FINGERPRINT.");
  return {written.substr(0, colon), written.substr(colon + 1)};
}

std::string fingerprint(const File& file) {
  const uint64_t size = file.bytes();
  const bool whole = size <= kWindows * kWindowBytes;
  std::vector<uint8_t> window(whole ? size : kWindowBytes);
  uint32_t crc = crc32(0, &size, sizeof size);
  for (uint64_t number = 0; number < (whole ? 1 : kWindows); ++number) {
    file.read(window.data(), number * (size - window.size()) / (kWindows - 1), window.size());
    crc = crc32(crc, window.data(), window.size());
  }
  return text(std::hex, std::setfill('0'), std::setw(8), crc);
}

}  // namespace hps
