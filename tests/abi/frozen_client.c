/* A C99 program written against the 1.0 header. It must keep building and running with every later library. */
#include <stdio.h>
#include <stdlib.h>

#include "frozen/capi.h"

enum { kWidth = 16, kExperts = 2, kTokens = 2 };

#define CHECK(call) check((call), #call)

static void check(shunt_status status, const char* call) {
  if (status == SHUNT_OK) return;
  fprintf(stderr, "%s: %s: %s\n", call, shunt_status_name(status), shunt_last_error());
  exit(EXIT_FAILURE);
}

/* The context frees it. */
static void* allocate(shunt_context* context, size_t bytes) {
  void* memory = NULL;
  CHECK(shunt_memory_allocate(context, SHUNT_MEMORY_DEVICE, bytes, &memory));
  return memory;
}

static void* upload(shunt_context* context, const void* source, size_t bytes) {
  void* memory = allocate(context, bytes);
  CHECK(shunt_memory_copy(context, memory, source, bytes, NULL));
  CHECK(shunt_stream_synchronize(context, NULL));
  return memory;
}

/* Expert e's matrix is the identity times diagonals[e]. */
static shunt_weights diagonal_weights(shunt_context* context, const float diagonals[kExperts]) {
  float values[kExperts][kWidth][kWidth] = {{{0}}};
  uint16_t codes[kExperts][kWidth][kWidth];
  shunt_weights weights = {.struct_size = sizeof weights, .format = SHUNT_FORMAT_BF16};
  for (int expert = 0; expert < kExperts; ++expert) {
    for (int i = 0; i < kWidth; ++i) values[expert][i][i] = diagonals[expert];
    CHECK(shunt_weights_convert(values[expert], SHUNT_DTYPE_F32, kWidth, kWidth, weights.format, codes[expert], NULL,
                                NULL));
  }
  weights.data = upload(context, codes, sizeof codes);
  return weights;
}

int main(void) {
  shunt_context* context = NULL;
  CHECK(shunt_context_create(NULL, &context));

  const shunt_moe_desc desc = {.struct_size = sizeof desc,
                               .max_tokens = kTokens,
                               .hidden = kWidth,
                               .intermediate = kWidth,
                               .num_experts = kExperts,
                               .top_k = 1,
                               .dtype = SHUNT_DTYPE_F32};
  shunt_plan* plan = NULL;
  shunt_sizes sizes = {.struct_size = sizeof sizes};
  CHECK(shunt_moe_plan(context, NULL, &desc, &plan));
  CHECK(shunt_plan_get_sizes(plan, &sizes));

  /* silu(16) / 16 is 1 in BF16, so a token of ones becomes its weight times its expert's last diagonal. */
  const shunt_weights gate = diagonal_weights(context, (float[]){16, 16});
  const shunt_weights up = diagonal_weights(context, (float[]){0.0625F, 0.0625F});
  const shunt_weights down = diagonal_weights(context, (float[]){2, 3});
  const shunt_moe_weights weights = {.struct_size = sizeof weights, .gate = &gate, .up = &up, .down = &down};
  const int32_t ids[kTokens] = {1, 0};
  const float route_weights[kTokens] = {0.5F, 4};
  const float expected[kTokens] = {1.5F, 8};
  float rows[kTokens * kWidth];
  for (int i = 0; i < kTokens * kWidth; ++i) rows[i] = 1;

  const shunt_moe_args args = {.struct_size = sizeof args,
                               .num_tokens = kTokens,
                               .input = upload(context, rows, sizeof rows),
                               .output = allocate(context, sizeof rows),
                               .weights = &weights,
                               .ids = upload(context, ids, sizeof ids),
                               .route_weights = upload(context, route_weights, sizeof route_weights)};
  CHECK(shunt_moe_execute(plan, &args, allocate(context, sizes.workspace_bytes), sizes.workspace_bytes, NULL));
  CHECK(shunt_memory_copy(context, rows, args.output, sizeof rows, NULL));
  CHECK(shunt_stream_synchronize(context, NULL));
  CHECK(shunt_plan_poll(plan));
  shunt_plan_destroy(plan);
  shunt_context_destroy(context);

  for (int i = 0; i < kTokens * kWidth; ++i) {
    if (rows[i] == expected[i / kWidth]) continue;
    fprintf(stderr, "element %d is %g, not %g\n", i, rows[i], expected[i / kWidth]);
    return EXIT_FAILURE;
  }
  return shunt_version() >= SHUNT_VERSION ? EXIT_SUCCESS : EXIT_FAILURE;
}
