#include "support/exemptions.h"

#include <algorithm>
#include <utility>

namespace shunt::test {
namespace {

// The parts of "suite.test/backend_case". A plain TEST has neither backend nor case.
struct TestName {
  std::string_view suite;
  std::string_view test;
  std::string_view backend;
  std::string_view case_name;
};

std::pair<std::string_view, std::string_view> split(std::string_view text, char separator) {
  const size_t at = text.find(separator);
  if (at == std::string_view::npos) return {text, {}};
  return {text.substr(0, at), text.substr(at + 1)};
}

TestName name_of(const testing::TestInfo& info) {
  const auto [test, variant] = split(info.name(), '/');
  const auto [backend, case_name] = split(variant, '_');
  return {info.test_suite_name(), test, backend, case_name};
}

struct Exemption {
  std::string suite;
  std::string test;
  std::string case_name;
  Sanitizers from;

  bool covers(const TestName& name) const {
    return suite == name.suite && (test.empty() || test == name.test) &&
           (case_name.empty() || case_name == name.case_name);
  }
};

std::vector<Exemption>& exemptions() {
  static std::vector<Exemption> all;
  return all;
}

bool covers_a_test(const Exemption& exemption) {
  const testing::UnitTest& program = *testing::UnitTest::GetInstance();
  for (int suite_index = 0; suite_index < program.total_test_suite_count(); ++suite_index) {
    const testing::TestSuite& suite = *program.GetTestSuite(suite_index);
    for (int index = 0; index < suite.total_test_count(); ++index) {
      if (exemption.covers(name_of(*suite.GetTestInfo(index)))) return true;
    }
  }
  return false;
}

}  // namespace

bool exempt(const char* suite, const char* test, const char* case_name, Sanitizers from) {
  exemptions().push_back({suite, test, case_name, from});
  return true;
}

Sanitizers sanitizer_named(std::string_view name) {
  if (name == "address") return kAddressSanitizer;
  if (name == "thread") return kThreadSanitizer;
  if (name == "memcheck") return kMemcheck;
  return name == "racecheck" || name == "synccheck" ? kRacecheck : 0;
}

bool is_on_cuda(const testing::TestInfo& test) { return name_of(test).backend == "cuda"; }

bool runs_under(Sanitizers sanitizer, const testing::TestInfo& test) {
  if (is_on_cuda(test) != ((sanitizer & kComputeSanitizer) != 0)) return false;
  return std::ranges::none_of(exemptions(), [sanitizer, name = name_of(test)](const Exemption& exemption) {
    return (exemption.from & sanitizer) != 0 && exemption.covers(name);
  });
}

std::vector<std::string> stale_exemptions() {
  std::vector<std::string> stale;
  for (const Exemption& exemption : exemptions()) {
    if (!covers_a_test(exemption)) stale.push_back(exemption.suite + " " + exemption.test + " " + exemption.case_name);
  }
  return stale;
}

}  // namespace shunt::test
