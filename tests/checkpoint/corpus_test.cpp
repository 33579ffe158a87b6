// The fuzz target on its corpus, and on seeded mutations of it. The target aborts on a status that a file cannot cause.
#include <filesystem>

#include "checkpoint/folder.h"
#include "checkpoint/fuzz_reader.h"
#include "support/environment.h"
#include "support/exemptions.h"
#include "support/random.h"
#include "support/status.h"

namespace shunt::test {
namespace {

EXEMPT_TEST(CheckpointCorpus, LoadsAndSurvivesMutation, kThreadSanitizer);  // it has one thread
TEST(CheckpointCorpus, LoadsAndSurvivesMutation) {
  int inputs = 0;
  for (const auto& entry : std::filesystem::directory_iterator(data_folder() + "/fuzz")) {
    const std::string input = read_file(entry.path());
    EXPECT_TRUE(try_reader(input)) << entry.path() << ": " << shunt_last_error();
    Random random;
    for (int round = 0; round < 200; ++round) {
      std::string mutant = input;
      mutant[random.below(std::ssize(input))] = "0123456789-,]\""[random.below(14)];
      try_reader(mutant);
    }
    ++inputs;
  }
  EXPECT_GE(inputs, 5);
}

}  // namespace
}  // namespace shunt::test
