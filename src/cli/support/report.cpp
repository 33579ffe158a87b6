#include "support/report.h"

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "support/errors.h"
#include "support/files.h"

namespace shunt::cli {
namespace {

constexpr size_t kNarrowestColumn = 9;

std::string members_of(const Fields& fields) {
  std::string list;
  for (const Field& field : fields) list += text(R"({}"{}": {})", list.empty() ? "" : ", ", field.name, field.json);
  return list;
}

std::string columns_of(const Fields& row, std::string Field::* part) {
  std::string line;
  for (const Field& field : row) line += text("{:>{}}", field.*part, std::max(field.name.size(), kNarrowestColumn) + 2);
  return line;
}

}  // namespace

Field::Field(std::string_view name, std::string_view words) : name(name), shown(words) {
  rapidjson::StringBuffer quoted;
  rapidjson::Writer<rapidjson::StringBuffer>(quoted).String(shown.c_str(), shown.size());
  json = quoted.GetString();
}

Field::Field(std::string_view name, int64_t number) : name(name), shown(std::to_string(number)), json(shown) {}

Field::Field(std::string_view name, double number, int decimals)
    : name(name),
      shown(text("{:.{}f}", number, decimals)),
      json(std::isfinite(number) ? text("{:.6g}", number) : "null") {}

Field Field::flag(std::string_view name, bool value) {
  Field field(name, value ? "true" : "false");
  field.json = field.shown;
  return field;
}

Report::Report(bool speaks, std::string json_path) : speaks_(speaks), json_path_(std::move(json_path)) {
  if (speaks_ && json_path_ != kStandardOutput) check_writable(json_path_);
}

void Report::say(std::string_view label, std::string_view words) const { print(text("{:8} {}", label, words)); }

void Report::record(const Fields& fields) {
  if (!fields.empty()) members_ += members_of(fields) + ", ";
}

void Report::record_row(const Fields& row) { rows_ += text("{}\n  {{{}}}", rows_.empty() ? "" : ",", members_of(row)); }

void Report::add_settings(const Fields& settings) {
  size_t width = 0;
  for (const Field& field : settings) width = std::max(width, field.name.size());
  for (const Field& field : settings) print(text("{:{}}  {}", field.name, width, field.shown));
  print("");
  record(settings);
}

void Report::add_row(const Fields& row) {
  if (rows_.empty()) print(columns_of(row, &Field::name));
  print(columns_of(row, &Field::shown));
  record_row(row);
}

void Report::save() const {
  if (!speaks_ || json_path_.empty()) return;
  const std::string json = text("{{{}\"rows\": [{}\n]}}\n", members_, rows_);
  if (json_path_ == kStandardOutput) {
    std::fputs(json.c_str(), stdout);
  } else {
    publish(json_path_, json);
  }
}

void Report::print(const std::string& line) const {
  if (!speaks_ || json_path_ == kStandardOutput) return;
  std::puts(line.c_str());
  std::fflush(stdout);
}

}  // namespace shunt::cli
