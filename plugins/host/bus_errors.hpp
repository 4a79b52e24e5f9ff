// Reading a mapped file past its end, or from a failed disk, raises SIGBUS, which would end the server.
#pragma once

#include <cstdint>
#include <functional>

namespace hps::host {

// Runs `work`, and returns false if it was cut short by a bus error in these bytes. No destructor runs then,
// so `work` must own nothing. Any other SIGBUS goes to whatever handled it before.
bool survives_bus_errors(const void* mapped, uint64_t bytes, const std::function<void()>& work);

}  // namespace hps::host
