#include "checkpoint/config_keys.h"

#include "checkpoint/files.h"

namespace shunt::checkpoint {

std::optional<Json> ConfigKeys::find(const char* key) {
  if (key == nullptr) return std::nullopt;
  read_.insert(key);
  return object_.find(key);
}

std::optional<Json> ConfigKeys::given(const char* key) {
  std::optional<Json> value = find(key);
  return value && !value->is_null() ? value : std::nullopt;
}

int32_t ConfigKeys::size(Setting<int32_t> setting, int64_t high) {
  const std::optional<Json> value = find(setting.key);
  return value ? static_cast<int32_t>(value->integer(1, high)) : setting.value;
}

int32_t ConfigKeys::count(Setting<int32_t> setting, int64_t high) {
  const std::optional<Json> value = find(setting.key);
  if (!value) return setting.value;
  return value->is_null() ? 0 : static_cast<int32_t>(value->integer(0, high));
}

bool ConfigKeys::flag(Setting<bool> setting) {
  const std::optional<Json> value = find(setting.key);
  return value ? !value->is_null() && value->boolean() : setting.value;
}

float ConfigKeys::factor(Setting<float> setting, std::optional<float> off) {
  const std::optional<Json> value = find(setting.key);
  if (!value) return setting.value;
  if (off && (value->is_null() || value->number() == *off)) return *off;
  const double number = value->number();
  if (number < 1e-30 || number > 1e30)
    damaged(path(), "{} is {}; it must be from 1e-30 to 1e30", value->name(), number);
  return static_cast<float>(number);
}

void ConfigKeys::for_each_unread(const std::function<void(std::string_view, const Json&)>& visit) const {
  object_.for_each_member([&](std::string_view key, const Json& value) {
    if (!read_.contains(key)) visit(key, value);
  });
}

}  // namespace shunt::checkpoint
