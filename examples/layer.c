/* Runs the first MoE layer of a Hugging Face checkpoint on four made-up tokens. */
#include <shunt/capi.h>
#include <stdio.h>
#include <stdlib.h>

static void check(shunt_status status) {
  if (status == SHUNT_OK) return;
  fprintf(stderr, "%s: %s\n", shunt_status_name(status), shunt_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s MODEL_DIR\n", argv[0]);
    return 2;
  }
  shunt_context* context; /* a Hopper GPU if there is one, else the CPU */
  shunt_checkpoint* checkpoint;
  shunt_checkpoint_info model = {.struct_size = sizeof model};
  check(shunt_context_create(NULL, &context));
  check(shunt_checkpoint_open(argv[1], &checkpoint));
  check(shunt_checkpoint_get_info(checkpoint, &model));

  shunt_layer* layer;
  shunt_layer_desc which = {.struct_size = sizeof which, .layer = model.first_moe_layer};
  check(shunt_layer_load(context, checkpoint, &which, &layer));

  shunt_plan* plan; /* one plan serves every layer, and any batch up to max_tokens */
  shunt_moe_desc desc = {.struct_size = sizeof desc};
  shunt_sizes sizes = {.struct_size = sizeof sizes};
  check(shunt_checkpoint_describe(checkpoint, which.layer, &desc));
  desc.max_tokens = 4;
  desc.dtype = SHUNT_DTYPE_F32;
  check(shunt_moe_plan(context, NULL, &desc, &plan));
  check(shunt_plan_get_sizes(plan, &sizes));

  void *workspace, *tokens; /* both the host and the GPU can address pinned memory */
  const size_t count = (size_t)(desc.max_tokens * desc.hidden);
  check(shunt_memory_allocate(context, SHUNT_MEMORY_DEVICE, sizes.workspace_bytes, &workspace));
  check(shunt_memory_allocate(context, SHUNT_MEMORY_PINNED_HOST, 2 * count * sizeof(float), &tokens));
  float *x = tokens, *y = x + count;
  for (size_t i = 0; i < count; ++i) x[i] = (float)(i % 17) / 8 - 1;

  shunt_moe_args args = {.struct_size = sizeof args, .num_tokens = desc.max_tokens, .input = x, .output = y};
  check(shunt_layer_get_weights(layer, &args.weights));
  check(shunt_moe_execute(plan, &args, workspace, sizes.workspace_bytes, NULL));
  check(shunt_stream_synchronize(context, NULL));
  check(shunt_plan_poll(plan));
  printf("%s, top %d of %d experts: y[0] = %g %g %g ...\n", model.model_type, desc.top_k, desc.num_experts, y[0], y[1],
         y[2]);

  check(shunt_memory_free(context, tokens));
  check(shunt_memory_free(context, workspace));
  shunt_plan_destroy(plan);
  shunt_layer_destroy(layer);
  shunt_checkpoint_destroy(checkpoint);
  shunt_context_destroy(context);
  return 0;
}
