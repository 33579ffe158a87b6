/* Runs a checkpoint's first MoE layer without linking to Shunt, as an engine does for which it is optional. */
#include <dlfcn.h>
#include <shunt/capi.h>
#include <stdio.h>
#include <stdlib.h>

static void* library;

static void* find(const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol != NULL) return symbol;
  fprintf(stderr, "%s\n", dlerror());
  exit(1);
}

/* The header gives each function's type, and the library its address. An engine looks each one up once. */
#define CALL(function) ((__typeof__(function)*)find(#function))

static void check(shunt_status status) {
  if (status == SHUNT_OK) return;
  fprintf(stderr, "%s\n", CALL(shunt_last_error)());
  exit(1);
}

static void run_layer(shunt_context* context, const shunt_checkpoint* checkpoint) {
  shunt_checkpoint_info model = {.struct_size = sizeof model};
  check(CALL(shunt_checkpoint_get_info)(checkpoint, &model));
  shunt_layer* layer;
  const shunt_layer_desc which = {.struct_size = sizeof which, .layer = model.first_moe_layer};
  check(CALL(shunt_layer_load)(context, checkpoint, &which, &layer));

  shunt_moe_desc desc = {.struct_size = sizeof desc};
  check(CALL(shunt_checkpoint_describe)(checkpoint, which.layer, &desc));
  desc.max_tokens = 1;
  desc.dtype = SHUNT_DTYPE_F32;
  shunt_plan* plan;
  shunt_sizes sizes = {.struct_size = sizeof sizes};
  check(CALL(shunt_moe_plan)(context, NULL, &desc, &plan));
  check(CALL(shunt_plan_get_sizes)(plan, &sizes));

  void *workspace, *token;
  check(CALL(shunt_memory_allocate)(context, SHUNT_MEMORY_DEVICE, sizes.workspace_bytes, &workspace));
  check(CALL(shunt_memory_allocate)(context, SHUNT_MEMORY_PINNED_HOST, 2 * desc.hidden * sizeof(float), &token));
  float *x = token, *y = x + desc.hidden;
  for (int64_t i = 0; i < desc.hidden; ++i) x[i] = (float)(i % 17) / 8 - 1;

  shunt_moe_args args = {.struct_size = sizeof args, .num_tokens = 1, .input = x, .output = y};
  check(CALL(shunt_layer_get_weights)(layer, &args.weights));
  check(CALL(shunt_moe_execute)(plan, &args, workspace, sizes.workspace_bytes, NULL));
  check(CALL(shunt_stream_synchronize)(context, NULL));
  check(CALL(shunt_plan_poll)(plan));
  printf("y[0] = %g %g %g ...\n", y[0], y[1], y[2]);

  check(CALL(shunt_memory_free)(context, token));
  check(CALL(shunt_memory_free)(context, workspace));
  CALL(shunt_plan_destroy)(plan);
  CALL(shunt_layer_destroy)(layer);
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    fprintf(stderr, "usage: %s MODEL_DIR [LIBRARY]\n", argv[0]);
    return 2;
  }
  library = dlopen(argc == 3 ? argv[2] : "libshunt.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == NULL) {
    fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  if (CALL(shunt_version)() < SHUNT_VERSION) {
    fprintf(stderr, "the library is older than the header that this program was built with\n");
    return 1;
  }

  shunt_context* context;
  shunt_checkpoint* checkpoint;
  check(CALL(shunt_context_create)(NULL, &context));
  check(CALL(shunt_checkpoint_open)(argv[1], &checkpoint));
  run_layer(context, checkpoint);
  CALL(shunt_checkpoint_destroy)(checkpoint);
  CALL(shunt_context_destroy)(context);
  return 0;
}
