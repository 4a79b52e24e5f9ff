// Triton loads a plugin with a plain dlopen and calls nothing in it, so the library registers itself. It
// links no TensorRT library, and uses the ones that the process has loaded.
#include <dlfcn.h>
#include <link.h>

#include <string>
#include <vector>

#include "hps/error.hpp"
#include "tensorrt/creator.hpp"
#include "tensorrt/log.hpp"
#include "tensorrt/plugin.hpp"
#include "tensorrt/pooled_plugin.hpp"

static_assert(NV_TENSORRT_MAJOR == 10 || NV_TENSORRT_MAJOR == 11, "The plugin needs TensorRT 10 or 11");

#define HPS_EXPORT extern "C" __attribute__((visibility("default")))
#define HPS_QUOTE(words) #words
#define HPS_TEXT(macro) HPS_QUOTE(macro)

// hps-migrate finds this in the file, to tell what a library is for without loading it. The first
// release reads as far as the NUL.
HPS_EXPORT const char hps_plugin_build[] =
    "hps-migrate plugin for TensorRT " HPS_TEXT(NV_TENSORRT_MAJOR) "\0" HPS_BUILD_MARK;

namespace hps::tensorrt {
namespace {

constexpr char kSubject[] = "not registered";

// Never destroyed: TensorRT's registry may outlive this library's static objects.
template <typename Made>
nvinfer1::IPluginCreatorInterface& creator() {
  static auto* const instance = new Creator<Made>;
  return *instance;
}

bool is_tensorrt(const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  return name.rfind("libnvinfer.so", 0) == 0 || name.rfind("libnvinfer_lean.so", 0) == 0;
}

std::vector<std::string> loaded_tensorrt_libraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* found) {
        return guarded(kSubject, 1, [&] {
          if (library->dlpi_name && is_tensorrt(library->dlpi_name)) {
            static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
          }
          return 0;
        });
      },
      &paths);
  return paths;
}

template <typename Function>
Function* find_function(void* library, const std::string& path, const char* name) {
  void* address = dlsym(library, name);
  if (!address) throw Error(path, " has no ", name, ".");
  return reinterpret_cast<Function*>(address);
}

template <typename Made>
void add_creator(nvinfer1::IPluginRegistry& registry, const std::string& path) {
  if (!registry.registerCreator(creator<Made>(), kPluginNamespace)) {
    log_info(text(path, " already has an ", Made::kName, " plugin, and keeps it").c_str());
  }
}

// Returns whether the library is of our major version. Its handle stays open, and with it the registration.
bool register_with(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!library) {
    throw Error("TensorRT ", NV_TENSORRT_MAJOR, " is not loaded, and loading it failed (", dlerror(),
                "). Load TensorRT before the plugin.");
  }
  // The registry's virtual functions moved between major versions, so calling the wrong one's would crash.
  const int32_t version = find_function<int32_t()>(library, path, "getInferLibVersion")();
  const int32_t major = version / (version < 10000 ? 1000 : 10000);
  if (major != NV_TENSORRT_MAJOR) {
    throw Error("This library was built for TensorRT ", NV_TENSORRT_MAJOR, ", but ", path, " is TensorRT ",
                major, ". Run hps-migrate build-plugin with the headers of the TensorRT that will load it.");
  }
  auto* registry = find_function<nvinfer1::IPluginRegistry*()>(library, path, "getPluginRegistry")();
  if (!registry) throw Error(path, " has no plugin registry.");
  add_creator<Plugin>(*registry, path);
  add_creator<PooledPlugin>(*registry, path);
  return true;
}

// Returns false if the process uses a TensorRT that this library is not for.
bool register_everywhere() {
  const auto attempt = [](const std::string& path) {
    return guarded(kSubject, false, [&] { return register_with(path); });
  };
  const std::vector<std::string> loaded = loaded_tensorrt_libraries();
  if (loaded.empty()) {
    // Under LD_PRELOAD, the way that NVIDIA documented for its plugin, this library comes first.
    attempt("libnvinfer.so." HPS_TEXT(NV_TENSORRT_MAJOR));
    return true;
  }
  bool any = false;
  for (const std::string& path : loaded) any |= attempt(path);
  return any;
}

const bool kUsable = guarded(kSubject, false, register_everywhere);

}  // namespace
}  // namespace hps::tensorrt

// IPluginRegistry::loadLibrary needs these two.
HPS_EXPORT void setLoggerFinder(nvinfer1::ILoggerFinder*) {}

HPS_EXPORT nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
  using namespace hps::tensorrt;
  using Made = nvinfer1::IPluginCreatorInterface*;
  static const Made creators[] = {guarded<Made>(kSubject, nullptr, [] { return &creator<Plugin>(); }),
                                  guarded<Made>(kSubject, nullptr, [] { return &creator<PooledPlugin>(); })};
  count = kUsable && creators[0] && creators[1] ? 2 : 0;
  return creators;
}
