// The keys of a config, read as Python's transformers reads them.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "checkpoint/families.h"
#include "checkpoint/json.h"

namespace shunt::checkpoint {

// A key that is absent takes its default. One that is null, Python's None, switches its feature off. Every key asked
// for is remembered, so that the others can be checked at the end.
class ConfigKeys {
 public:
  explicit ConfigKeys(Json object) : object_(std::move(object)) {}

  const std::string& path() const { return object_.path(); }

  // Empty if the key is absent or null.
  std::optional<Json> given(const char* key);
  Json required(const char* key);
  // The first of several names for one number that is given. Refuses a config in which they differ.
  std::optional<Json> any_of(std::initializer_list<const char*> names);
  // From 1 to `high`. A size cannot be switched off.
  int32_t size(Setting<int32_t> setting, int64_t high);
  // From 0 to `high`.
  int32_t count(Setting<int32_t> setting, int64_t high);
  bool flag(Setting<bool> setting);
  // A positive number. Null gives `off`, and is refused without it.
  float factor(Setting<float> setting, std::optional<float> off = {});

  void for_each_unread(const std::function<void(std::string_view key, const Json& value)>& visit) const;

 private:
  std::optional<Json> find(const char* key, const char* alias = nullptr);

  Json object_;
  std::set<std::string_view> read_;
};

// Refuses what is not a positive number that F32 holds with room to spare.
float positive_factor(const Json& value);

}  // namespace shunt::checkpoint
