// A benchmark's results: a table, printed row by row, and the same as JSON.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shunt::cli {

struct Field {
  Field(std::string_view name, std::string_view words);
  Field(std::string_view name, int64_t number);
  Field(std::string_view name, double number, int decimals);

  std::string name;
  std::string shown;
  std::string json;
};

using Fields = std::vector<Field>;

class Report {
 public:
  // Only one process of a job `speaks`. With no `json_path`, nothing is saved.
  Report(bool speaks, std::string json_path, Fields settings);

  // Every row has the same names.
  void add(Fields row);
  // Call it once all rows are in, so that a failed run leaves an existing file as it was.
  void save() const;

 private:
  bool speaks_;
  std::string json_path_;
  Fields settings_;
  std::vector<Fields> rows_;
};

}  // namespace shunt::cli
