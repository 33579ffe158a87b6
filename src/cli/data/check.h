// Compares the library's results with the F64 reference, which lives with the tests and shares no code with it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "reference/product.h"
#include "support/library.h"

namespace shunt::cli {

using test::bytes_of;
using test::Encoded;
using test::Estimate;
using test::from_bytes;
using test::Table;
using test::to_bytes;

// Decodes dense rows of `width` elements.
Table decode(const Bytes& bytes, int64_t width, shunt_dtype dtype);

// These compare one row, and throw "wrong result: `what` ..." if it is wrong.

// Returns |got - expected| / |expected| in Euclidean norms.
double relative_error(const Table& got, const Table& expected);
// Every element must be within its own tolerance.
void check_elements(const Table& got, const Estimate& expected, const std::string& what);
// The relative error must be within `tolerance`. So must each element's error be, relative to the larger of the element
// and five times the row's root mean square. Returns the relative error.
double check_row(const Table& got, const Table& expected, double tolerance, const std::string& what);

// Throws unless every token of a layer's output is finite.
void check_finite(const Table& output);

// Picks up to `most` evenly spread indices below `count`, including the first and the last.
std::vector<int64_t> sample(int64_t count, int64_t most);

}  // namespace shunt::cli
