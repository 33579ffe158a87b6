#include "support/report.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "support/errors.h"
#include "support/files.h"

namespace shunt::cli {
namespace {

constexpr size_t kNarrowestColumn = 9;

std::string members(const Fields& fields) {
  std::string list;
  for (const Field& field : fields) list += text(R"({}"{}": {})", list.empty() ? "" : ", ", field.name, field.json);
  return list;
}

void print_line(const Fields& row, std::string Field::* part) {
  std::string line;
  for (const Field& field : row) line += text("{:>{}}", field.*part, std::max(field.name.size(), kNarrowestColumn) + 2);
  std::puts(line.c_str());
  std::fflush(stdout);
}

}  // namespace

Field::Field(std::string_view name, std::string_view words) : name(name), shown(words), json("\"") {
  for (const unsigned char c : words) {
    json += c < ' ' || c == '"' || c == '\\' ? text("\\u{:04x}", int{c}) : std::string(1, static_cast<char>(c));
  }
  json += '"';
}

Field::Field(std::string_view name, int64_t number) : name(name), shown(std::to_string(number)), json(shown) {}

Field::Field(std::string_view name, double number, int decimals)
    : name(name),
      shown(text("{:.{}f}", number, decimals)),
      json(std::isfinite(number) ? text("{:.6g}", number) : "null") {}

Report::Report(bool speaks, std::string json_path, Fields settings)
    : speaks_(speaks), json_path_(std::move(json_path)), settings_(std::move(settings)) {
  if (!speaks_) return;
  check_writable(json_path_);
  size_t width = 0;
  for (const Field& field : settings_) width = std::max(width, field.name.size());
  for (const Field& field : settings_) std::puts(text("{:{}}  {}", field.name, width, field.shown).c_str());
  std::puts("");
  std::fflush(stdout);
}

void Report::add(Fields row) {
  if (!speaks_) return;
  if (rows_.empty()) print_line(row, &Field::name);
  print_line(row, &Field::shown);
  rows_.push_back(std::move(row));
}

void Report::save() const {
  if (!speaks_ || json_path_.empty()) return;
  std::string rows;
  for (const Fields& row : rows_) rows += text("{}\n  {{{}}}", rows.empty() ? "" : ",", members(row));
  publish(json_path_, text("{{{}, \"rows\": [{}\n]}}\n", members(settings_), rows));
}

}  // namespace shunt::cli
