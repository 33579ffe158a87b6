#include "cli/tool.h"

#include <fcntl.h>
#include <rapidjson/reader.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string_view>

#include "support/environment.h"

namespace shunt::test {
namespace {

constexpr std::array kLauncherPrefixes = {"RANK=",         "WORLD_SIZE=",      "OMPI_", "PMI", "SLURM_",
                                          "SHUNT_JOB_ID=", "SHUNT_RENDEZVOUS="};

std::filesystem::path tool_path() {
  const char* chosen = std::getenv("SHUNT_TEST_TOOL");
  return chosen != nullptr ? chosen : SHUNT_DEFAULT_TOOL;
}

std::vector<char*> pointers_to(Words& strings) {
  std::vector<char*> pointers;
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

testing::AssertionResult ended(const Outcome& outcome, int status, const std::string& stream,
                               const std::string& fragment) {
  if (outcome.status == status && stream.find(fragment) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "expected status " << status << " and \"" << fragment << "\", but got status "
                                     << outcome.status << "\n"
                                     << outcome.output << outcome.errors;
}

}  // namespace

Words words(const std::string& line, const Words& more) {
  Words all;
  std::istringstream stream(line);
  for (std::string word; stream >> word;) all.push_back(word);
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

Words on(shunt_backend backend, Words arguments) {
  arguments.emplace_back(backend == SHUNT_BACKEND_CUDA ? "--backend=cuda" : "--backend=cpu");
  if (runs_portable()) arguments.emplace_back("--code-path=portable");
  return arguments;
}

ToolProcess::ToolProcess(const Words& arguments, const Words& environment, const Words& wrapper) {
  Words command = arguments;
  command.insert(command.begin(), tool_path());
  command.insert(command.begin(), wrapper.begin(), wrapper.end());
  Words variables = environment;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const auto starts = [&](const char* prefix) { return std::string_view(*variable).starts_with(prefix); };
    if (std::none_of(kLauncherPrefixes.begin(), kLauncherPrefixes.end(), starts)) variables.emplace_back(*variable);
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, streams_.path("output").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, streams_.path("errors").c_str(), O_WRONLY | O_CREAT, 0600);
  const int error = posix_spawn(&id_, command[0].c_str(), &actions, nullptr, pointers_to(command).data(),
                                pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("cannot start " + command[0] + "; SHUNT_TEST_TOOL names the tool");
}

ToolProcess::~ToolProcess() {
  if (id_ == 0) return;
  ::kill(id_, SIGKILL);
  ::waitpid(id_, nullptr, 0);
}

Outcome ToolProcess::wait() {
  int status = 0;
  ::waitpid(id_, &status, WUNTRACED);
  if (WIFSTOPPED(status)) return {.status = 128 + WSTOPSIG(status)};
  id_ = 0;
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), streams_.read("output"),
          streams_.read("errors")};
}

Words preloading(const std::string& name, Words environment) {
  const std::filesystem::path library = tool_path().parent_path() / "../../tests/cli" / ("lib" + name + ".so");
  if (!std::filesystem::exists(library)) return {};
  environment.insert(environment.end(), {"LD_PRELOAD=" + library.string(), "ASAN_OPTIONS=verify_asan_link_order=0"});
  return environment;
}

testing::AssertionResult succeeded(const Outcome& outcome, const std::string& fragment) {
  return ended(outcome, 0, outcome.output, fragment);
}

testing::AssertionResult failed(const Outcome& outcome, int status, const std::string& fragment) {
  return ended(outcome, status, outcome.errors, fragment);
}

testing::AssertionResult is_json(const std::string& text) {
  rapidjson::StringStream stream(text.c_str());
  rapidjson::BaseReaderHandler<> ignore;
  if (!rapidjson::Reader().Parse(stream, ignore).IsError()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "this is not JSON:\n" << text;
}

std::vector<double> numbers_after(const std::string& text, const std::string& label) {
  std::vector<double> numbers;
  for (size_t at = text.find(label); at != std::string::npos; at = text.find(label, at + 1)) {
    char* end = nullptr;
    const double number = std::strtod(&text[at + label.size()], &end);
    if (end != &text[at + label.size()]) numbers.push_back(number);
  }
  return numbers;
}

Words run_sample(const std::string& sample, const std::string& output, const std::string& options) {
  const std::string folder = sample_folder(sample);
  return words("run " + options, {folder, "--input", folder + "/input.safetensors", "--output", output});
}

SavedTensor read_output(const std::string& path) {
  const SavedTensors tensors = read_tensors(path);
  EXPECT_EQ(tensors.size(), 1U);
  return tensors.at("hidden_states");
}

}  // namespace shunt::test
