#include "host/bus_errors.hpp"

#include <csetjmp>
#include <csignal>

namespace hps::host {
namespace {

struct Reading {
  uintptr_t begin;
  uint64_t bytes;
  sigjmp_buf escape;
};

thread_local Reading* volatile reading = nullptr;
struct sigaction displaced;

void on_bus_error(int, siginfo_t* signal, void*) {
  Reading* const mine = reading;
  const bool is_fault = signal->si_code > 0;
  if (mine && is_fault && reinterpret_cast<uintptr_t>(signal->si_addr) - mine->begin < mine->bytes) {
    siglongjmp(mine->escape, 1);
  }
  // Only once, since that handler may in turn have displaced this one, and hand the signal back.
  sigaction(SIGBUS, &displaced, nullptr);
  displaced = {};
  if (!is_fault) raise(SIGBUS);  // a fault comes again by itself
}

// Before each read, because Python's faulthandler and others may install their own at any time.
void claim_signal() {
  struct sigaction ours = {}, before = {};
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER;  // leaves no mask for siglongjmp to restore
  sigaction(SIGBUS, &ours, &before);
  if (before.sa_sigaction != on_bus_error) displaced = before;
}

}  // namespace

bool survives_bus_errors(const void* mapped, uint64_t bytes, const std::function<void()>& work) {
  claim_signal();
  Reading current{reinterpret_cast<uintptr_t>(mapped), bytes, {}};
  if (sigsetjmp(current.escape, 0) != 0) {
    reading = nullptr;
    return false;
  }
  reading = &current;
  work();
  reading = nullptr;
  return true;
}

}  // namespace hps::host
