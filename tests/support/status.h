// Calling the C API from a test: sized structs, owned handles and checked statuses.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string_view>

#include "capi.h"

namespace shunt::test {

// Sets `struct_size`: sized<shunt_mesh_desc>({.rank = 1, .num_ranks = 2}).
template <class T>
T sized(T value = {}) {
  value.struct_size = sizeof value;
  return value;
}

template <auto Destroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    Destroy(handle);
  }
};

template <class T, auto Destroy>
using Handle = std::unique_ptr<T, Destroyer<Destroy>>;

using Context = Handle<shunt_context, shunt_context_destroy>;
using Mesh = Handle<shunt_mesh, shunt_mesh_destroy>;
using Graph = Handle<shunt_graph, shunt_graph_destroy>;
using Event = Handle<shunt_event, shunt_event_destroy>;

// Also requires that a failure's message contains `fragment`.
testing::AssertionResult has_status(shunt_status got, shunt_status expected, std::string_view fragment = {});

// Throws unless the status is SHUNT_OK, which fails the test from any depth.
void require_ok(shunt_status status, const char* call);

}  // namespace shunt::test

#define REQUIRE_OK(...) ::shunt::test::require_ok((__VA_ARGS__), #__VA_ARGS__)
#define EXPECT_OK(...) EXPECT_TRUE(::shunt::test::has_status((__VA_ARGS__), SHUNT_OK))
#define EXPECT_STATUS(call, status, fragment) EXPECT_TRUE(::shunt::test::has_status((call), (status), (fragment)))
#define EXPECT_INVALID(call, fragment) EXPECT_STATUS(call, SHUNT_ERROR_INVALID_ARGUMENT, fragment)
