#include "checkpoint/json.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <sstream>
#include <utility>

#include "checkpoint/files.h"

namespace shunt::checkpoint {
namespace {

constexpr size_t kMaxQuoted = 200;  // characters of a file that a message repeats

std::string clipped(std::string_view words) {
  std::string result;
  for (const char c : words.substr(0, kMaxQuoted)) result += c >= ' ' && c <= '~' ? c : '?';
  return words.size() > kMaxQuoted ? result + "..." : result;
}

// Windows PowerShell redirects into UTF-16. Valid JSON is ASCII outside its strings, and there an escape will do.
std::string from_utf16(std::string_view bytes) {
  const bool little_endian = bytes[0] == '\xFF';
  std::string result;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    const unsigned first = static_cast<uint8_t>(bytes[at]);
    const unsigned second = static_cast<uint8_t>(bytes[at + 1]);
    const unsigned unit = little_endian ? first | second << 8 : first << 8 | second;
    result += unit < 0x80 ? std::string(1, static_cast<char>(unit)) : text("\\u{:04x}", unit);
  }
  return result;
}

std::string_view python_constant(std::string_view rest) {
  for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
    if (rest.starts_with(word)) return word;
  }
  return {};
}

// Quotes Python's constants, and refuses deep nesting before anything is built from it.
std::string to_strict_json(std::string_view source, const std::string& path) {
  std::string result;
  result.reserve(source.size());
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < source.size(); ++at) {
    const char c = source[at];
    if (in_string) {
      in_string = c != '"';
      if (c == '\\' && at + 1 < source.size()) result += source[at++];
    } else if (const std::string_view word = python_constant(source.substr(at)); !word.empty()) {
      result.append(1, '"').append(word).append(1, '"');
      at += word.size() - 1;
      continue;
    } else if (c == '[' || c == '{') {
      if (++depth > SHUNT_MAX_JSON_DEPTH) damaged(path, "nests JSON deeper than {} levels", SHUNT_MAX_JSON_DEPTH);
    } else if (c == ']' || c == '}') {
      --depth;
    } else {
      in_string = c == '"';
    }
    result += source[at];
  }
  return result;
}

// nlohmann's destructor allocates unless its value is empty, and so would abort when memory has run out.
void empty_from_the_leaves(nlohmann::json& node) {
  if (!node.is_structured()) return;
  for (nlohmann::json& child : node) empty_from_the_leaves(child);
  node.clear();
}

}  // namespace

struct Json::Document {
  ~Document() { empty_from_the_leaves(root); }  // NOLINT(bugprone-exception-escape): its iterators are valid

  std::string path;
  nlohmann::json root;
};

Json::Json(std::shared_ptr<const Document> document, const nlohmann::json& node, std::string name)
    : document_(std::move(document)), node_(&node), name_(std::move(name)) {}

Json Json::parse(std::string_view bytes, const std::string& path) {
  if (bytes.size() > SHUNT_MAX_JSON_BYTES) {
    damaged(path, "holds {} bytes of JSON; the limit is {}", bytes.size(), SHUNT_MAX_JSON_BYTES);
  }
  const bool is_utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  std::istringstream strict(is_utf16 ? to_strict_json(from_utf16(bytes), path) : to_strict_json(bytes, path));
  const auto document = std::make_shared<Document>();
  document->path = path;
  try {
    strict >> document->root;  // in place, so that the document also owns what a failed parse has built
  } catch (const nlohmann::json::exception& error) {
    const std::string_view reason = error.what();  // "[json.exception.parse_error.101] parse error at line 1, ..."
    damaged(path, "is not valid JSON: {}", clipped(reason.substr(reason.find(' ') + 1)));
  }
  if (char extra = 0; strict >> extra) damaged(path, "is not valid JSON: more follows the end of its first value");
  Json root(document, document->root, "");
  root.expect(root.node_->is_object(), "an object");
  return root;
}

std::string Json::quote(std::string_view text, std::string_view name) {
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    fail(SHUNT_ERROR_INVALID_ARGUMENT, "{} is \"{}\", which is not valid UTF-8", name, clipped(text));
  }
}

Json Json::member(const std::string& key, const nlohmann::json& node) const {
  return {document_, node, name_.empty() ? key : name_ + "." + key};
}

void Json::expect(bool condition, std::string_view wanted) const {
  if (condition) return;
  damaged(document_->path, "{} is {}; it must be {}", name_.empty() ? "the JSON" : clipped(name_),
          clipped(node_->dump()), wanted);
}

std::optional<Json> Json::find(const std::string& key) const {
  expect(node_->is_object(), "an object");
  const auto found = node_->find(key);
  if (found == node_->end()) return std::nullopt;
  return member(key, *found);
}

Json Json::at(const std::string& key) const {
  std::optional<Json> found = find(key);
  if (!found) damaged(document_->path, "{} is missing", clipped(member(key, *node_).name_));
  return *std::move(found);
}

void Json::for_each_member(const std::function<void(const std::string&, const Json&)>& visit) const {
  expect(node_->is_object(), "an object");
  for (auto item = node_->begin(); item != node_->end(); ++item) visit(item.key(), member(item.key(), *item));
}

bool Json::is_null() const { return node_->is_null(); }

bool Json::boolean() const {
  if (node_->is_number()) return integer(0, 1) != 0;
  expect(node_->is_boolean(), "true or false");
  return node_->get<bool>();
}

double Json::number() const {
  expect(node_->is_number(), "a finite number");
  return node_->get<double>();
}

// Through a double, so that 128.0 passes. Every bound in use is below 2^53.
int64_t Json::integer(int64_t low, int64_t high) const {
  const double value = node_->is_number() ? node_->get<double>() : NAN;
  const bool fits =
      value == std::floor(value) && value >= static_cast<double>(low) && value <= static_cast<double>(high);
  if (!fits) expect(false, text("a whole number from {} to {}", low, high));
  return static_cast<int64_t>(value);
}

std::vector<int64_t> Json::integers(int64_t low, int64_t high) const {
  expect(node_->is_array(), "a list");
  std::vector<int64_t> values;
  Json element(document_, *node_, "an entry of " + name_);
  for (const nlohmann::json& node : *node_) {
    element.node_ = &node;
    values.push_back(element.integer(low, high));
  }
  return values;
}

const std::string& Json::string() const {
  expect(node_->is_string(), "a string");
  return node_->get_ref<const std::string&>();
}

}  // namespace shunt::checkpoint
