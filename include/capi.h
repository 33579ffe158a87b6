/* Shunt: the expert-parallel Mixture-of-Experts layer and its collectives for NVIDIA GPUs.
 *
 * Conventions
 * - Zero a struct, set `struct_size` to its sizeof, and fill in what you need: zero always means the default. Structs
 *   that Shunt fills in need `struct_size` too. No call keeps a pointer to a struct.
 * - Strides count elements, and a stride of 0 means dense. Pointers in `_args` structs, `shunt_weights` and
 *   `shunt_rows` are borrowed until the queued work has run, and point to memory that the context's work can address.
 * - The rows of tokens, weights and outputs start on 16-byte boundaries. Everything else has its natural alignment.
 * - A `stream` is a cudaStream_t under CUDA and comes from shunt_stream_create on the CPU. Null is the default stream.
 * - A call that takes a `stream` only queues work: it does not allocate or synchronise, and can be captured in a graph.
 *   Its `workspace` is 256-byte aligned, may be dirty, and is free again once the work has run. NCCL, where it is the
 *   transport, does allocate on the host, and wants a call captured on all ranks or on none.
 * - Every rank makes the calls marked "Collective", in the same order. If one rank's call is refused, it has queued
 *   nothing, and its peers are still waiting for it. That rank must correct the call and repeat it (a call with no
 *   tokens will do), or else abort the mesh, and its peers then time out.
 * - Nothing here exits, aborts, throws or prints. Every `_destroy` accepts null. */
#ifndef SHUNT_CAPI_H
#define SHUNT_CAPI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Version, limits and errors ---------------------------------------------------------------------------------- */

#define SHUNT_VERSION 10100 /* major * 10000 + minor * 100 + patch */

#define SHUNT_MAX_EXPERTS 4096 /* also expert slots, and the groups of a GEMM */
#define SHUNT_MAX_TOP_K 32
#define SHUNT_MAX_REPLICAS 64
#define SHUNT_MAX_RANKS 1024
#define SHUNT_MAX_RANKS_PER_GPU 8
#define SHUNT_MAX_TOKENS 16777216 /* per rank and call */
#define SHUNT_MAX_ROWS 1073741824 /* ranks * tokens * top_k, and the rows of a GEMM */
#define SHUNT_MAX_WIDTH 1048576
#define SHUNT_MAX_DIMS 8
#define SHUNT_MAX_JSON_BYTES 100000000 /* config.json, a shard index or a safetensors header */
#define SHUNT_MAX_JSON_DEPTH 64

typedef int32_t shunt_status;
enum {
  SHUNT_OK = 0,
  SHUNT_ERROR_INVALID_ARGUMENT = 1,
  SHUNT_ERROR_UNSUPPORTED = 2, /* well formed, but beyond this library or this machine */
  SHUNT_ERROR_OUT_OF_MEMORY = 3,
  SHUNT_ERROR_FILE = 4,      /* missing, unreadable or damaged */
  SHUNT_ERROR_BACKEND = 5,   /* CUDA, NCCL or the operating system failed */
  SHUNT_ERROR_MISMATCH = 6,  /* the ranks' settings differ */
  SHUNT_ERROR_BAD_INPUT = 7, /* queued work met a bad expert id or group size, and skipped it */
  SHUNT_ERROR_OVERFLOW = 8,  /* a rank was sent more rows than its receive capacity */
  SHUNT_ERROR_TIMEOUT = 9,   /* a peer did not answer; the mesh is finished */
  SHUNT_ERROR_ABORTED = 10,  /* shunt_mesh_abort was called; the mesh is finished */
  SHUNT_ERROR_INTERNAL = 11
};

/* The SHUNT_VERSION that the library was built with. */
int32_t shunt_version(void);

/* The constant's name, as a static string. */
const char* shunt_status_name(shunt_status status);

/* Why this thread's last failed call failed. Never null; valid until the thread's next failure. */
const char* shunt_last_error(void);

/* ---- Number formats and operands --------------------------------------------------------------------------------- */

typedef int32_t shunt_dtype;
enum { SHUNT_DTYPE_BF16 = 0, SHUNT_DTYPE_F16 = 1, SHUNT_DTYPE_F32 = 2 };

/* What a `const float*` or a `const int32_t*` really points to, where a field beside it says so. Cast the pointer. */
typedef int32_t shunt_real_type;
enum { SHUNT_REAL_F32 = 0, SHUNT_REAL_BF16 = 1, SHUNT_REAL_F16 = 2 };

typedef int32_t shunt_index_type;
enum { SHUNT_INDEX_I32 = 0, SHUNT_INDEX_U32 = 1 /* its -1 is 0xFFFFFFFF */, SHUNT_INDEX_I64 = 2 };

/* How a GEMM operand is stored. A value is its code times its block's scale; a last block may be partial. */
typedef int32_t shunt_format;
enum {
  SHUNT_FORMAT_BF16 = 0,  /* no scales; widths are multiples of 8 */
  SHUNT_FORMAT_FP8 = 1,   /* E4M3; an F32 scale per 1 x 128 (rows) or 128 x 128 (weights); multiples of 16 */
  SHUNT_FORMAT_MXFP8 = 2, /* E4M3; an E8M0 scale per 1 x 32; multiples of 16 */
  SHUNT_FORMAT_MXFP4 = 3, /* E2M1, even element in the low nibble; an E8M0 scale per 1 x 32; multiples of 32 */
  SHUNT_FORMAT_NVFP4 = 4, /* E2M1 likewise; an E4M3 scale per 1 x 16, times one F32 per tensor; multiples of 32 */

  /* The rest are for weights only. */
  SHUNT_FORMAT_FP8_ROW = 5,   /* E4M3; an F32 scale per row; multiples of 16 */
  SHUNT_FORMAT_INT4_G32 = 6,  /* a nibble, placed as in MXFP4, minus its zero point; a 16-bit scale per 1 x 32 */
  SHUNT_FORMAT_INT4_G64 = 7,  /* likewise per 1 x 64; in all three, widths are multiples of 32 */
  SHUNT_FORMAT_INT4_G128 = 8, /* likewise per 1 x 128 */

  /* The four-bit formats with their codes reordered for the kernels, by shunt_weights_pack, shunt_weights_convert or
   * shunt_layer_load. Sizes, scales and values are those of the stored format. Rows are dense and come in eights. The
   * order is opaque and is no file format: any build of the library may change it, so keep it only in memory. */
  SHUNT_FORMAT_MXFP4_PACKED = 9,
  SHUNT_FORMAT_NVFP4_PACKED = 10,
  SHUNT_FORMAT_INT4_G32_PACKED = 11,
  SHUNT_FORMAT_INT4_G64_PACKED = 12,
  SHUNT_FORMAT_INT4_G128_PACKED = 13,

  /* Likewise, in an order for the FP8 tensor cores: these multiply FP8 activations. Each 128 weights of a row may be
   * rounded to E4M3 under their largest scale, which changes none in INT4_G128 and hardly ever one in MXFP4. */
  SHUNT_FORMAT_MXFP4_W4A8 = 14,
  SHUNT_FORMAT_NVFP4_W4A8 = 15,
  SHUNT_FORMAT_INT4_G32_W4A8 = 16,
  SHUNT_FORMAT_INT4_G64_W4A8 = 17,
  SHUNT_FORMAT_INT4_G128_W4A8 = 18
};

typedef struct shunt_format_info {
  size_t struct_size;
  const char* name; /* the constant after SHUNT_FORMAT_, in lower case, as a static string */
  int32_t code_bits;
  int32_t width_multiple;    /* of a row's elements */
  int32_t scale_bytes;       /* 0 if there are no scales */
  int32_t block_width;       /* elements of a row that share a scale; 0 if there are no scales */
  int32_t weight_block_rows; /* rows of a weight matrix that share a scale */
  int32_t has_tensor_scale;
  shunt_format activations; /* of the rows that weights in this format multiply */
  shunt_format stored;      /* these three are the forms of the same numbers; a format with only one gives itself */
  shunt_format packed;
  shunt_format w4a8;
} shunt_format_info;

/* Formats are numbered from 0 with no gap, so the first that is refused ends the list. */
shunt_status shunt_format_query(shunt_format format, shunt_format_info* info);

typedef int32_t shunt_toggle;
enum { SHUNT_TOGGLE_AUTO = 0, SHUNT_TOGGLE_ON = 1, SHUNT_TOGGLE_OFF = 2 };

/* Activations [rows, width] in the format that the plan names. */
typedef struct shunt_rows {
  size_t struct_size;
  void* data;
  int64_t row_stride;
  void* scales; /* [rows, blocks]; null for BF16 */
  int64_t scale_row_stride;
  int64_t scale_block_stride; /* the GEMM is fastest with scale_row_stride 1 and this at least the row count */
  const float* tensor_scale;  /* [1], read and never written; NVFP4 only; null is 1 */
} shunt_rows;

/* One matrix [N, K] per expert, K contiguous. Two of these may point into one fused or row-interleaved tensor;
 * but an FP8 scale covers 128 of this matrix's own rows, from its first. */
typedef struct shunt_weights {
  size_t struct_size;
  const void* data; /* [experts, N, K] */
  int64_t row_stride;
  int64_t expert_stride;
  const void* scales; /* FP8: [experts, ceil(N / 128), ceil(K / 128)]; BF16: null; else [experts, N, blocks] */
  int64_t scale_row_stride;
  int64_t scale_expert_stride;
  const float* tensor_scales; /* [experts]; NVFP4 only; null is 1 */
  const float* bias;          /* [experts, N], added to the product; may be null */
  int64_t bias_expert_stride;
  shunt_format format; /* must be the plan's */
  int32_t reserved;    /* 0, as is every `reserved` */

  const uint8_t* zero_points; /* INT4 only: from 0 to 15, with the shape and strides of `scales`; null is 8 */
  shunt_dtype scale_dtype;    /* INT4 only: BF16 or F16 */
  shunt_real_type bias_type;
} shunt_weights;

/* The dense sizes of one [n, k] weight matrix in `format`. */
shunt_status shunt_weights_query_bytes(shunt_format format, int64_t n, int64_t k, size_t* data_bytes,
                                       size_t* scale_bytes);

/* Converts one dense [n, k] matrix to `format`, on the host. `scales` is null for BF16. `tensor_scale` receives
 * NVFP4's, and is null otherwise. */
shunt_status shunt_weights_convert(const void* source, shunt_dtype dtype, int64_t n, int64_t k, shunt_format format,
                                   void* data, void* scales, float* tensor_scale);

/* ---- Contexts, memory, streams and graphs ------------------------------------------------------------------------ */

typedef int32_t shunt_backend;
enum {
  SHUNT_BACKEND_AUTO = 0, /* CUDA if the device is a Hopper GPU, else the CPU */
  SHUNT_BACKEND_CUDA = 1, /* any GPU of compute capability 8.0 or later */
  SHUNT_BACKEND_CPU = 2
};

/* Which kernels run. On the CPU it only says whose GEMM tiles are walked, and whose limits hold. */
typedef int32_t shunt_code_path;
enum {
  SHUNT_CODE_PATH_AUTO = 0,
  SHUNT_CODE_PATH_HOPPER = 1,  /* compute capability 9.0 only */
  SHUNT_CODE_PATH_PORTABLE = 2 /* 8.0 and later */
};

/* One rank's share of a GPU or of the CPU. Meshes, plans, buffers, layers, events and graphs keep theirs alive. */
typedef struct shunt_context shunt_context;

typedef struct shunt_context_desc {
  size_t struct_size;
  shunt_backend backend;
  int32_t device;      /* CUDA ordinal */
  int32_t sm_budget;   /* SMs that a kernel may fill; 0 is all. Ranks that share a GPU divide its SMs. CUDA only */
  int32_t cpu_threads; /* 0 is one per core. CPU only */

  shunt_code_path code_path;
  int32_t shared_bytes; /* that a block of the portable path may use, at least 99 KiB; 0 is what the card offers */
} shunt_context_desc;

typedef struct shunt_context_info {
  size_t struct_size;
  const char* name; /* of the card or processor; lives as long as the context */
  size_t memory_bytes;
  shunt_backend backend; /* never AUTO */
  int32_t device;
  int32_t sm_count;            /* the card's; 0 on the CPU */
  int32_t sm_budget;           /* on the CPU, the threads */
  const char* fallback_reason; /* why AUTO took the CPU, or else empty; lives as long as the context */
  shunt_code_path code_path;   /* never AUTO */
  int32_t shared_bytes;
} shunt_context_info;

/* The number of CUDA devices of any kind: 0 where there is no driver. */
shunt_status shunt_device_count(int32_t* count);

/* `desc` may be null. */
shunt_status shunt_context_create(const shunt_context_desc* desc, shunt_context** context);
shunt_status shunt_context_get_info(const shunt_context* context, shunt_context_info* info);
/* Its streams and its memory go with it, once nothing keeps it alive. */
void shunt_context_destroy(shunt_context* context);

typedef int32_t shunt_memory;
enum {
  SHUNT_MEMORY_DEVICE = 0,
  SHUNT_MEMORY_PINNED_HOST = 1 /* the host and queued work can both address it */
};

/* 256-byte aligned and not cleared; 0 bytes give null. Allocating and freeing may wait for all work on the device. */
shunt_status shunt_memory_allocate(shunt_context* context, shunt_memory kind, size_t bytes, void** pointer);
shunt_status shunt_memory_free(shunt_context* context, void* pointer);

/* Queued, between any two kinds of memory. Both sides stay valid until the copy has run. Under CUDA a copy to or from
 * ordinary host memory may wait for the stream. */
shunt_status shunt_memory_copy(shunt_context* context, void* destination, const void* source, size_t bytes,
                               void* stream);
shunt_status shunt_memory_fill(shunt_context* context, void* destination, int32_t byte, size_t bytes, void* stream);

/* Matrices that an engine stores as [K, N]. Codes and scales take one call each. */
typedef struct shunt_transpose_args {
  size_t struct_size;
  const void* input; /* [num_experts, k, n] */
  int64_t row_stride;
  int64_t expert_stride;
  void* output; /* [num_experts, n, k], dense and apart from the input */
  int64_t k;
  int64_t n;
  int32_t num_experts;
  int32_t
      element_bits; /* 4, 8, 16 or 32. With 4, the even element is in the low nibble, and sizes and strides are even */
} shunt_transpose_args;

/* Queued. Turns the matrices, bit for bit, into the layout that shunt_weights describes. */
shunt_status shunt_weights_transpose(shunt_context* context, const shunt_transpose_args* args, void* stream);

/* Four-bit codes, in the layout that shunt_weights describes. Their scales and zero points need no packing. */
typedef struct shunt_pack_args {
  size_t struct_size;
  const void* input; /* [num_experts, n, k], in the stored form of `format` */
  int64_t row_stride;
  int64_t expert_stride;
  void* output; /* the input itself, if its rows are dense and k is at most 32,768; or else dense and apart from it */
  int64_t n;    /* a multiple of 8 */
  int64_t k;
  int32_t num_experts;
  shunt_format format; /* a _PACKED or a _W4A8 one */
} shunt_pack_args;

/* Queued. It needs no other memory. Nothing marks the result as packed, so packing it again would spoil it. */
shunt_status shunt_weights_pack(shunt_context* context, const shunt_pack_args* args, void* stream);

typedef void (*shunt_host_function)(void* user_data);

/* The stream does not synchronise with the default stream. Destroying it waits for its work. */
shunt_status shunt_stream_create(shunt_context* context, void** stream);
shunt_status shunt_stream_synchronize(shunt_context* context, void* stream);
/* Runs `function` on another thread, in stream order. It must not call Shunt or CUDA. */
shunt_status shunt_stream_call_host(shunt_context* context, shunt_host_function function, void* user_data,
                                    void* stream);
shunt_status shunt_stream_destroy(shunt_context* context, void* stream);

/* A point in a stream's work. Events are not captured in graphs. */
typedef struct shunt_event shunt_event;

shunt_status shunt_event_create(shunt_context* context, shunt_event** event);
shunt_status shunt_event_record(shunt_event* event, void* stream);
/* Holds back `stream`, which may be another context's on the same backend, until the last record has happened.
 * Null is the default stream of the event's own context. */
shunt_status shunt_event_wait(shunt_event* event, void* stream);
/* Waits for both events. */
shunt_status shunt_event_get_elapsed(shunt_event* start, shunt_event* end, double* microseconds);
void shunt_event_destroy(shunt_event* event);

/* Recorded work. The plans and memory that it uses must outlive its launches. */
typedef struct shunt_graph shunt_graph;

/* Between the two calls, made by one thread, work queued on `stream` (not null) is recorded instead of run. */
shunt_status shunt_graph_begin_capture(shunt_context* context, void* stream);
shunt_status shunt_graph_end_capture(shunt_context* context, void* stream, shunt_graph** graph);
shunt_status shunt_graph_launch(shunt_graph* graph, void* stream);
void shunt_graph_destroy(shunt_graph* graph);

/* ---- Meshes ------------------------------------------------------------------------------------------------------ */

/* One rank's end of a group. Create the mesh, create its plans and buffers, connect, then execute. Plans and buffers
 * made later need another connect. One rank needs no mesh: pass null. */
typedef struct shunt_mesh shunt_mesh;

#define SHUNT_TICKET_BYTES 16384
#define SHUNT_MAX_UNCONNECTED 16 /* plans and buffers that one connect can introduce */

typedef int32_t shunt_transport;
enum {
  SHUNT_TRANSPORT_AUTO = 0, /* peer memory inside each host, and NCCL between hosts */
  SHUNT_TRANSPORT_PEER = 1, /* within a process, or between the processes of a host */
  SHUNT_TRANSPORT_NCCL = 2  /* CUDA only. Each rank counts as a host, unless ranks_per_host says otherwise */
};

/* A host is a run of consecutive ranks that can all map each other's memory. Where there are several, each rank needs
 * its own thread. */
typedef struct shunt_mesh_desc {
  size_t struct_size;
  int64_t timeout_ms; /* of each wait for a peer; 0 is 60,000 */
  int32_t rank;
  int32_t num_ranks;
  int32_t columns; /* of the 2-D mesh, in which rank = row * columns + column; 0 is one row */
  shunt_transport transport;

  /* Across hosts, a MoE plan keeps its peer_bytes near this by taking a large batch in rounds; 0 is 2 GiB. */
  int64_t exchange_bytes;
  /* Of this rank's host; 0 lets connecting find out. Sizes take all hosts to be alike until the ranks have connected.
   * On the CPU it makes hosts of ranks that share a machine, for testing. */
  int32_t ranks_per_host;
  int32_t reserved;
} shunt_mesh_desc;

/* Gathers `bytes` from every rank into `all`, in rank order, in host memory. Returns 0 on success. */
typedef int32_t (*shunt_all_gather_function)(void* user_data, const void* mine, void* all, size_t bytes);

shunt_status shunt_mesh_create(shunt_context* context, const shunt_mesh_desc* desc, shunt_mesh** mesh);

/* Writes this rank's ticket, of SHUNT_TICKET_BYTES. */
shunt_status shunt_mesh_export(shunt_mesh* mesh, void* ticket);
/* Collective. Takes all ranks' tickets in rank order, and refuses on every rank if their settings differ. On one
 * host it waits for nobody, so one thread can connect all ranks; across hosts it makes a communicator, and waits. */
shunt_status shunt_mesh_connect(shunt_mesh* mesh, const void* tickets, size_t bytes);
/* Export and connect for all the ranks of one process. */
shunt_status shunt_mesh_connect_local(shunt_mesh* const* meshes, int32_t num_ranks);
/* Collective. Export and connect through the caller's all-gather, which is called even if the mesh is finished. */
shunt_status shunt_mesh_connect_with(shunt_mesh* mesh, shunt_all_gather_function all_gather, void* user_data);
/* Collective. Export and connect through a private child of the caller's ncclComm_t, whose ranks are the mesh's. It
 * waits for them, whatever the transport, so each needs its own thread. After a time-out or an abort NCCL may still be
 * splitting nccl_comm: abort it if it is non-blocking, and otherwise neither use nor destroy it. */
shunt_status shunt_mesh_connect_nccl(shunt_mesh* mesh, void* nccl_comm);

/* The settings in force. Once the ranks have connected, `ranks_per_host` is what they found, and AUTO has become NCCL
 * if there are several hosts and PEER if not. */
shunt_status shunt_mesh_get_desc(const shunt_mesh* mesh, shunt_mesh_desc* desc);

typedef struct shunt_peer_info {
  size_t struct_size;
  const char* fallback_reason; /* why AUTO took NCCL, or else empty; lives as long as the mesh */
  shunt_transport transport;   /* never AUTO */
  int32_t host;                /* the number of that rank's host */
  /* The bytes on each level, of the operations that span hosts. A captured collective or message counts once. */
  int64_t nccl_bytes_sent; /* to a rank of another host, by all the calls queued so far */
  int64_t relayed_bytes;   /* passed on to a rank of this host, or collected from it; ask once the stream has run */
} shunt_peer_info;

/* How this rank reaches `rank`, once the ranks have connected. */
shunt_status shunt_mesh_get_peer(const shunt_mesh* mesh, int32_t rank, shunt_peer_info* info);

/* SHUNT_OK, or why the mesh is finished. Its plans then refuse to execute; the survivors make a new mesh. After the
 * stream has run, SHUNT_OK means that no peer's time-out, abort or death has touched this rank's results. */
shunt_status shunt_mesh_poll(const shunt_mesh* mesh);
/* Ends this rank's waits and finishes the mesh. Any thread may call it. */
shunt_status shunt_mesh_abort(shunt_mesh* mesh);
void shunt_mesh_destroy(shunt_mesh* mesh);

/* Peer-visible memory, of one size on every rank. Collectives skip their staging copy for tensors that lie in it; every
 * rank must then pass the same offset into the same buffer. */
typedef struct shunt_buffer shunt_buffer;

/* Collective. */
shunt_status shunt_buffer_create(shunt_mesh* mesh, size_t bytes, shunt_buffer** buffer);
shunt_status shunt_buffer_get_pointer(const shunt_buffer* buffer, void** pointer);
void shunt_buffer_destroy(shunt_buffer* buffer);

/* ---- Plans ------------------------------------------------------------------------------------------------------- */

/* A checked and configured operation. Creating one on a mesh is collective; its executions must then be ordered on the
 * device (one stream, or events). Destroy a plan after this rank's work on it has run, and after the last launch of
 * any graph that captured it. */
typedef struct shunt_plan shunt_plan;

typedef struct shunt_sizes {
  size_t struct_size;
  size_t workspace_bytes; /* that the caller lends to each execution */
  size_t peer_bytes;      /* that the plan allocates, for peers to touch */
} shunt_sizes;

/* `_query_sizes` gives the same with no context. Its `mesh` is null for one rank, and AUTO counts as one host
 * unless ranks_per_host is set. */
shunt_status shunt_plan_get_sizes(const shunt_plan* plan, shunt_sizes* sizes);
/* Returns why the mesh is finished, or else what the plan's queued work has met since the last poll: an overflow, or
 * else the first bad input. It does not synchronise, so call it once the stream has. */
shunt_status shunt_plan_poll(shunt_plan* plan);
/* For a MoE, dispatch or combine plan: in the calls queued from now on, no rank has more than `tokens`, and one that
 * has is refused. Between hosts the messages shrink to match. Every rank sets the same number, between the same two
 * calls; 0 restores `max_tokens`. A graph keeps the number with which it was captured. */
shunt_status shunt_plan_limit_tokens(shunt_plan* plan, int64_t tokens);
/* For the same plans, and on every rank alike: while `enabled` is not 0, a call that spans hosts first exchanges its
 * counts, and then sends only the tokens that each host serves. It synchronises the stream to learn them, so it suits
 * large batches, and is refused while the stream is being captured. */
shunt_status shunt_plan_send_exact_sizes(shunt_plan* plan, int32_t enabled);
void shunt_plan_destroy(shunt_plan* plan);

/* ---- Building blocks: the kernels' own index arithmetic, readable with no GPU ------------------------------------ */

/* Divides `axis_size` units of `unit_numel` elements among the ranks. With `unit_numel` 0 it is flat: `axis_size`
 * counts elements, a unit is 16 bytes, and the last rank also owns the tail. Experts are placed with `unit_numel` 1. */
typedef struct shunt_partition_desc {
  size_t struct_size;
  int64_t axis_size;
  int64_t unit_numel;
  int64_t threads_per_gpu;
  int32_t num_ranks;
  shunt_dtype dtype;
} shunt_partition_desc;

/* In elements, but for the fields that name units or the axis. */
typedef struct shunt_partition_info {
  size_t struct_size;
  int64_t axis_size;
  int64_t unit_numel;
  int64_t axis_part;
  int64_t axis_remainder;
  int64_t stride;
  int64_t tail;
  int64_t rank_unit_start;
  int64_t rank_units;
  int64_t rank_num_elements;
  int64_t rank_part; /* the same as rank_num_elements */
  int64_t rank_start;
  int64_t rank_end;
  int64_t thr_local_start;
} shunt_partition_info;

shunt_status shunt_partition_query(const shunt_partition_desc* desc, int32_t rank, int64_t thread,
                                   shunt_partition_info* info);

/* Divides a dispatch block into copy warps, which encode a token, and four publisher warps, which send it on. */
typedef struct shunt_role_split_desc {
  size_t struct_size;
  int64_t hidden;
  int32_t block_size;
  int32_t n_trips; /* 0 is 3 */
  int32_t flag;    /* non-zero asks for the split */
  int32_t reserved;
} shunt_role_split_desc;

typedef struct shunt_role_split_info {
  size_t struct_size;
  int32_t enabled;
  int32_t n_warps;
  int32_t n_publisher_warps;
  int32_t n_copy_warps;
  int32_t n_copy_threads;
  int32_t n_items;
  int32_t n_trips;
  int32_t is_copy_role; /* this and the rest are of the thread asked about */
  int32_t copy_role_index;
  int32_t is_publisher_role;
  int32_t publisher_role_index;
  int32_t reserved;
} shunt_role_split_info;

shunt_status shunt_role_split_query(const shunt_role_split_desc* desc, int32_t thread, shunt_role_split_info* info);
/* What a dispatch or MoE plan chose. */
shunt_status shunt_plan_get_role_split(const shunt_plan* plan, shunt_role_split_desc* desc);

/* Walks the tiles of a grouped GEMM as one block does. */
typedef struct shunt_scheduler shunt_scheduler;

typedef struct shunt_scheduler_desc {
  size_t struct_size;
  const int32_t* problems; /* [num_groups, 4] of M, N, K, L, in host memory; copied. L = 0 reads as 1 */
  int32_t num_groups;
  int32_t max_groups; /* 0 is num_groups */
  int32_t tile_m;
  int32_t tile_n;
  int32_t tile_k;
  int32_t cta_group;  /* 1 or 2 blocks per tile; 0 is 1 */
  int32_t num_stages; /* 0 is a single wave, one item a block; above 0 the grid is persistent */
  int32_t grid;       /* blocks, a multiple of cta_group; 0 is cta_group for every tile */
  int32_t band;       /* m-tiles that are swept across n before the next ones; 0 is all: m varies fastest */
  int32_t reserved;
} shunt_scheduler_desc;

typedef struct shunt_work_item {
  size_t struct_size;
  int32_t valid; /* 0 once the block has no more work */
  int32_t group;
  int32_t m; /* m and n count tiles */
  int32_t n;
  int32_t l;
  int32_t k_tile_count;
  int32_t group_changed;
  int32_t reserved;
} shunt_work_item;

shunt_status shunt_scheduler_count_tiles(const shunt_scheduler_desc* desc, int64_t* tiles);
shunt_status shunt_scheduler_create(const shunt_scheduler_desc* desc, int32_t block, shunt_scheduler** scheduler);
shunt_status shunt_scheduler_next(shunt_scheduler* scheduler, shunt_work_item* item);
void shunt_scheduler_destroy(shunt_scheduler* scheduler);

/* How the epilogue of Hopper's GEMM stages a tile for TMA, to store it or to add it. */
typedef struct shunt_epilogue_info {
  size_t struct_size;
  int32_t tma_bm;  /* rows of a box */
  int32_t stage_n; /* columns of a box */
  int32_t swizzle; /* bytes */
  int32_t num_buffers;
} shunt_epilogue_info;

shunt_status shunt_epilogue_query(shunt_dtype c_dtype, shunt_epilogue_info* info);

/* ---- Grouped GEMM: C[g] = A[g] * B[g]^T, accumulated in F32 ------------------------------------------------------ */

typedef int32_t shunt_gemm_layout;
enum {
  SHUNT_GEMM_LAYOUT_RAGGED = 0, /* group g is rows offsets[g] to offsets[g + 1] of A and C, with no padding */
  SHUNT_GEMM_LAYOUT_MASKED = 1, /* group g is counts[g] rows from row g * max_rows */
  SHUNT_GEMM_LAYOUT_GENERAL = 2 /* each group has its own M, N, K, L and pointers */
};

typedef int32_t shunt_epilogue;
enum {
  SHUNT_EPILOGUE_STORE = 0,
  SHUNT_EPILOGUE_REDUCE = 1 /* C += atomically; with several adders (split_k) the bits may differ between runs */
};

/* A kernel configuration. As an override, a field left at 0 stays the planner's choice. */
typedef struct shunt_gemm_config {
  size_t struct_size;
  int32_t tile_m;          /* most rows of A in a tile: a multiple of 16, up to 128 */
  int32_t cta_group;       /* 1, or 2 blocks that share an operand: on Hopper by multicast */
  int32_t pipeline_stages; /* operand buffers in shared memory */
  int32_t split_k;         /* parts of K that are tiles of their own; a GEMM plan takes more than 1 only with REDUCE */
  int32_t band;            /* as in shunt_scheduler_desc */
  int32_t grid;            /* blocks, at most the SM budget */
} shunt_gemm_config;

typedef struct shunt_gemm_desc {
  size_t struct_size;
  int64_t max_rows; /* ragged: of all groups together; masked: of each; general: 0 */
  int64_t n;        /* a multiple of 8; general: 0 */
  int64_t k;        /* general: 0 */
  const shunt_gemm_config* config;
  int32_t num_groups;
  shunt_gemm_layout layout;
  shunt_format format; /* of B. A is FP8 where B is FP8, FP8_ROW or W4A8, and BF16 otherwise */
  shunt_dtype c_dtype;
  shunt_epilogue epilogue;
  int32_t reserved;
} shunt_gemm_desc;

/* Sizes are read when the work runs, so one captured graph serves them all. Another layout's fields stay 0. */
typedef struct shunt_gemm_args {
  size_t struct_size;

  /* Ragged and masked. */
  const shunt_rows* a;
  const shunt_weights* b;
  void* c;
  int64_t c_stride;
  const int32_t* offsets; /* ragged: [num_groups + 1], not decreasing */
  const int32_t* counts;  /* masked: [num_groups] */
  int64_t num_rows;       /* ragged: the rows that A and C hold; 0 is max_rows, unless has_num_rows */
  int64_t expected_rows;  /* a hint for the configuration: the likely rows of all groups together; 0 is all there are */

  /* General. Each is an array over the groups. A is [L, M, K], B [L, N, K] and C [L, M, N]; scales are dense. */
  const int32_t* problems; /* [num_groups, 4] of M, N, K, L */
  const void* const* a_pointers;
  const void* const* a_scale_pointers; /* if A is FP8 */
  const void* const* b_pointers;
  const void* const* b_scale_pointers; /* null for BF16 */
  void* const* c_pointers;
  const int64_t* row_strides; /* [num_groups, 3] of A, B and C; null is dense */

  int32_t has_num_rows; /* ragged: non-zero lets num_rows be 0, for a call with no rows */
  int32_t reserved;
} shunt_gemm_args;

shunt_status shunt_gemm_query_sizes(const shunt_gemm_desc* desc, shunt_sizes* sizes);
shunt_status shunt_gemm_plan(shunt_context* context, const shunt_gemm_desc* desc, shunt_plan** plan);
shunt_status shunt_gemm_get_config(const shunt_plan* plan, int64_t expected_rows, shunt_gemm_config* config);
shunt_status shunt_gemm_execute(shunt_plan* plan, const shunt_gemm_args* args, void* workspace, size_t workspace_bytes,
                                void* stream);

/* ---- Routing: in F32; among equal scores the lower id wins ------------------------------------------------------- */

typedef int32_t shunt_scoring;
enum {
  SHUNT_SCORING_SOFTMAX = 0,
  SHUNT_SCORING_SIGMOID = 1,
  SHUNT_SCORING_SQRT_SOFTPLUS = 2 /* sqrt(log(1 + exp(logit))) */
};

/* What a group of experts is ranked by. */
typedef int32_t shunt_group_ranking;
enum { SHUNT_GROUP_RANKING_BEST_TWO = 0 /* their sum */, SHUNT_GROUP_RANKING_BEST = 1 };

typedef struct shunt_route_desc {
  size_t struct_size;
  int64_t max_tokens;
  int64_t hidden; /* 0 if the logits are always given */
  int32_t num_experts;
  int32_t top_k;
  shunt_dtype dtype; /* of the tokens */
  shunt_scoring scoring;
  int32_t renormalize; /* non-zero divides the chosen scores by their sum */
  int32_t num_groups;  /* above 1, only the experts of the `top_groups` best groups can be chosen */
  int32_t top_groups;
  float routed_scale; /* multiplies the weights; 0 is 1 */
  shunt_group_ranking group_ranking;
  int32_t reserved;
} shunt_route_desc;

typedef struct shunt_router {
  size_t struct_size;
  const void* matrix; /* [num_experts, hidden]; may be null if the logits are given */
  int64_t row_stride;
  const float* logit_bias;  /* [num_experts], added to the matrix's product; may be null */
  const float* choice_bias; /* [num_experts], added to the scores for choosing only; may be null */
  shunt_dtype dtype;        /* of the matrix */
  int32_t reserved;

  const float* expert_scales; /* [num_experts], which multiply the weights after renormalising; may be null */
  const int32_t* id_table;    /* the layer only: [id_table_rows, top_k]; a token's `token_ids` entry names its row */
  int64_t id_table_rows;
  shunt_real_type logit_bias_type;
  shunt_real_type choice_bias_type;
} shunt_router;

typedef struct shunt_route_args {
  size_t struct_size;
  int64_t num_tokens;
  const void* logits; /* [num_tokens, num_experts]; null computes them from `input` and the router's matrix */
  int64_t logits_stride;
  const void* input; /* [num_tokens, hidden] */
  int64_t input_stride;
  const shunt_router* router; /* may be null with logits */
  int32_t* ids;               /* out: [num_tokens, top_k], best first; -1 where only NaN scores were left */
  float* weights;             /* out: [num_tokens, top_k] */
  shunt_dtype logits_dtype;
  int32_t reserved;
} shunt_route_args;

shunt_status shunt_route_query_sizes(const shunt_route_desc* desc, shunt_sizes* sizes);
shunt_status shunt_route_plan(shunt_context* context, const shunt_route_desc* desc, shunt_plan** plan);
shunt_status shunt_route_execute(shunt_plan* plan, const shunt_route_args* args, void* workspace,
                                 size_t workspace_bytes, void* stream);

/* ---- Quantising: needs no workspace ------------------------------------------------------------------------------ */

typedef struct shunt_quantize_desc {
  size_t struct_size;
  int64_t max_rows;
  int64_t width;
  shunt_dtype dtype;
  shunt_format format;
} shunt_quantize_desc;

typedef struct shunt_quantize_args {
  size_t struct_size;
  int64_t num_rows;
  const void* input; /* [num_rows, width] */
  int64_t input_stride;
  const shunt_rows* output;
} shunt_quantize_args;

shunt_status shunt_quantize_plan(shunt_context* context, const shunt_quantize_desc* desc, shunt_plan** plan);
shunt_status shunt_quantize_execute(shunt_plan* plan, const shunt_quantize_args* args, void* stream);

/* ---- Dispatch and combine, for engines that bring their own experts ------------------------------------------------
 *
 * Experts live in slots, which the partition spreads over the ranks. Without an expert map, expert e is in slot e. A
 * map is [num_experts, max_replicas] of slots, each row padded with -1; token t of rank r takes entry (r + t) mod their
 * count. An id of -1 is unused, whatever its weight. A token may name an expert twice. Any other bad id counts as
 * unused, and shunt_plan_poll reports it. */

/* With SEND, a call returns without waiting for peers, and RECEIVE with the same arguments and workspace must follow
 * before the plan's next SEND; in a graph, both or neither. Either half may use the workspace and any argument, but
 * only SEND reads dispatch's `input` and combine's `rows`. */
typedef int32_t shunt_phase;
enum { SHUNT_PHASE_BOTH = 0, SHUNT_PHASE_SEND = 1, SHUNT_PHASE_RECEIVE = 2 };

typedef struct shunt_dispatch_desc {
  size_t struct_size;
  int64_t max_tokens; /* per rank */
  int64_t hidden;
  int64_t receive_capacity; /* rows; 0 is ranks * max_tokens * top_k, which no routing can exceed */
  int32_t num_experts;
  int32_t top_k;
  int32_t num_slots;    /* 0 is num_experts */
  int32_t max_replicas; /* 0 if there is no expert map */
  shunt_dtype dtype;    /* of the tokens */
  shunt_format format;  /* of the rows */
  shunt_toggle role_split;
  int32_t block_size; /* this and n_trips: 0 is the planner's choice */
  int32_t n_trips;    /* setting it asks for the split */
  int32_t reserved;
} shunt_dispatch_desc;

/* NVFP4's rows->tensor_scale does not travel with the tokens, so it is the same on every rank. */
typedef struct shunt_dispatch_args {
  size_t struct_size;
  int64_t num_tokens; /* may be 0, and differ between ranks */
  const void* input;  /* [num_tokens, hidden] */
  int64_t input_stride;
  const int32_t* ids;        /* [num_tokens, top_k] */
  const int32_t* expert_map; /* the same on every rank; needed if the plan has max_replicas */
  int64_t* expert_load;      /* [num_experts], to which this rank's choices are added; may be null */
  const shunt_rows* rows;    /* out: [receive_capacity, hidden], sorted by local slot, then by origin */
  int32_t* offsets;          /* out: [local slots + 1] */
  int32_t* origins;          /* out: [receive_capacity, 3] of rank, token and position among its top_k */
  int32_t* routes;           /* out: [num_tokens, top_k], opaque, for combine */
  shunt_phase phase;
  int32_t reserved;
} shunt_dispatch_args;

shunt_status shunt_dispatch_query_sizes(const shunt_dispatch_desc* desc, const shunt_mesh_desc* mesh,
                                        shunt_sizes* sizes);
shunt_status shunt_dispatch_plan(shunt_context* context, shunt_mesh* mesh, const shunt_dispatch_desc* desc,
                                 shunt_plan** plan);
/* Collective. */
shunt_status shunt_dispatch_execute(shunt_plan* plan, const shunt_dispatch_args* args, void* workspace,
                                    size_t workspace_bytes, void* stream);

/* Its sizes are those of the dispatch that it answers. */
typedef struct shunt_combine_desc {
  size_t struct_size;
  int64_t max_tokens;
  int64_t hidden;
  int64_t receive_capacity;
  int32_t num_slots; /* the number of experts, if there is no map */
  int32_t top_k;
  shunt_dtype row_dtype;
  shunt_dtype dtype; /* of the output */
} shunt_combine_desc;

/* output = sum(weight * row), in F32, in the order of a token's ids, rounded once. Across hosts, each host's sum is
 * rounded first. */
typedef struct shunt_combine_args {
  size_t struct_size;
  int64_t num_tokens;
  const void* rows; /* the experts' results, in dispatch's order */
  int64_t row_stride;
  const int32_t* offsets; /* these three as dispatch left them */
  const int32_t* origins;
  const int32_t* routes;
  const float* weights; /* [num_tokens, top_k] */
  void* output;         /* [num_tokens, hidden] */
  int64_t output_stride;
  shunt_phase phase;
  int32_t reserved;
} shunt_combine_args;

shunt_status shunt_combine_query_sizes(const shunt_combine_desc* desc, const shunt_mesh_desc* mesh, shunt_sizes* sizes);
shunt_status shunt_combine_plan(shunt_context* context, shunt_mesh* mesh, const shunt_combine_desc* desc,
                                shunt_plan** plan);
/* Collective. Needs no workspace. */
shunt_status shunt_combine_execute(shunt_plan* plan, const shunt_combine_args* args, void* stream);

/* ---- The MoE layer: y = sum(weight * down(act(gate(x), up(x)))) + shared(x) -------------------------------------- */

/* With a limit, g is first capped at it and u clamped to plus or minus it. */
typedef int32_t shunt_activation;
enum {
  SHUNT_ACTIVATION_SWIGLU = 0,        /* silu(g) * u */
  SHUNT_ACTIVATION_GEGLU = 1,         /* gelu(g) * u, by erf */
  SHUNT_ACTIVATION_GEGLU_TANH = 2,    /* gelu(g) * u, by the tanh approximation */
  SHUNT_ACTIVATION_GPT_OSS = 3,       /* g * sigmoid(1.702 g) * (u + 1) */
  SHUNT_ACTIVATION_SWIGLU_CAPPED = 4, /* as SWIGLU, but the limit caps silu(g) and not g */
  SHUNT_ACTIVATION_SITU = 5, /* a * tanh(g / a) * sigmoid(g) * b * tanh(u / b), with `gate_bound` a and `up_bound` b */
  SHUNT_ACTIVATION_RELU2 = 6 /* max(u, 0)^2; such experts have no gate matrix */
};

/* What a choice's weight multiplies. */
typedef int32_t shunt_weighting;
enum { SHUNT_WEIGHTING_OUTPUT = 0 /* weight * expert(x) */, SHUNT_WEIGHTING_INPUT = 1 /* expert(weight * x) */ };

typedef int32_t shunt_combine_mode;
enum {
  SHUNT_COMBINE_ORDERED = 0, /* the same bits on every run */
  SHUNT_COMBINE_REDUCE = 1   /* atomic adds: rounds once per expert, in arrival order, in less workspace */
};

typedef int32_t shunt_token_mode;
enum {
  SHUNT_TOKENS_SHARDED = 0,    /* each rank has its own tokens, and gets their results */
  SHUNT_TOKENS_REPLICATED = 1, /* all have the same tokens, and get partial sums; rank 0's holds the shared experts */
  SHUNT_TOKENS_REPLICATED_SCATTER = 2 /* likewise, but each gets the full sum for its partition of the tokens */
};

typedef struct shunt_moe_desc {
  size_t struct_size;
  int64_t max_tokens; /* per rank */
  int64_t hidden;
  int64_t intermediate;
  int64_t shared_intermediate; /* of all shared experts together; 0 if there are none */
  int64_t receive_capacity;    /* as in shunt_dispatch_desc */
  const shunt_gemm_config* gate_up_config;
  const shunt_gemm_config* down_config;
  int32_t num_experts;
  int32_t top_k;
  shunt_dtype dtype;   /* of input and output */
  shunt_format format; /* of the weights. Activations are FP8 with FP8, FP8_ROW or W4A8 ones, and BF16 otherwise */
  shunt_activation activation;
  float activation_limit; /* 0 is none, or 7 for GPT_OSS */
  shunt_combine_mode combine;
  shunt_token_mode token_mode;

  /* As in shunt_route_desc. */
  shunt_scoring scoring;
  int32_t renormalize;
  int32_t num_groups;
  int32_t top_groups;
  float routed_scale;

  /* As in shunt_dispatch_desc. */
  int32_t num_slots;
  int32_t max_replicas;
  shunt_toggle role_split;
  int32_t block_size;
  int32_t n_trips;

  int32_t batch_invariant; /* non-zero gives a token the same bits in a batch of any size; it needs ORDERED */

  shunt_group_ranking group_ranking;
  shunt_weighting weighting;
  int32_t num_identity_experts; /* further rows of the router, after num_experts; a choice of one adds weight * x */
  float gate_bound;             /* SITU only, which needs both */
  float up_bound;

  /* The shared experts are like the routed ones, except as these say. */
  int32_t has_shared_format;
  shunt_format shared_format;
  int32_t has_shared_limit;
  float shared_limit;       /* as activation_limit */
  int32_t has_shared_score; /* non-zero weighs their output by sigmoid(weights.shared_score . x) */

  /* rms(v) is v / sqrt(mean(v^2) + norm_epsilon). */
  int32_t has_router_norm; /* non-zero gives the router rms(x) * weights.router_norm / sqrt(hidden) in place of x */
  int32_t has_latent_norm; /* non-zero replaces the latent sum z by rms(z) * weights.latent_norm */
  float norm_epsilon;

  /* Non-zero makes the routed experts this wide: their part of y is latent_out(sum(weight * expert(latent_in(x)))). */
  int64_t latent;

  /* An engine's marks for a choice that this plan does not serve. Such a choice is unused, like -1. */
  int32_t has_absent_id;
  int32_t absent_id;      /* among given `ids`; it is not below num_experts + num_identity_experts */
  int32_t skips_unmapped; /* non-zero lets an expert's row of `expert_map` be all -1 */

  /* With no mesh and SHUNT_TOKENS_REPLICATED, the plan gives the partial sum of this rank among so many. */
  int32_t partial_rank;
  int32_t partial_num_ranks; /* 0 is 1 */
  int32_t reserved;
} shunt_moe_desc;

typedef struct shunt_moe_weights {
  size_t struct_size;
  const shunt_weights* gate; /* [local slots, intermediate, hidden]; these three may be null on a rank with no slot */
  const shunt_weights* up;
  const shunt_weights* down;        /* [local slots, hidden, intermediate] */
  const shunt_weights* shared_gate; /* [1, shared_intermediate, hidden], whole on every rank */
  const shunt_weights* shared_up;
  const shunt_weights* shared_down;
  const shunt_router* router;

  /* Each of these is needed if the description asks for it, and null otherwise. */
  const shunt_weights* latent_in;  /* [1, latent, hidden], in the shared experts' format */
  const shunt_weights* latent_out; /* [1, hidden, latent], likewise */
  const void* shared_score;        /* [hidden] */
  const void* router_norm;         /* [hidden] */
  const void* latent_norm;         /* [latent] */
  shunt_dtype vector_dtype;        /* of those three, which start on 16-byte boundaries */
  int32_t reserved;
} shunt_moe_weights;

/* The scores come from `logits` if given, and else from the router's matrix. The choices are `ids` if given, else the
 * router's `id_table` if it has one, and else the best scores. Their weights are `route_weights`, which need `ids`, or
 * else come from the scores. */
typedef struct shunt_moe_args {
  size_t struct_size;
  int64_t num_tokens; /* may be 0; sharded, it may differ between ranks */
  const void* input;  /* [num_tokens, hidden] */
  int64_t input_stride;
  void* output; /* [num_tokens, hidden], the input itself or apart from it; scattering, this rank's rows, dense */
  int64_t output_stride;
  const shunt_moe_weights* weights;
  const int32_t* ids;         /* [num_tokens, top_k] */
  const float* route_weights; /* [num_tokens, top_k] */
  const void* logits;         /* [num_tokens, num_experts] */
  int64_t logits_stride;
  const int32_t* expert_map; /* this and expert_load as in shunt_dispatch_args */
  int64_t* expert_load;
  shunt_dtype logits_dtype;
  int32_t reserved;

  const void* router_input; /* [num_tokens, hidden], which the router reads in place of `input`; may be null */
  int64_t router_input_stride;
  const void* shared_input; /* the same for the shared experts and their score */
  int64_t shared_input_stride;
  const int32_t* token_ids; /* [num_tokens]; needed if the router has an id_table and `ids` is null */
  int64_t ids_stride;
  int64_t route_weights_stride;
  shunt_index_type index_type; /* of `ids` and `token_ids` */
  shunt_real_type route_weights_type;
} shunt_moe_args;

shunt_status shunt_moe_query_sizes(const shunt_moe_desc* desc, const shunt_mesh_desc* mesh, shunt_sizes* sizes);
shunt_status shunt_moe_plan(shunt_context* context, shunt_mesh* mesh, const shunt_moe_desc* desc, shunt_plan** plan);
/* The configurations of the GEMMs for `num_tokens`. A small batch may instead run as one launch that has no GEMM,
 * unless the description overrides a configuration. */
shunt_status shunt_moe_get_config(const shunt_plan* plan, int64_t num_tokens, shunt_gemm_config* gate_up,
                                  shunt_gemm_config* down);
/* Collective. */
shunt_status shunt_moe_execute(shunt_plan* plan, const shunt_moe_args* args, void* workspace, size_t workspace_bytes,
                               void* stream);

/* ---- Collectives: all ranks of a mesh take part, and none needs a workspace -------------------------------------- */

/* Which ranks form a group. */
typedef int32_t shunt_cluster_axis;
enum {
  SHUNT_CLUSTER_AXIS_NONE = 0, /* the whole mesh */
  SHUNT_CLUSTER_AXIS_0 = 1,    /* each column */
  SHUNT_CLUSTER_AXIS_1 = 2     /* each row */
};

/* Sums the group's tensors in F32, in rank order, rounds once, and leaves each rank its part. Across hosts, each host's
 * sum is rounded first. */
typedef struct shunt_reduce_scatter_desc {
  size_t struct_size;
  const int64_t* shape; /* [num_dims] of each rank's dense input, at its largest; host memory */
  int64_t granularity;  /* indices along `dim` in a unit of the partition; 0 is 1 */
  int32_t num_dims;
  int32_t has_dim; /* 0 partitions the tensor flat */
  int32_t dim;     /* may be negative */
  shunt_dtype dtype;
  shunt_cluster_axis cluster_axis;
  int32_t reserved;
} shunt_reduce_scatter_desc;

typedef struct shunt_reduce_scatter_args {
  size_t struct_size;
  const void* input;
  void* output;         /* this rank's part, dense: apart from the input or, if that part is contiguous, in its place */
  const int64_t* shape; /* this call's, the same on all ranks and no larger in any dimension; null is the plan's */
} shunt_reduce_scatter_args;

shunt_status shunt_reduce_scatter_query_sizes(const shunt_reduce_scatter_desc* desc, const shunt_mesh_desc* mesh,
                                              shunt_sizes* sizes);
shunt_status shunt_reduce_scatter_plan(shunt_context* context, shunt_mesh* mesh, const shunt_reduce_scatter_desc* desc,
                                       shunt_plan** plan);
/* Collective. */
shunt_status shunt_reduce_scatter_execute(shunt_plan* plan, const shunt_reduce_scatter_args* args, void* stream);

/* Sums the group's tensors as reduce-scatter does, and gives every rank the same bits. */
typedef struct shunt_all_reduce_desc {
  size_t struct_size;
  int64_t max_elements;
  shunt_dtype dtype;
  shunt_cluster_axis cluster_axis;
} shunt_all_reduce_desc;

typedef struct shunt_all_reduce_args {
  size_t struct_size;
  int64_t num_elements; /* the same in the whole group; may be 0 */
  const void* input;
  void* output; /* the input itself, or apart from it */
} shunt_all_reduce_args;

shunt_status shunt_all_reduce_query_sizes(const shunt_all_reduce_desc* desc, const shunt_mesh_desc* mesh,
                                          shunt_sizes* sizes);
shunt_status shunt_all_reduce_plan(shunt_context* context, shunt_mesh* mesh, const shunt_all_reduce_desc* desc,
                                   shunt_plan** plan);
/* Collective. */
shunt_status shunt_all_reduce_execute(shunt_plan* plan, const shunt_all_reduce_args* args, void* stream);

typedef int32_t shunt_topology;
enum {
  SHUNT_TOPOLOGY_AUTO = 0,
  SHUNT_TOPOLOGY_RING = 1,   /* neighbours only, both ways, wrapping */
  SHUNT_TOPOLOGY_LINEAR = 2, /* the same without the wrap */
  SHUNT_TOPOLOGY_DIRECT = 3  /* each to all */
};

/* Where an all-gather's output lies. If `strides` is null or all 0, each call's output is dense for that call's
 * lengths. Otherwise all strides are fixed when the plan is made, and shorter calls leave gaps. A 0 among them then
 * stands for the next dimension's stride times its planned extent, or for 1 in the last dimension. */
typedef struct shunt_memory_config {
  size_t struct_size;
  const int64_t* strides; /* [num_dims] of the output, in host memory; null is dense */
  shunt_memory memory;
  int32_t reserved;
} shunt_memory_config;

/* Concatenates the group's tensors along `dim`, in rank order, bit for bit.
 * `num_links` chooses no physical link: over peer memory only num_links * num_workers matters, and over NCCL it is the
 * number of messages for each shard. `num_buffers_per_channel` has no effect on a call that reaches straight into a
 * shunt_buffer, and over NCCL it only limits the bytes of one exchange. In a group of one rank, nothing is sent or
 * staged. */
typedef struct shunt_all_gather_desc {
  size_t struct_size;
  const int64_t* shape;         /* [num_dims] of this rank's dense input; host memory */
  const int64_t* shard_lengths; /* [ranks in the group] along `dim`, in host memory; null if all are equal */
  const shunt_memory_config* memory_config; /* null is dense, in device memory */
  int32_t num_dims;
  int32_t dim; /* may be negative */
  int32_t element_bytes;
  shunt_cluster_axis cluster_axis;
  shunt_topology topology;
  int32_t num_links;               /* independent channels per hop; 0 is 1 */
  int32_t num_workers;             /* blocks (on the CPU, threads) per link; 0 is the planner's choice */
  int32_t num_buffers_per_channel; /* staging slots in flight; 0 is the planner's choice */
} shunt_all_gather_desc;

typedef struct shunt_all_gather_args {
  size_t struct_size;
  const void* input; /* apart from the output or, if the shards are contiguous there, this rank's shard in its place */
  void* output;
  const int64_t* shard_lengths; /* this call's, the same in the whole group and none larger; null is the plan's */
} shunt_all_gather_args;

/* The schedule that a plan runs on this rank, for staged tensors of the planned size. */
typedef struct shunt_all_gather_schedule {
  size_t struct_size;
  int64_t buffer_bytes;   /* of one staging slot */
  int64_t bytes_per_link; /* that this rank sends on its busiest link, to all peers together */
  shunt_topology topology;
  int32_t num_links;
  int32_t num_workers;
  int32_t num_buffers_per_channel;
  int32_t num_steps; /* hops to the farthest rank */
  int32_t num_peers; /* that this rank sends to */
} shunt_all_gather_schedule;

shunt_status shunt_all_gather_query_sizes(const shunt_all_gather_desc* desc, const shunt_mesh_desc* mesh,
                                          shunt_sizes* sizes);
shunt_status shunt_all_gather_plan(shunt_context* context, shunt_mesh* mesh, const shunt_all_gather_desc* desc,
                                   shunt_plan** plan);
shunt_status shunt_all_gather_get_schedule(const shunt_plan* plan, shunt_all_gather_schedule* schedule);
/* Collective. */
shunt_status shunt_all_gather_execute(shunt_plan* plan, const shunt_all_gather_args* args, void* stream);

/* Sums A * B^T over the group and leaves each rank its partition of the rows. Each tile is added into its owner's
 * memory in `c_dtype`, in arrival order, so the bits may differ between runs. */
typedef struct shunt_gemm_reduce_scatter_desc {
  size_t struct_size;
  int64_t max_rows;
  int64_t n;
  int64_t k; /* this rank's */
  const shunt_gemm_config* config;
  shunt_format format; /* as in shunt_gemm_desc */
  shunt_dtype c_dtype;
  shunt_cluster_axis cluster_axis;
  int32_t reserved;
} shunt_gemm_reduce_scatter_desc;

typedef struct shunt_gemm_reduce_scatter_args {
  size_t struct_size;
  int64_t num_rows; /* the same on all ranks */
  const shunt_rows* a;
  const shunt_weights* b; /* one matrix */
  void* output;           /* [this rank's rows, n], dense */
} shunt_gemm_reduce_scatter_args;

shunt_status shunt_gemm_reduce_scatter_query_sizes(const shunt_gemm_reduce_scatter_desc* desc,
                                                   const shunt_mesh_desc* mesh, shunt_sizes* sizes);
shunt_status shunt_gemm_reduce_scatter_plan(shunt_context* context, shunt_mesh* mesh,
                                            const shunt_gemm_reduce_scatter_desc* desc, shunt_plan** plan);
/* Collective. */
shunt_status shunt_gemm_reduce_scatter_execute(shunt_plan* plan, const shunt_gemm_reduce_scatter_args* args,
                                               void* stream);

/* ---- Checkpoints ------------------------------------------------------------------------------------------------- */

/* A Hugging Face folder: config.json and single or sharded safetensors, memory-mapped. */
typedef struct shunt_checkpoint shunt_checkpoint;

typedef struct shunt_checkpoint_info {
  size_t struct_size;
  const char* model_type; /* lives as long as the checkpoint */
  int32_t num_layers;
  int32_t first_moe_layer;
} shunt_checkpoint_info;

shunt_status shunt_checkpoint_open(const char* folder, shunt_checkpoint** checkpoint);
shunt_status shunt_checkpoint_get_info(const shunt_checkpoint* checkpoint, shunt_checkpoint_info* info);
/* Fills in what the model fixes, with the stored formats (BF16 for F16 and F32), and zeroes the rest. The caller then
 * sets `max_tokens`. A struct of version 1.0's size gets one format for the whole layer, and any other feature that it
 * has no field for is refused. */
shunt_status shunt_checkpoint_describe(const shunt_checkpoint* checkpoint, int32_t layer, shunt_moe_desc* desc);
void shunt_checkpoint_destroy(shunt_checkpoint* checkpoint);

/* One rank's weights of one layer, in the context's memory. It does not need the checkpoint to stay open. */
typedef struct shunt_layer shunt_layer;

typedef void (*shunt_progress_function)(void* user_data, int64_t bytes_done, int64_t bytes_total);

/* At version 1.0's size, which ends after `format`, it loads the layer that shunt_checkpoint_describe gives a
 * shunt_moe_desc of 1.0's size. So take both structs from one version. */
typedef struct shunt_layer_desc {
  size_t struct_size;
  const int32_t* slot_experts; /* [num_slots], the expert in each slot of the whole mesh, in host memory; may be null */
  shunt_progress_function progress; /* called on the loading thread; may be null */
  void* user_data;
  int32_t layer;
  int32_t rank;
  int32_t num_ranks;  /* 0 is 1 */
  int32_t num_slots;  /* with slot_experts */
  int32_t has_format; /* non-zero converts the experts to `format`, except shared ones described with their own */
  shunt_format format;

  int32_t has_shared_format; /* non-zero converts the shared experts and the latent matrices to `shared_format` */
  shunt_format shared_format;
} shunt_layer_desc;

/* Reads only this rank's experts, and returns once they are in place. */
shunt_status shunt_layer_load(shunt_context* context, const shunt_checkpoint* checkpoint, const shunt_layer_desc* desc,
                              shunt_layer** layer);
/* What `*weights` points to lives as long as the layer. */
shunt_status shunt_layer_get_weights(const shunt_layer* layer, const shunt_moe_weights** weights);
void shunt_layer_destroy(shunt_layer* layer);

/* One BF16, F16 or F32 tensor of a safetensors file, in host memory. */
typedef struct shunt_tensor shunt_tensor;

typedef struct shunt_tensor_view {
  size_t struct_size;
  const void* data;
  const int64_t* shape; /* [num_dims] */
  int32_t num_dims;
  shunt_dtype dtype;
} shunt_tensor_view;

shunt_status shunt_tensor_read(const char* path, const char* name, shunt_tensor** tensor);
/* What the view points to lives as long as the tensor. */
shunt_status shunt_tensor_get_view(const shunt_tensor* tensor, shunt_tensor_view* view);
void shunt_tensor_destroy(shunt_tensor* tensor);
/* Copies an I32, U32 or I64 tensor of exactly `count` elements, such as a batch's token ids, to host memory. */
shunt_status shunt_tensor_read_ids(const char* path, const char* name, int32_t* ids, int64_t count);
/* Writes a file of one tensor. On failure, a file already at `path` stays as it was. */
shunt_status shunt_tensor_write(const char* path, const char* name, const shunt_tensor_view* view);

#ifdef __cplusplus
}
#endif

#endif /* SHUNT_CAPI_H */
