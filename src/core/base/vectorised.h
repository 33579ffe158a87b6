// Marks a host function whose loops are worth compiling twice: for AVX2, and for any x86-64.
#pragma once

// The loader picks the clone before a sanitizer's runtime is up. Neither clone fuses or reorders, so the bits are
// equal.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
#define SHUNT_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define SHUNT_VECTORISED
#endif

// Picks lanes of two vectors by constant numbers. Before version 12, GCC has only its own spelling.
#ifdef __clang__
#define SHUNT_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUNT_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a){__VA_ARGS__})
#endif
