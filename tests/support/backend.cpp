#include "support/backend.h"

#include <string_view>
#include <utility>

#include "support/status.h"

namespace shunt::test {
namespace {

shunt_status create_context(const shunt_context_desc& desc, Context& context) {
  shunt_context* created = nullptr;
  const shunt_status status = shunt_context_create(&desc, &created);
  context.reset(created);
  return status;
}

class BackendTest : public testing::Test {
 public:
  BackendTest(shunt_backend backend, std::function<void(shunt_backend)> body)
      : backend_(backend), body_(std::move(body)) {}

  void TestBody() override {
    if (backend_ == SHUNT_BACKEND_CUDA && gpu_sm_count() == 0) GTEST_SKIP() << "no GPU";
    body_(backend_);
  }

 private:
  shunt_backend backend_;
  std::function<void(shunt_backend)> body_;
};

// All zeros if there is no GPU.
const shunt_context_info& gpu_info() {
  static const shunt_context_info known = [] {
    // Kept, with a byte of each kind of memory, so that the driver does not set up and map its pools for every test.
    static Context context;
    auto info = sized<shunt_context_info>();
    const shunt_status context_status = create_context(context_desc(SHUNT_BACKEND_CUDA), context);
    if (context_status == SHUNT_ERROR_UNSUPPORTED) return info;
    REQUIRE_OK(context_status);
    for (const shunt_memory kind : {SHUNT_MEMORY_DEVICE, SHUNT_MEMORY_PINNED_HOST}) {
      void* byte = nullptr;
      REQUIRE_OK(shunt_memory_allocate(context.get(), kind, 1, &byte));
    }
    REQUIRE_OK(shunt_context_get_info(context.get(), &info));
    return info;
  }();
  return known;
}

}  // namespace

int gpu_sm_count() { return gpu_info().sm_count; }

bool has_hopper_card() {
  Context context;
  const auto desc = sized<shunt_context_desc>({.backend = SHUNT_BACKEND_CUDA, .code_path = SHUNT_CODE_PATH_HOPPER});
  return create_context(desc, context) == SHUNT_OK ||
         std::string_view(shunt_last_error()).find("of compute capability 9.0") != std::string_view::npos;
}

bool runs_hopper_path() { return gpu_info().code_path == SHUNT_CODE_PATH_HOPPER; }

shunt_context_desc context_desc(shunt_backend backend, bool is_portable) {
  constexpr int32_t kLeastSharedBytes = 99 * 1024;
  if (!is_portable) return sized<shunt_context_desc>({.backend = backend});
  return sized<shunt_context_desc>(
      {.backend = backend, .code_path = SHUNT_CODE_PATH_PORTABLE, .shared_bytes = kLeastSharedBytes});
}

bool cuda_is_usable() {
  Context context;
  return create_context(context_desc(SHUNT_BACKEND_CUDA), context) == SHUNT_OK &&
         shunt_stream_synchronize(context.get(), nullptr) == SHUNT_OK;
}

bool register_test(const TestSite& site, const std::string& case_name, const std::function<void(shunt_backend)>& body) {
  const auto add = [&](shunt_backend backend, const char* backend_name) {
    const std::string name = std::string(site.name) + "/" + backend_name + (case_name.empty() ? "" : "_" + case_name);
    // As a plain testing::Test, so that a suite may also hold TESTs.
    testing::RegisterTest(site.suite, name.c_str(), nullptr, nullptr, site.file, site.line,
                          [backend, body]() -> testing::Test* { return new BackendTest(backend, body); });
  };
  if (site.on_cpu) add(SHUNT_BACKEND_CPU, "cpu");
  if (site.on_cuda) add(SHUNT_BACKEND_CUDA, "cuda");
  return true;
}

}  // namespace shunt::test
