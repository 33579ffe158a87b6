/* Runs a layer of four experts on two ranks of one process, with weights and routing of the caller's own.
 * The weights are diagonal, and chosen so that expert e turns a row of ones into a row of e + 1. */
#include <shunt/capi.h>
#include <stdio.h>
#include <stdlib.h>

enum { kWidth = 128, kMatrix = kWidth * kWidth, kExperts = 4, kRanks = 2, kOwnExperts = kExperts / kRanks };

/* Everything that one rank's work reads or writes. It lies in pinned memory, which both the host and the GPU can
 * address. An engine keeps these in device memory. */
typedef struct {
  uint16_t gate[kOwnExperts][kMatrix], up[kOwnExperts][kMatrix], down[kOwnExperts][kMatrix]; /* BF16 */
  float x[kWidth], y[kWidth], shares[2];
  int32_t ids[2];
} Tensors;

typedef struct {
  shunt_context* context;
  shunt_mesh* mesh;
  shunt_plan* plan;
  shunt_sizes sizes;
  void *stream, *workspace;
  Tensors* tensors;
} Rank;

static void check(shunt_status status) {
  if (status == SHUNT_OK) return;
  fprintf(stderr, "%s: %s\n", shunt_status_name(status), shunt_last_error());
  exit(1);
}

static void make_diagonal(uint16_t* matrix, float value) {
  static float wide[kMatrix];
  for (int i = 0; i < kMatrix; i += kWidth + 1) wide[i] = value;
  check(shunt_weights_convert(wide, SHUNT_DTYPE_F32, kWidth, kWidth, SHUNT_FORMAT_BF16, matrix, NULL, NULL));
}

static Rank make_rank(int index, int first_choice, int second_choice) {
  /* With a GPU for each rank, set .device = index. Here the ranks share one, and so divide its SMs. */
  const shunt_context_desc share = {.struct_size = sizeof share, .sm_budget = 16};
  const shunt_mesh_desc place = {.struct_size = sizeof place, .rank = index, .num_ranks = kRanks};
  const shunt_moe_desc desc = {.struct_size = sizeof desc,
                               .max_tokens = 1,
                               .hidden = kWidth,
                               .intermediate = kWidth,
                               .num_experts = kExperts,
                               .top_k = 2,
                               .dtype = SHUNT_DTYPE_F32};
  Rank rank = {.sizes = {.struct_size = sizeof rank.sizes}};
  void* pinned;
  check(shunt_context_create(&share, &rank.context));
  check(shunt_mesh_create(rank.context, &place, &rank.mesh));
  check(shunt_moe_plan(rank.context, rank.mesh, &desc, &rank.plan));
  check(shunt_plan_get_sizes(rank.plan, &rank.sizes));
  check(shunt_stream_create(rank.context, &rank.stream));
  check(shunt_memory_allocate(rank.context, SHUNT_MEMORY_DEVICE, rank.sizes.workspace_bytes, &rank.workspace));
  check(shunt_memory_allocate(rank.context, SHUNT_MEMORY_PINNED_HOST, sizeof(Tensors), &pinned));

  Tensors* own = rank.tensors = pinned;
  for (int slot = 0; slot < kOwnExperts; ++slot) { /* a rank holds only its own experts' weights */
    make_diagonal(own->gate[slot], 16);
    make_diagonal(own->up[slot], 1.0f / 16);
    make_diagonal(own->down[slot], (float)(index * kOwnExperts + slot + 1));
  }
  for (int i = 0; i < kWidth; ++i) own->x[i] = 1;
  own->ids[0] = first_choice;
  own->ids[1] = second_choice;
  own->shares[0] = own->shares[1] = 0.5f;
  return rank;
}

static void queue_layer(const Rank* rank) {
  Tensors* own = rank->tensors;
  const shunt_weights gate = {.struct_size = sizeof gate, .data = own->gate};
  const shunt_weights up = {.struct_size = sizeof up, .data = own->up};
  const shunt_weights down = {.struct_size = sizeof down, .data = own->down};
  const shunt_moe_weights weights = {.struct_size = sizeof weights, .gate = &gate, .up = &up, .down = &down};
  const shunt_moe_args args = {.struct_size = sizeof args,
                               .num_tokens = 1,
                               .input = own->x,
                               .output = own->y,
                               .weights = &weights,
                               .ids = own->ids,
                               .route_weights = own->shares};
  check(shunt_moe_execute(rank->plan, &args, rank->workspace, rank->sizes.workspace_bytes, rank->stream));
}

int main(void) {
  /* Allocating may wait for the whole GPU, so every rank does it before any rank waits for a peer. */
  const Rank ranks[kRanks] = {make_rank(0, 0, 3), make_rank(1, 1, 0)};
  shunt_mesh* const meshes[kRanks] = {ranks[0].mesh, ranks[1].mesh};
  check(shunt_mesh_connect_local(meshes, kRanks));
  for (int r = 0; r < kRanks; ++r) queue_layer(&ranks[r]);

  int is_wrong = 0;
  for (int r = 0; r < kRanks; ++r) {
    check(shunt_stream_synchronize(ranks[r].context, ranks[r].stream));
    check(shunt_plan_poll(ranks[r].plan));
    const Tensors* own = ranks[r].tensors;
    printf("rank %d: y = %g %g ...\n", r, own->y[0], own->y[1]);
    for (int i = 0; i < kWidth; ++i) is_wrong |= own->y[i] != (float)(own->ids[0] + own->ids[1]) / 2 + 1;
  }
  for (int r = 0; r < kRanks; ++r) {
    shunt_plan_destroy(ranks[r].plan);
    shunt_mesh_destroy(ranks[r].mesh);
    shunt_context_destroy(ranks[r].context); /* its stream and its memory go with it */
  }
  return is_wrong;
}
