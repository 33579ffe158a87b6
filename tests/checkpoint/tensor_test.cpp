// Files of one tensor.
#include <sys/resource.h>
#include <sys/stat.h>

#include "arguments/probe.h"
#include "checkpoint/folder.h"
#include "support/allocations.h"
#include "support/random.h"

namespace shunt::test {
namespace {

shunt_tensor_view view_of(const SavedTensor& tensor, shunt_dtype dtype) {
  return sized<shunt_tensor_view>({.data = tensor.bytes.data(),
                                   .shape = tensor.shape.data(),
                                   .num_dims = static_cast<int32_t>(tensor.shape.size()),
                                   .dtype = dtype});
}

TEST(Tensor, ComesBackAsWritten) {
  const Folder folder;
  const std::string path = folder.path("été 1.safetensors");
  const std::string name = "a \"quoted\" name";
  for (const shunt_dtype dtype : kDtypes) {
    for (const SavedTensor& tensor :
         {saved(Random().table(6, 5, dtype), dtype, {2, 3, 5}), saved(Table(0, 5), dtype)}) {
      const shunt_tensor_view written = view_of(tensor, dtype);
      REQUIRE_OK(shunt_tensor_write(path.c_str(), name.c_str(), &written));
      EXPECT_EQ(serialize(read_tensors(path)), serialize({{name, tensor}}));

      shunt_tensor* read = nullptr;
      REQUIRE_OK(shunt_tensor_read(path.c_str(), name.c_str(), &read));
      const Handle<shunt_tensor, shunt_tensor_destroy> owner(read);
      folder.write("été 1.safetensors", "");  // the tensor no longer needs it
      auto view = sized<shunt_tensor_view>();
      REQUIRE_OK(shunt_tensor_get_view(read, &view));
      const auto* data = static_cast<const uint8_t*>(view.data);
      EXPECT_EQ(view.dtype, dtype);
      EXPECT_EQ(std::vector(view.shape, view.shape + view.num_dims), tensor.shape);
      EXPECT_EQ(Bytes(data, data + tensor.bytes.size()), tensor.bytes);
    }
  }
}

TEST(Tensor, FailedWriteLeavesTheOldFile) {
  const Folder folder;
  folder.write("y", "old");
  const SavedTensor tensor = saved(Table(100, 100), SHUNT_DTYPE_F32);
  const shunt_tensor_view view = view_of(tensor, SHUNT_DTYPE_F32);

  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{1000, usual.rlim_max};
  ::setrlimit(RLIMIT_FSIZE, &small);
  const shunt_status status = shunt_tensor_write(folder.path("y").c_str(), "t", &view);
  ::setrlimit(RLIMIT_FSIZE, &usual);

  EXPECT_STATUS(status, SHUNT_ERROR_FILE, "y: cannot be written");
  EXPECT_EQ(folder.read("y"), "old");
  EXPECT_EQ(folder.list(), std::vector<std::string>{"y"});
}

TEST(Tensor, WritingKeepsLinksAndModes) {
  const Folder folder;
  folder.write("real", "old");
  folder.link("link", "real");
  ::chmod(folder.path("real").c_str(), 0640);
  const SavedTensor tensor = saved(Table(1, 2), SHUNT_DTYPE_F32);
  const shunt_tensor_view view = view_of(tensor, SHUNT_DTYPE_F32);
  EXPECT_OK(shunt_tensor_write(folder.path("link").c_str(), "t", &view));
  EXPECT_EQ(read_tensors(folder.path("real")).at("t").shape, tensor.shape);
  struct stat status{};
  ::stat(folder.path("real").c_str(), &status);
  EXPECT_EQ(status.st_mode & 0777, 0640U);
  EXPECT_STATUS(shunt_tensor_write(folder.path().c_str(), "t", &view), SHUNT_ERROR_FILE, "Is a directory");
}

TEST(Tensor, RefusesBadArguments) {
  const Folder folder;
  const std::string file = folder.path("x");
  SavedTensor tensor = saved(Table(2, 2), SHUNT_DTYPE_BF16);
  shunt_tensor_view fields = view_of(tensor, SHUNT_DTYPE_BF16);
  const shunt_tensor_view* view = &fields;
  const char* path = file.c_str();
  const char* name = "t";
  const auto write = [&] { return shunt_tensor_write(path, name, view); };
  const Probe writing(write);
  writing.refuses("path", path, {nullptr, ""});
  writing.refuses("name", name, {nullptr, "", "\xFF", "cut \xF0", "__metadata__"});
  writing.structure("view", view);
  writing.refuses("view.data", fields.data, {nullptr});
  writing.pointer("view.shape", fields.shape, alignof(int64_t));
  writing.refuses("view.shape", tensor.shape[0], {-1, int64_t{1} << 52, INT64_MAX});
  writing.range("view.num_dims", fields.num_dims, 0, SHUNT_MAX_DIMS);
  writing.range("view.dtype", fields.dtype, 0, SHUNT_DTYPE_F32);
  expect_to_survive_failing_allocations(write);
  EXPECT_EQ(folder.list(), std::vector<std::string>{"x"});

  const auto read = [&] {
    shunt_tensor* held = nullptr;
    const shunt_status status = shunt_tensor_read(path, name, &held);
    shunt_tensor_destroy(held);
    return status;
  };
  Probe(read).refuses("path", path, {nullptr, ""});
  Probe(read).refuses("name", name, {nullptr, ""});
  expect_to_survive_failing_allocations(read);
  EXPECT_INVALID(shunt_tensor_read(path, name, nullptr), "tensor");
  EXPECT_INVALID(shunt_tensor_get_view(nullptr, &fields), "tensor");
  name = "u";
  EXPECT_STATUS(read(), SHUNT_ERROR_FILE, "x: has no tensor named u, only t");
  folder.write("x", serialize({{"u", {"I64", {1}, Bytes(8)}}}));
  EXPECT_STATUS(read(), SHUNT_ERROR_UNSUPPORTED, "x: u is I64");
}

TEST(Tensor, OfIdsIsReadFromAnyIntegerType) {
  const Folder folder;
  const std::string path = folder.path("ids");
  std::vector<int32_t> ids(2);
  const auto read = [&](const SavedTensor& tensor, int64_t count = 2) {
    folder.write("ids", serialize({{"t", tensor}}, 1));
    return shunt_tensor_read_ids(path.c_str(), "t", ids.data(), count);
  };
  const Bytes narrow = {7, 0, 0, 0, 1, 2, 0, 0};
  for (const SavedTensor& tensor : {SavedTensor{"I32", {2}, narrow},
                                    {"U32", {1, 2}, narrow},
                                    {"I64", {2}, {7, 0, 0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0}}}) {
    ids = {0, 0};
    EXPECT_OK(read(tensor));
    EXPECT_EQ(ids, (std::vector<int32_t>{7, 513})) << tensor.type;
  }
  EXPECT_INVALID(read({"I32", {2}, narrow}, 1), "the count of ids must be 1");
  EXPECT_STATUS(read({"F32", {2}, narrow}), SHUNT_ERROR_UNSUPPORTED, "t is F32");
  EXPECT_STATUS(read({"I32", {2}, Bytes(8, 0xFF)}), SHUNT_ERROR_FILE, "element 0 of t is -1");
  EXPECT_STATUS(read({"I64", {1}, narrow}, 1), SHUNT_ERROR_FILE, "it must be from 0 to 2147483647");
  EXPECT_INVALID(shunt_tensor_read_ids(path.c_str(), "t", nullptr, 1), "ids is null");
}

}  // namespace
}  // namespace shunt::test
