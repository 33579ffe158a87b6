#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>
#include <new>
#include <string_view>

#include "api/guard.h"

namespace {

// The buffer is fixed, so that running out of memory can be reported too.
thread_local std::array<char, 2048> last_error{};

// Unicode's control characters, its line and paragraph separators, and the characters that steer bidirectional text.
bool steers_display(unsigned code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || code == 0x061C || code == 0x200E || code == 0x200F ||
         (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

// Visits the UTF-8 of each character. A character that steers the display, or a byte that belongs to no character,
// comes as an escape.
template <class Visit>
void for_each_printable(std::string_view message, const Visit& visit) {
  while (!message.empty()) {
    rapidjson::MemoryStream stream(message.data(), message.size());
    unsigned code = 0;
    const bool is_valid = rapidjson::UTF8<>::Decode(stream, &code);
    const size_t bytes = is_valid ? stream.Tell() : 1;
    if (is_valid && !steers_display(code)) {
      visit(message.substr(0, bytes));
    } else {
      std::array<char, 16> escape{};
      std::snprintf(escape.data(), escape.size(), is_valid ? "\\u%04x" : "\\x%02x",
                    is_valid ? code : static_cast<unsigned char>(message[0]));
      visit(escape.data());
    }
    message.remove_prefix(bytes);
  }
}

// Every message passes through here, and may quote a file or a peer. It becomes one line of printable UTF-8. One that
// is too long loses its middle, because it starts with the subject and ends with the cause.
shunt_status record(shunt_status status, std::string_view message) noexcept {
  constexpr size_t kEndBytes = 1000;
  constexpr std::string_view kGap = "...";
  static_assert(2 * kEndBytes + kGap.size() < sizeof last_error);

  size_t total = 0;
  for_each_printable(message, [&](std::string_view character) { total += character.size(); });
  char* out = last_error.data();
  size_t end = 0;
  for_each_printable(message, [&](std::string_view character) {
    const size_t begin = end;
    end += character.size();
    if (total < last_error.size() || end <= kEndBytes || begin >= total - kEndBytes) {
      out = std::ranges::copy(character, out).out;
    } else if (begin <= kEndBytes) {
      out = std::ranges::copy(kGap, out).out;
    }
  });
  *out = '\0';
  return status;
}

}  // namespace

shunt_status shunt::api::record_current_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return record(SHUNT_ERROR_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return record(SHUNT_ERROR_INTERNAL, error.what());
  } catch (...) {
    return record(SHUNT_ERROR_INTERNAL, "a callback threw an exception");
  }
}

int32_t shunt_version(void) { return SHUNT_VERSION; }

const char* shunt_last_error(void) { return last_error.data(); }

const char* shunt_status_name(shunt_status status) {
  switch (status) {
    case SHUNT_OK: return "SHUNT_OK";
    case SHUNT_ERROR_INVALID_ARGUMENT: return "SHUNT_ERROR_INVALID_ARGUMENT";
    case SHUNT_ERROR_UNSUPPORTED: return "SHUNT_ERROR_UNSUPPORTED";
    case SHUNT_ERROR_OUT_OF_MEMORY: return "SHUNT_ERROR_OUT_OF_MEMORY";
    case SHUNT_ERROR_FILE: return "SHUNT_ERROR_FILE";
    case SHUNT_ERROR_BACKEND: return "SHUNT_ERROR_BACKEND";
    case SHUNT_ERROR_MISMATCH: return "SHUNT_ERROR_MISMATCH";
    case SHUNT_ERROR_BAD_INPUT: return "SHUNT_ERROR_BAD_INPUT";
    case SHUNT_ERROR_OVERFLOW: return "SHUNT_ERROR_OVERFLOW";
    case SHUNT_ERROR_TIMEOUT: return "SHUNT_ERROR_TIMEOUT";
    case SHUNT_ERROR_ABORTED: return "SHUNT_ERROR_ABORTED";
    case SHUNT_ERROR_INTERNAL: return "SHUNT_ERROR_INTERNAL";
    default: return "unknown status";
  }
}
