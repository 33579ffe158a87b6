/* From the installed library: the checkpoint in the current folder on two ranks, whose results an all-gather joins. */
#include <shunt/capi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) require(condition, #condition)
#define CHECK(call) require((call) == SHUNT_OK, #call)

enum { kRanks = 2, kTokens = 37, kHidden = 128, kRowBytes = 2 * kHidden };
static const int64_t kShards[kRanks] = {20, 17};
static const double kTolerance = 0.02; /* of a token, relative to its norm, as the checkpoints' README gives it */

typedef struct Rank {
  shunt_context* context;
  shunt_layer* layer;
  shunt_plan *moe, *gather;
  shunt_sizes sizes;
  void *stream, *workspace, *input, *output, *gathered;
} Rank;

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "failed: %s\nlast error: %s\n", what, shunt_last_error());
  exit(1);
}

static const void* read_hidden_states(const char* path) {
  shunt_tensor* tensor;
  shunt_tensor_view view = {.struct_size = sizeof view};
  CHECK(shunt_tensor_read(path, "hidden_states", &tensor));
  CHECK(shunt_tensor_get_view(tensor, &view));
  REQUIRE(view.num_dims == 2 && view.shape[0] == kTokens && view.shape[1] == kHidden);
  return view.data;
}

static shunt_mesh* prepare(Rank* rank, int32_t index, const shunt_checkpoint* checkpoint, const char* tokens) {
  shunt_mesh* mesh;
  const shunt_context_desc share = {.struct_size = sizeof share, .sm_budget = 16};
  const shunt_mesh_desc place = {.struct_size = sizeof place, .rank = index, .num_ranks = kRanks};
  const shunt_layer_desc experts = {.struct_size = sizeof experts, .rank = index, .num_ranks = kRanks};
  CHECK(shunt_context_create(&share, &rank->context));
  CHECK(shunt_mesh_create(rank->context, &place, &mesh));
  CHECK(shunt_layer_load(rank->context, checkpoint, &experts, &rank->layer));

  shunt_moe_desc moe = {.struct_size = sizeof moe};
  CHECK(shunt_checkpoint_describe(checkpoint, 0, &moe));
  moe.max_tokens = -1;
  REQUIRE(shunt_moe_plan(rank->context, mesh, &moe, &rank->moe) == SHUNT_ERROR_INVALID_ARGUMENT);
  REQUIRE(strstr(shunt_last_error(), "max_tokens") != NULL);
  moe.max_tokens = kShards[0];
  CHECK(shunt_moe_plan(rank->context, mesh, &moe, &rank->moe));

  const int64_t shape[] = {kShards[index], kHidden};
  const shunt_all_gather_desc gather = {
      .struct_size = sizeof gather, .shape = shape, .num_dims = 2, .shard_lengths = kShards, .element_bytes = 2};
  CHECK(shunt_all_gather_plan(rank->context, mesh, &gather, &rank->gather));

  const size_t bytes = kShards[index] * kRowBytes;
  rank->sizes.struct_size = sizeof rank->sizes;
  CHECK(shunt_plan_get_sizes(rank->moe, &rank->sizes));
  CHECK(shunt_memory_allocate(rank->context, SHUNT_MEMORY_DEVICE, rank->sizes.workspace_bytes, &rank->workspace));
  CHECK(shunt_memory_allocate(rank->context, SHUNT_MEMORY_DEVICE, bytes, &rank->input));
  CHECK(shunt_memory_allocate(rank->context, SHUNT_MEMORY_DEVICE, bytes, &rank->output));
  CHECK(shunt_memory_allocate(rank->context, SHUNT_MEMORY_DEVICE, kTokens * kRowBytes, &rank->gathered));
  CHECK(shunt_stream_create(rank->context, &rank->stream));
  CHECK(shunt_memory_copy(rank->context, rank->input, tokens + index * kShards[0] * kRowBytes, bytes, rank->stream));
  return mesh;
}

static void queue(const Rank* rank, int32_t index) {
  shunt_moe_args moe = {
      .struct_size = sizeof moe, .num_tokens = kShards[index], .input = rank->input, .output = rank->output};
  const shunt_all_gather_args gather = {.struct_size = sizeof gather, .input = rank->output, .output = rank->gathered};
  CHECK(shunt_layer_get_weights(rank->layer, &moe.weights));
  CHECK(shunt_moe_execute(rank->moe, &moe, rank->workspace, rank->sizes.workspace_bytes, rank->stream));
  CHECK(shunt_all_gather_execute(rank->gather, &gather, rank->stream));
}

static void compare(const Rank* rank, const char* expected) {
  static uint16_t result[kTokens][kHidden];
  CHECK(shunt_memory_copy(rank->context, result, rank->gathered, sizeof result, rank->stream));
  CHECK(shunt_stream_synchronize(rank->context, rank->stream));
  CHECK(shunt_plan_poll(rank->moe));
  for (int token = 0; token < kTokens; ++token) {
    double error = 0, norm = 0;
    for (int i = 0; i < kHidden; ++i, expected += sizeof(float)) {
      const uint32_t bits = (uint32_t)result[token][i] << 16;
      float given, wanted;
      memcpy(&given, &bits, sizeof given);
      memcpy(&wanted, expected, sizeof wanted);
      error += (given - wanted) * (given - wanted);
      norm += wanted * wanted;
    }
    REQUIRE(error < kTolerance * kTolerance * norm);
  }
}

int main(void) {
  static Rank ranks[kRanks];
  shunt_mesh* meshes[kRanks];
  shunt_checkpoint* checkpoint;
  CHECK(shunt_checkpoint_open(".", &checkpoint));
  const void* tokens = read_hidden_states("input.safetensors");
  for (int32_t index = 0; index < kRanks; ++index) meshes[index] = prepare(&ranks[index], index, checkpoint, tokens);
  CHECK(shunt_mesh_connect_local(meshes, kRanks));
  for (int32_t index = 0; index < kRanks; ++index) queue(&ranks[index], index);
  for (int32_t index = 0; index < kRanks; ++index) compare(&ranks[index], read_hidden_states("expected.safetensors"));
  puts("both ranks are right");
  return 0;
}
