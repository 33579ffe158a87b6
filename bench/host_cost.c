/* Prints what one shunt_moe_execute costs the calling thread, outside a graph, for the served FP8 layer on one rank.
 *
 *     host_cost HIDDEN INTERMEDIATE EXPERTS TOP_K SHARED_INTERMEDIATE
 *
 * The host reads no tensor, so they are all zero. */
#define _POSIX_C_SOURCE 199309L /* NOLINT(bugprone-reserved-identifier): asks for clock_gettime */

#include <shunt/capi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* A round is short enough that the driver's queue never fills, so no call waits for the GPU. */
enum { kMostTokens = 16, kCallsInRound = 16, kRounds = 31 };

static shunt_context* context;

static void check(shunt_status status) {
  if (status == SHUNT_OK) return;
  fprintf(stderr, "%s: %s\n", shunt_status_name(status), shunt_last_error());
  exit(1);
}

static void* zeros(size_t bytes) {
  void* memory = NULL;
  check(shunt_memory_allocate(context, SHUNT_MEMORY_DEVICE, bytes, &memory));
  check(shunt_memory_fill(context, memory, 0, bytes, NULL));
  return memory;
}

static shunt_weights fp8_matrices(size_t count, int64_t n, int64_t k) {
  size_t data_bytes = 0;
  size_t scale_bytes = 0;
  check(shunt_weights_query_bytes(SHUNT_FORMAT_FP8, n, k, &data_bytes, &scale_bytes));
  return (shunt_weights){.struct_size = sizeof(shunt_weights),
                         .data = zeros(count * data_bytes),
                         .scales = zeros(count * scale_bytes),
                         .format = SHUNT_FORMAT_FP8};
}

static double now_microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int ascending(const void* left, const void* right) {
  const double difference = *(const double*)left - *(const double*)right;
  return (difference > 0) - (difference < 0);
}

static void print_costs(shunt_plan* plan, shunt_moe_args args) {
  shunt_sizes sizes = {.struct_size = sizeof sizes};
  check(shunt_plan_get_sizes(plan, &sizes));
  void* workspace = zeros(sizes.workspace_bytes);
  void* stream = NULL;
  check(shunt_stream_create(context, &stream));
  check(shunt_stream_synchronize(context, NULL));

  puts("| Tokens | Median us | Least | Most |\n|--:|--:|--:|--:|");
  for (args.num_tokens = 1; args.num_tokens <= kMostTokens; args.num_tokens *= 2) {
    double costs[kRounds];
    for (int round = -1; round < kRounds; ++round) { /* The first round loads the kernels, and does not count. */
      const double start = now_microseconds();
      for (int call = 0; call < kCallsInRound; ++call) {
        check(shunt_moe_execute(plan, &args, workspace, sizes.workspace_bytes, stream));
      }
      if (round >= 0) costs[round] = (now_microseconds() - start) / kCallsInRound;
      check(shunt_stream_synchronize(context, stream));
    }
    check(shunt_plan_poll(plan));
    qsort(costs, kRounds, sizeof *costs, ascending);
    printf("| %d | %.1f | %.1f | %.1f |\n", (int)args.num_tokens, costs[kRounds / 2], costs[0], costs[kRounds - 1]);
  }
}

int main(int argc, char** argv) {
  if (argc != 6) {
    fputs("usage: host_cost HIDDEN INTERMEDIATE EXPERTS TOP_K SHARED_INTERMEDIATE\n", stderr);
    return 2;
  }
  const shunt_moe_desc desc = {.struct_size = sizeof desc,
                               .max_tokens = kMostTokens,
                               .hidden = strtol(argv[1], NULL, 10),
                               .intermediate = strtol(argv[2], NULL, 10),
                               .num_experts = (int32_t)strtol(argv[3], NULL, 10),
                               .top_k = (int32_t)strtol(argv[4], NULL, 10),
                               .shared_intermediate = strtol(argv[5], NULL, 10),
                               .format = SHUNT_FORMAT_FP8,
                               .renormalize = 1};
  const shunt_context_desc any_device = {.struct_size = sizeof any_device};
  shunt_context_info info = {.struct_size = sizeof info};
  shunt_plan* plan = NULL;
  check(shunt_context_create(&any_device, &context));
  check(shunt_context_get_info(context, &info));
  check(shunt_moe_plan(context, NULL, &desc, &plan));
  puts(info.name);

  const size_t experts = (size_t)desc.num_experts;
  const size_t row_bytes = (size_t)desc.hidden * sizeof(uint16_t);
  const shunt_router router = {.struct_size = sizeof router, .matrix = zeros(experts * row_bytes)};
  const shunt_weights gate = fp8_matrices(experts, desc.intermediate, desc.hidden);
  const shunt_weights up = fp8_matrices(experts, desc.intermediate, desc.hidden);
  const shunt_weights down = fp8_matrices(experts, desc.hidden, desc.intermediate);
  shunt_moe_weights weights = {
      .struct_size = sizeof weights, .gate = &gate, .up = &up, .down = &down, .router = &router};
  shunt_weights shared[3];
  if (desc.shared_intermediate > 0) {
    shared[0] = fp8_matrices(1, desc.shared_intermediate, desc.hidden);
    shared[1] = fp8_matrices(1, desc.shared_intermediate, desc.hidden);
    shared[2] = fp8_matrices(1, desc.hidden, desc.shared_intermediate);
    weights.shared_gate = &shared[0];
    weights.shared_up = &shared[1];
    weights.shared_down = &shared[2];
  }
  print_costs(plan, (shunt_moe_args){.struct_size = sizeof(shunt_moe_args),
                                     .input = zeros(kMostTokens * row_bytes),
                                     .output = zeros(kMostTokens * row_bytes),
                                     .weights = &weights});
  return 0;
}
