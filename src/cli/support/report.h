// What a command prints, and the same facts as JSON: one object, with a list of objects named "rows".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shunt::cli {

// A named value, as a table shows it and as JSON.
struct Field {
  Field(std::string_view name, std::string_view words);
  Field(std::string_view name, int64_t number);
  Field(std::string_view name, double number, int decimals);
  static Field flag(std::string_view name, bool value);

  std::string name;
  std::string shown;
  std::string json;
};

using Fields = std::vector<Field>;

class Report {
 public:
  // As a path, this sends the JSON to standard output in place of the text.
  static constexpr const char* kStandardOutput = "-";

  // Only one process of a job `speaks`; the others' reports do nothing. With no `json_path`, nothing is saved.
  Report(bool speaks, std::string json_path);

  // This prints a line, and the next two add to the JSON.
  void say(std::string_view label, std::string_view words) const;
  void record(const Fields& fields);
  void record_row(const Fields& row);

  // These print and record: a benchmark's settings, then its table, in which every row has the same names.
  void add_settings(const Fields& settings);
  void add_row(const Fields& row);

  // Call it last, so that a failed command leaves an existing file as it was.
  void save() const;

 private:
  void print(const std::string& line) const;

  bool speaks_;
  std::string json_path_;
  std::string members_;
  std::string rows_;
};

}  // namespace shunt::cli
