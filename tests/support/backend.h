// Tests that are written once and run on every backend. Their bodies see `backend`, and `param` if they have cases.
//
//   BACKEND_TEST(Gemm, SkipsEmptyGroups) { ... }        Gemm.SkipsEmptyGroups/cpu, Gemm.SkipsEmptyGroups/cuda
//   BACKEND_CASES(Gemm, IsRight, cases()) { ... }       Gemm.IsRight/cpu_<name>, ... for each case, which has a `name`
//
// CUDA_TEST and CUDA_CASES leave out the CPU, and CPU_TEST and CPU_CASES the GPU. Where there is no GPU, the
// CUDA tests skip.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <iterator>
#include <string>
#include <type_traits>

#include "capi.h"
#include "support/environment.h"

namespace shunt::test {

// The SMs of GPU 0, or 0 if it is missing or too old. Throws if it is there but cannot be used.
int gpu_sm_count();

// Whether GPU 0 is a Hopper, and whether its contexts take Hopper's path, which a build may lack.
bool has_hopper_card();
bool runs_hopper_path();

// The portable path gets the least shared memory that it runs in.
shunt_context_desc context_desc(shunt_backend backend, bool is_portable = runs_portable());

// False once a kernel's fault has ruined this process's CUDA context.
bool cuda_is_usable();

struct TestSite {
  const char* suite;
  const char* name;
  const char* file;
  int line;
  bool on_cpu;
  bool on_cuda;
};

bool register_test(const TestSite& site, const std::string& case_name, const std::function<void(shunt_backend)>& body);

template <class Cases, class Case>
bool register_cases(const TestSite& site, const Cases& cases, void (*body)(shunt_backend, const Case&)) {
  for (const Case& param : cases) {
    register_test(site, param.name, [body, param](shunt_backend backend) { body(backend, param); });
  }
  return true;
}

}  // namespace shunt::test

#define SHUNT_DEFINE_TEST(suite, name, on_cpu, on_cuda)                                                       \
  static void suite##_##name(shunt_backend);                                                                  \
  [[maybe_unused]] static const bool suite##_##name##_is_registered =                                         \
      ::shunt::test::register_test({#suite, #name, __FILE__, __LINE__, on_cpu, on_cuda}, "", suite##_##name); \
  static void suite##_##name([[maybe_unused]] shunt_backend backend)

#define SHUNT_DEFINE_CASES(suite, name, on_cpu, on_cuda, cases)                                                   \
  using suite##_##name##_Case = std::remove_cvref_t<decltype(*std::begin(cases))>;                                \
  static void suite##_##name(shunt_backend, const suite##_##name##_Case&);                                        \
  [[maybe_unused]] static const bool suite##_##name##_is_registered =                                             \
      ::shunt::test::register_cases({#suite, #name, __FILE__, __LINE__, on_cpu, on_cuda}, cases, suite##_##name); \
  static void suite##_##name([[maybe_unused]] shunt_backend backend, const suite##_##name##_Case& param)

#define BACKEND_TEST(suite, name) SHUNT_DEFINE_TEST(suite, name, true, true)
#define CPU_TEST(suite, name) SHUNT_DEFINE_TEST(suite, name, true, false)
#define CUDA_TEST(suite, name) SHUNT_DEFINE_TEST(suite, name, false, true)
#define BACKEND_CASES(suite, name, cases) SHUNT_DEFINE_CASES(suite, name, true, true, cases)
#define CPU_CASES(suite, name, cases) SHUNT_DEFINE_CASES(suite, name, true, false, cases)
#define CUDA_CASES(suite, name, cases) SHUNT_DEFINE_CASES(suite, name, false, true, cases)
