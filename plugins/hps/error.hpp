#pragma once

#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

namespace hps {

template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << parts);
  return stream.str();
}

// The message is complete: it names the file or setting, what is wrong and what to do.
class Error : public std::runtime_error {
 public:
  template <typename... Parts>
  explicit Error(const Parts&... parts) : std::runtime_error(text(parts...)) {}
};

}  // namespace hps
