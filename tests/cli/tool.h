// Runs the shunt tool as a user would.
#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <string>
#include <vector>

#include "capi.h"
#include "checkpoint/folder.h"

namespace shunt::test {

using Words = std::vector<std::string>;

// Splits at spaces, so paths go in `more`.
Words words(const std::string& line, const Words& more = {});
Words on(shunt_backend backend, Words arguments);

struct Outcome {
  int status = 0;  // 128 plus the signal, if one ended or stopped it
  std::string output;
  std::string errors;
};

// SHUNT_TEST_TOOL, or else the tool of this build. No launcher's variables reach it but those in `environment`.
class ToolProcess {
 public:
  // `wrapper` is a command that is given the tool and its arguments to run.
  explicit ToolProcess(const Words& arguments, const Words& environment = {}, const Words& wrapper = {});
  ToolProcess(const ToolProcess&) = delete;
  ToolProcess& operator=(const ToolProcess&) = delete;
  // Kills it if it still runs.
  ~ToolProcess();

  Outcome wait();

 private:
  Folder streams_;
  pid_t id_ = 0;
};

inline Outcome run_tool(const Words& arguments, const Words& environment = {}) {
  return ToolProcess(arguments, environment).wait();
}

// Adds to `environment` what preloads preloads/NAME.cpp into the tool. Empty if the tool has left its build folder.
Words preloading(const std::string& name, Words environment = {});

#define SKIP_WITHOUT_PRELOADS() \
  if (preloading("idle").empty()) GTEST_SKIP() << "the tool has been moved from its build folder"

// `fragment` must be in standard output on success, and in standard error otherwise.
testing::AssertionResult succeeded(const Outcome& outcome, const std::string& fragment = {});
testing::AssertionResult failed(const Outcome& outcome, int status, const std::string& fragment);

testing::AssertionResult is_json(const std::string& text);

// The numbers that follow `label` in `text`.
std::vector<double> numbers_after(const std::string& text, const std::string& label);

// `run` on a sample's folder and input, writing to `output`.
Words run_sample(const std::string& sample, const std::string& output, const std::string& options = {});
SavedTensor read_output(const std::string& path);

}  // namespace shunt::test
