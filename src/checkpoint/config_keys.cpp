#include "checkpoint/config_keys.h"

#include "checkpoint/files.h"

namespace shunt::checkpoint {

namespace {

[[noreturn]] void refuse_both(const Json& first, const Json& second) {
  damaged(first.path(), "{} is {}, but {} is {}", first.name(), first.shown(), second.name(), second.shown());
}

}  // namespace

std::optional<Json> ConfigKeys::find(const char* key, const char* alias) {
  if (key == nullptr) return std::nullopt;
  read_.insert(key);
  std::optional<Json> value = object_.find(key);
  if (alias == nullptr) return value;
  read_.insert(alias);
  std::optional<Json> other = object_.find(alias);
  if (value && other && value->shown() != other->shown()) refuse_both(*value, *other);
  return value ? value : other;
}

std::optional<Json> ConfigKeys::given(const char* key) {
  std::optional<Json> value = find(key);
  return value && !value->is_null() ? value : std::nullopt;
}

Json ConfigKeys::required(const char* key) {
  read_.insert(key);
  return object_.at(key);
}

std::optional<Json> ConfigKeys::any_of(std::initializer_list<const char*> names) {
  std::optional<Json> first;
  for (const char* name : names) {
    const std::optional<Json> value = given(name);
    if (value && first && value->number() != first->number()) refuse_both(*first, *value);
    if (!first) first = value;
  }
  return first;
}

int32_t ConfigKeys::size(Setting<int32_t> setting, int64_t high) {
  const std::optional<Json> value = find(setting.key, setting.alias);
  return value ? static_cast<int32_t>(value->integer(1, high)) : setting.value;
}

int32_t ConfigKeys::count(Setting<int32_t> setting, int64_t high) {
  const std::optional<Json> value = find(setting.key, setting.alias);
  if (!value) return setting.value;
  return value->is_null() ? 0 : static_cast<int32_t>(value->integer(0, high));
}

bool ConfigKeys::flag(Setting<bool> setting) {
  const std::optional<Json> value = find(setting.key, setting.alias);
  return value ? !value->is_null() && value->boolean() : setting.value;
}

float ConfigKeys::factor(Setting<float> setting, std::optional<float> off) {
  const std::optional<Json> value = find(setting.key, setting.alias);
  if (!value) return setting.value;
  if (off && (value->is_null() || value->number() == *off)) return *off;
  return positive_factor(*value);
}

void ConfigKeys::for_each_unread(const std::function<void(std::string_view, const Json&)>& visit) const {
  object_.for_each_member([&](std::string_view key, const Json& value) {
    if (!read_.contains(key)) visit(key, value);
  });
}

float positive_factor(const Json& value) {
  const double number = value.number();
  if (number < 1e-30 || number > 1e30) {
    damaged(value.path(), "{} is {}; it must be from 1e-30 to 1e30", value.name(), number);
  }
  return static_cast<float>(number);
}

}  // namespace shunt::checkpoint
