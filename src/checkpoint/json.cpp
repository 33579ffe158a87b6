#include "checkpoint/json.h"

#include <rapidjson/document.h>
#include <rapidjson/encodedstream.h>
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "checkpoint/files.h"

namespace shunt::checkpoint {

// RapidJSON names these functions, and calls them on the type that it is given.
// NOLINTBEGIN(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)

// RapidJSON never checks what malloc returns, so its memory comes from operator new, which throws.
struct JsonAllocator {
  static void* Malloc(size_t bytes) { return ::operator new(bytes); }
  static void Free(void* block) { ::operator delete(block); }
  static void* Realloc(void* block, size_t bytes, size_t new_bytes) {
    void* moved = Malloc(new_bytes);
    if (block != nullptr) std::memcpy(moved, block, std::min(bytes, new_bytes));
    Free(block);
    return moved;
  }
};

// The parser recurses, so the document stops it at SHUNT_MAX_JSON_DEPTH.
class Json::Document : public rapidjson::GenericDocument<rapidjson::UTF8<>, Node::AllocatorType, JsonAllocator> {
 public:
  explicit Document(std::string path) : path_(std::move(path)) {}

  const std::string& path() const { return path_; }

  bool StartObject() { return enter() && GenericDocument::StartObject(); }
  bool StartArray() { return enter() && GenericDocument::StartArray(); }
  bool EndObject(rapidjson::SizeType members) { return leave() && GenericDocument::EndObject(members); }
  bool EndArray(rapidjson::SizeType elements) { return leave() && GenericDocument::EndArray(elements); }

 private:
  bool enter() { return ++depth_ <= SHUNT_MAX_JSON_DEPTH; }
  bool leave() { return --depth_ >= 0; }

  std::string path_;
  int depth_ = 0;
};

// NOLINTEND(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)

namespace {

std::string_view characters(const Json::Node& string) { return {string.GetString(), string.GetStringLength()}; }

}  // namespace

Json::Json(std::shared_ptr<const Document> document, const Node& node, std::string name)
    : document_(std::move(document)), node_(&node), name_(std::move(name)) {}

Json Json::parse(std::string_view bytes, const std::string& path) {
  if (bytes.size() > SHUNT_MAX_JSON_BYTES) {
    damaged(path, "holds {} bytes of JSON; the limit is {}", bytes.size(), SHUNT_MAX_JSON_BYTES);
  }
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    bytes.remove_suffix(bytes.size() % 2);  // a shell may have appended a one-byte newline to UTF-16
  }
  rapidjson::MemoryStream memory(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(memory);
  rapidjson::GenericReader<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>, JsonAllocator> reader;
  const auto document = std::make_shared<Document>(path);
  constexpr unsigned kFlags =
      rapidjson::kParseNanAndInfFlag | rapidjson::kParseValidateEncodingFlag | rapidjson::kParseStopWhenDoneFlag;
  auto read = [&](const auto& /*base*/) { return !reader.Parse<kFlags>(input, *document).IsError(); };
  document->Populate(read);

  const rapidjson::ParseErrorCode error = reader.GetParseErrorCode();
  if (error == rapidjson::kParseErrorTermination) {
    damaged(path, "nests JSON deeper than {} levels", SHUNT_MAX_JSON_DEPTH);
  }
  if (reader.HasParseError()) {
    const std::string_view before = bytes.substr(0, std::max<size_t>(reader.GetErrorOffset(), 1) - 1);
    damaged(path, "is not valid JSON: parse error at line {}: {}", std::ranges::count(before, '\n') + 1,
            rapidjson::GetParseError_En(error));
  }
  // Any of C's white space may follow. The stream gives a NUL at its end, but the text may hold one too.
  while (input.Peek() == ' ' || (input.Peek() >= '\t' && input.Peek() <= '\r')) input.Take();
  if (input.Peek() != 0 || memory.Tell() < bytes.size()) {
    damaged(path, "is not valid JSON: more follows the end of its first value");
  }
  Json root(document, *document, "");
  root.expect(root.node_->IsObject(), "an object");
  return root;
}

std::string Json::quote(std::string_view text, std::string_view name) {
  using Utf8 = rapidjson::UTF8<>;
  using Buffer = rapidjson::GenericStringBuffer<Utf8, JsonAllocator>;
  Buffer quoted;
  rapidjson::Writer<Buffer, Utf8, Utf8, JsonAllocator, rapidjson::kWriteValidateEncodingFlag> writer(quoted);
  // The writer reads as many bytes as a character's first byte announces, even past the end of the text.
  const std::string padded = std::string(text).append(3, '\0');
  require(writer.String(padded.data(), text.size()), "{} is \"{}\", which is not valid UTF-8", name, text);
  return {quoted.GetString(), quoted.GetSize()};
}

const std::string& Json::path() const { return document_->path(); }

std::string Json::shown() const {
  if (node_->IsString()) return text("\"{}\"", characters(*node_));
  if (node_->IsUint64()) return text("{}", node_->GetUint64());
  if (node_->IsNumber()) return text("{}", node_->GetDouble());
  if (node_->IsBool()) return text("{}", node_->GetBool());
  if (node_->IsNull()) return "null";
  return node_->IsArray() ? "a list" : "an object";
}

Json Json::member(std::string_view key, const Node& node) const {
  return {document_, node, std::string(name_).append(name_.empty() ? "" : ".").append(key)};
}

void Json::expect(bool condition, std::string_view wanted) const {
  if (!condition) damaged(path(), "{} is {}; it must be {}", name_.empty() ? "the JSON" : name_, shown(), wanted);
}

std::optional<Json> Json::find(std::string_view key) const {
  expect(node_->IsObject(), "an object");
  const Node* found = nullptr;
  for (const Node::Member& each : node_->GetObject()) {
    if (characters(each.name) == key) found = &each.value;
  }
  return found != nullptr ? std::optional(member(key, *found)) : std::nullopt;
}

Json Json::at(std::string_view key) const {
  std::optional<Json> found = find(key);
  if (!found) damaged(path(), "{} is missing", member(key, *node_).name_);
  return *std::move(found);
}

void Json::for_each_member(const std::function<void(std::string_view, const Json&)>& visit) const {
  expect(node_->IsObject(), "an object");
  // Members lie in one array, so their addresses keep those of one key in the file's order.
  std::vector<std::pair<std::string_view, const Node*>> members;
  members.reserve(node_->MemberCount());
  for (const Node::Member& each : node_->GetObject()) members.emplace_back(characters(each.name), &each.value);
  std::ranges::sort(members);
  for (size_t at = 0; at < members.size(); ++at) {
    const auto [key, value] = members[at];
    if (at + 1 == members.size() || members[at + 1].first != key) visit(key, member(key, *value));
  }
}

std::vector<Json> Json::elements() const {
  expect(is_list(), "a list");
  std::vector<Json> all;
  for (const Node& node : node_->GetArray()) all.push_back({document_, node, "an entry of " + name_});
  return all;
}

bool Json::is_null() const { return node_->IsNull(); }

bool Json::is_list() const { return node_->IsArray(); }

bool Json::is_string() const { return node_->IsString(); }

bool Json::is_falsy() const {
  if (node_->IsNumber()) return node_->GetDouble() == 0;
  if (node_->IsString()) return node_->GetStringLength() == 0;
  if (node_->IsArray()) return node_->Empty();
  return node_->IsObject() ? node_->ObjectEmpty() : !node_->IsTrue();
}

bool Json::boolean() const {
  if (node_->IsNumber()) return integer(0, 1) != 0;
  expect(node_->IsBool(), "true or false");
  return node_->GetBool();
}

double Json::number() const {
  expect(node_->IsNumber() && std::isfinite(node_->GetDouble()), "a finite number");
  return node_->GetDouble();
}

// The value goes through a double, so that 128.0 passes. Every bound in use is below 2^53.
int64_t Json::integer(int64_t low, int64_t high) const {
  const double value = node_->IsNumber() ? node_->GetDouble() : NAN;
  const bool fits =
      value == std::floor(value) && value >= static_cast<double>(low) && value <= static_cast<double>(high);
  if (!fits) expect(false, text("a whole number from {} to {}", low, high));
  return static_cast<int64_t>(value);
}

std::vector<int64_t> Json::integers(int64_t low, int64_t high) const {
  expect(is_list(), "a list");
  std::vector<int64_t> values;
  Json element(document_, *node_, "an entry of " + name_);
  for (const Node& node : node_->GetArray()) {
    element.node_ = &node;
    values.push_back(element.integer(low, high));
  }
  return values;
}

std::string_view Json::string() const {
  expect(is_string(), "a string");
  return characters(*node_);
}

}  // namespace shunt::checkpoint
