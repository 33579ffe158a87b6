// JSON as Python and text editors save it, with typed access whose refusals name the file and the key.
#pragma once

#include <rapidjson/fwd.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shunt::checkpoint {

struct JsonAllocator;

// A value within a document, which it keeps alive. Where an object repeats a key, the last one counts, as in Python.
class Json {
 public:
  using Node = rapidjson::GenericValue<rapidjson::UTF8<char>, rapidjson::MemoryPoolAllocator<JsonAllocator>>;

  // The document must be an object, in UTF-8, UTF-16 or UTF-32. It may hold Python's Infinity and NaN, which are
  // refused only when they are read.
  static Json parse(std::string_view bytes, const std::string& path);
  // Returns `text` as a JSON string. If it is not UTF-8, the refusal calls it `name`.
  static std::string quote(std::string_view text, std::string_view name);

  const std::string& path() const;
  // The keys that lead to this value, joined by dots.
  const std::string& name() const { return name_; }
  // The value as a message shows it.
  std::string shown() const;

  std::optional<Json> find(std::string_view key) const;
  Json at(std::string_view key) const;
  // Visits the members in the order of their keys.
  void for_each_member(const std::function<void(std::string_view key, const Json& value)>& visit) const;
  std::vector<Json> elements() const;

  bool is_null() const;
  bool is_list() const;
  bool is_string() const;
  // Whether Python takes the value for false: null, false, 0, or an empty string, list or object.
  bool is_falsy() const;
  bool boolean() const;
  double number() const;
  int64_t integer(int64_t low, int64_t high) const;
  std::vector<int64_t> integers(int64_t low, int64_t high) const;
  // The characters live as long as the document.
  std::string_view string() const;

 private:
  class Document;

  Json(std::shared_ptr<const Document> document, const Node& node, std::string name);
  Json member(std::string_view key, const Node& node) const;
  void expect(bool condition, std::string_view wanted) const;

  std::shared_ptr<const Document> document_;
  const Node* node_;
  std::string name_;
};

}  // namespace shunt::checkpoint
