#include "cli/tool.h"
#include "support/backend.h"
#include "support/exemptions.h"
#include "support/numbers.h"

namespace shunt::test {
namespace {

EXEMPT_SUITE(ToolCheck, kEverySanitizer);  // it repeats each operation many times

BACKEND_TEST(ToolCheck, CoversEveryOperationAndPair) {
  allow_seconds(180);
  const Folder folder;
  const Outcome outcome = run_tool(on(backend, words("check --ranks 3 --json", {folder.path("out.json")})));
  ASSERT_TRUE(succeeded(outcome, "to ranks 1 to 2: "));
  const std::string json = folder.read("out.json");
  EXPECT_TRUE(is_json(json));
  for (const std::string name :
       {"reduce-scatter", "all-gather", "all-reduce", "gemm-reduce-scatter", "dispatch", "moe"}) {
    EXPECT_NE(json.find(R"("operation": ")" + name + '"'), std::string::npos) << name;
  }
  for (shunt_format format = 0; format <= kLastFormat; ++format) {
    EXPECT_NE(json.find(R"("variant": ")" + format_name(format) + '"'), std::string::npos) << format_name(format);
  }
  EXPECT_EQ(numbers_after(json, R"({"rank":)"), (std::vector<double>{0, 1, 2, 1, 0, 2, 2, 0, 1}));
  for (const char* label : {R"("checked":)", R"("us":)"}) {
    for (const double number : numbers_after(json, label)) EXPECT_GT(number, 0) << label;
  }
}

TEST(ToolCheck, RunsOnTwoLevels) {
  const Outcome outcome = run_tool(words("check --ranks 5 --ranks-per-host 2 --backend cpu"));
  EXPECT_TRUE(succeeded(outcome, "to rank 1: peer"));
  EXPECT_TRUE(succeeded(outcome, "nccl, since ranks_per_host puts ranks 0 and 4 on different hosts"));
}

TEST(ToolCheck, FailsOnAWrongResult) {
  SKIP_WITHOUT_PRELOADS();
  const Outcome outcome = run_tool(words("check --ranks 2 --backend cpu"), preloading("idle"));
  EXPECT_TRUE(failed(outcome, 1, "reduce-scatter (staged, 2 KiB): wrong result"));
}

}  // namespace
}  // namespace shunt::test
