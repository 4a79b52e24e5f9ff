#pragma once

#include <string>

#include "hps/file.hpp"

namespace hps {

// Which table is meant. Either part is empty where it isn't known.
struct TableIdentity {
  // From DIGEST:FINGERPRINT, or from an empty string.
  static TableIdentity parse(const std::string& written);

  std::string digest;       // stands for the whole content, and is only ever compared with another
  std::string fingerprint;  // of the key file and then the vector file, which can be checked against them
};

// Eight hex digits. migrate/tables/fingerprint.py follows the same rule.
std::string fingerprint(const File& file);

}  // namespace hps
