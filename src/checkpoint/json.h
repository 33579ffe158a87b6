// JSON as Python and text editors save it, with typed access whose refusals name the file and the key.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shunt::checkpoint {

// A value within a document, which it keeps alive.
class Json {
 public:
  // The document must be an object. It may be UTF-8 or, after a byte-order mark, UTF-16. Python's Infinity and NaN read
  // as strings, so they pass unless a number is needed there.
  static Json parse(std::string_view bytes, const std::string& path);
  // `text` as a JSON string. Refuses what is not UTF-8.
  static std::string quote(std::string_view text, std::string_view name);

  std::optional<Json> find(const std::string& key) const;
  Json at(const std::string& key) const;
  void for_each_member(const std::function<void(const std::string& key, const Json& value)>& visit) const;

  bool is_null() const;
  bool boolean() const;
  double number() const;
  int64_t integer(int64_t low, int64_t high) const;
  std::vector<int64_t> integers(int64_t low, int64_t high) const;
  const std::string& string() const;

 private:
  struct Document;

  Json(std::shared_ptr<const Document> document, const nlohmann::json& node, std::string name);
  Json member(const std::string& key, const nlohmann::json& node) const;
  void expect(bool condition, std::string_view wanted) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* node_;
  std::string name_;  // the keys that lead here
};

}  // namespace shunt::checkpoint
