// Messages quote paths and files. Whatever those hold, a message is one line of printable UTF-8.
#include "checkpoint/loading.h"

namespace shunt::test {
namespace {

std::string repeated(const std::string& text, int count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

// `name` is the inside of a JSON string.
std::string message_for_model_type(const std::string& name) {
  const Folder folder;
  folder.write("config.json", R"({"model_type": ")" + name + "\"}");
  EXPECT_EQ(try_loading(folder.path()), SHUNT_ERROR_UNSUPPORTED);
  return shunt_last_error();
}

TEST(Message, EscapesCharactersThatSteerTheDisplay) {
  for (const std::string escape :
       {R"(\u0000)", R"(\u0009)", R"(\u000d)", R"(\u001b)", R"(\u007f)", R"(\u0085)", R"(\u009b)", R"(\u061c)",
        R"(\u200e)", R"(\u200f)", R"(\u2028)", R"(\u2029)", R"(\u202a)", R"(\u202e)", R"(\u2066)", R"(\u2069)"}) {
    const std::string name = "a" + escape + "b";
    EXPECT_NE(message_for_model_type(name).find("is \"" + name + "\", "), std::string::npos) << shunt_last_error();

    const Folder folder("olmoe");
    folder.write("model.safetensors", with_header("{\"" + name + "\": 3}"));
    EXPECT_STATUS(try_loading(folder.path()), SHUNT_ERROR_FILE, name + " is 3; it must be an object");
  }
}

TEST(Message, EscapesAShardsName) {
  const Folder folder("olmoe");
  folder.shard(1);
  folder.replace("model.safetensors.index.json", "shard-0", R"(\u001b[31mRED\nx)");
  EXPECT_STATUS(try_loading(folder.path()), SHUNT_ERROR_FILE, R"(/\u001b[31mRED\u000ax.safetensors: is missing)");
}

TEST(Message, EscapesBytesThatAreNotUtf8) {
  const Folder folder;
  // Latin-1, an overlong slash, a surrogate, and a character that lacks its last byte.
  EXPECT_STATUS(try_loading(folder.path("\xE8 \xC0\xAF \xED\xA0\x80 \xE2\x82")), SHUNT_ERROR_FILE,
                R"(/\xe8 \xc0\xaf \xed\xa0\x80 \xe2\x82: cannot be opened)");
}

TEST(Message, KeepsOrdinaryText) {
  const std::string name = "modèle 模型 نموذج 😀";
  EXPECT_NE(message_for_model_type(name).find(name), std::string::npos) << shunt_last_error();
  const Folder folder("olmoe");
  folder.configure("hidden_size", "\"" + name + "\"");
  EXPECT_STATUS(try_loading(folder.path()), SHUNT_ERROR_FILE, name);
}

TEST(Message, LosesWholeCharactersFromItsMiddleWhenTooLong) {
  for (const std::string character : {"é", "模", "😀", R"(\u202e)"}) {
    for (int shift = 0; shift < std::ssize(character); ++shift) {
      const std::string padding(shift, 'x');
      const std::string message = message_for_model_type(padding + repeated(character, 5000) + padding);
      EXPECT_LT(message.size(), 2048U);
      EXPECT_NE(
          replace_all(message, character, "").find("model_type is \"" + padding + "..." + padding + "\", a dense"),
          std::string::npos)
          << message;
    }
  }
}

}  // namespace
}  // namespace shunt::test
