// Every test runs under every sanitizer, unless it is exempted. An exemption stands above its test, with the reason.
//
//   EXEMPT_TEST(Gemm, Shape, kThreadSanitizer);                    on every backend, and with all its cases
//   EXEMPT_CASE(Gemm, Shape, "huge", kThreadSanitizer | kRacecheck);
//   EXEMPT_SUITE(Soak, kEverySanitizer);
//
// The suite fails if an exemption names no test, so one cannot outlive a renaming.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <vector>

namespace shunt::test {

// A set of the constants below.
using Sanitizers = unsigned;

constexpr Sanitizers kAddressSanitizer = 1;  // with UndefinedBehaviorSanitizer
constexpr Sanitizers kThreadSanitizer = 2;
constexpr Sanitizers kMemcheck = 4;
constexpr Sanitizers kRacecheck = 8;  // and synccheck
constexpr Sanitizers kComputeSanitizer = kMemcheck | kRacecheck;
constexpr Sanitizers kEverySanitizer = kAddressSanitizer | kThreadSanitizer | kComputeSanitizer;

// An empty `test` or `case_name` stands for all.
bool exempt(const char* suite, const char* test, const char* case_name, Sanitizers from);

// What --under=NAME stands for, or 0 if it is none of address, thread, memcheck, racecheck and synccheck.
Sanitizers sanitizer_named(std::string_view name);

// Whether the sanitizer runs the test. compute-sanitizer runs those on the CUDA backend, and the others run the rest.
bool runs_under(Sanitizers sanitizer, const testing::TestInfo& test);

bool is_on_cuda(const testing::TestInfo& test);

// The exemptions that name no test.
std::vector<std::string> stale_exemptions();

}  // namespace shunt::test

#define SHUNT_JOIN(a, b) a##b
#define SHUNT_EXEMPT(line, ...) \
  [[maybe_unused]] static const bool SHUNT_JOIN(is_exempt_on_line_, line) = ::shunt::test::exempt(__VA_ARGS__)

#define EXEMPT_SUITE(suite, from) SHUNT_EXEMPT(__LINE__, #suite, "", "", from)
#define EXEMPT_TEST(suite, test, from) SHUNT_EXEMPT(__LINE__, #suite, #test, "", from)
#define EXEMPT_CASE(suite, test, case_name, from) SHUNT_EXEMPT(__LINE__, #suite, #test, case_name, from)
