// Generated from include/capi.h by bindings/rust/generate. Do not edit.
pub const SHUNT_VERSION: i32 = 10100;
pub const SHUNT_MAX_EXPERTS: i32 = 4096;
pub const SHUNT_MAX_TOP_K: i32 = 32;
pub const SHUNT_MAX_REPLICAS: i32 = 64;
pub const SHUNT_MAX_RANKS: i32 = 1024;
pub const SHUNT_MAX_RANKS_PER_GPU: i32 = 8;
pub const SHUNT_MAX_TOKENS: i32 = 16777216;
pub const SHUNT_MAX_ROWS: i32 = 1073741824;
pub const SHUNT_MAX_WIDTH: i32 = 1048576;
pub const SHUNT_MAX_DIMS: i32 = 8;
pub const SHUNT_MAX_JSON_BYTES: i32 = 100000000;
pub const SHUNT_MAX_JSON_DEPTH: i32 = 64;
pub const SHUNT_TICKET_BYTES: i32 = 16384;
pub const SHUNT_MAX_UNCONNECTED: i32 = 16;
pub type __uint8_t = ::std::os::raw::c_uchar;
pub type __int32_t = ::std::os::raw::c_int;
pub type __int64_t = ::std::os::raw::c_long;
pub type shunt_status = i32;
pub const SHUNT_OK: _bindgen_ty_1 = 0;
pub const SHUNT_ERROR_INVALID_ARGUMENT: _bindgen_ty_1 = 1;
pub const SHUNT_ERROR_UNSUPPORTED: _bindgen_ty_1 = 2;
pub const SHUNT_ERROR_OUT_OF_MEMORY: _bindgen_ty_1 = 3;
pub const SHUNT_ERROR_FILE: _bindgen_ty_1 = 4;
pub const SHUNT_ERROR_BACKEND: _bindgen_ty_1 = 5;
pub const SHUNT_ERROR_MISMATCH: _bindgen_ty_1 = 6;
pub const SHUNT_ERROR_BAD_INPUT: _bindgen_ty_1 = 7;
pub const SHUNT_ERROR_OVERFLOW: _bindgen_ty_1 = 8;
pub const SHUNT_ERROR_TIMEOUT: _bindgen_ty_1 = 9;
pub const SHUNT_ERROR_ABORTED: _bindgen_ty_1 = 10;
pub const SHUNT_ERROR_INTERNAL: _bindgen_ty_1 = 11;
pub type _bindgen_ty_1 = ::std::os::raw::c_uint;
extern "C" {
    pub fn shunt_version() -> i32;
}
extern "C" {
    pub fn shunt_status_name(status: shunt_status) -> *const ::std::os::raw::c_char;
}
extern "C" {
    pub fn shunt_last_error() -> *const ::std::os::raw::c_char;
}
pub type shunt_dtype = i32;
pub const SHUNT_DTYPE_BF16: _bindgen_ty_2 = 0;
pub const SHUNT_DTYPE_F16: _bindgen_ty_2 = 1;
pub const SHUNT_DTYPE_F32: _bindgen_ty_2 = 2;
pub type _bindgen_ty_2 = ::std::os::raw::c_uint;
pub type shunt_real_type = i32;
pub const SHUNT_REAL_F32: _bindgen_ty_3 = 0;
pub const SHUNT_REAL_BF16: _bindgen_ty_3 = 1;
pub const SHUNT_REAL_F16: _bindgen_ty_3 = 2;
pub type _bindgen_ty_3 = ::std::os::raw::c_uint;
pub type shunt_index_type = i32;
pub const SHUNT_INDEX_I32: _bindgen_ty_4 = 0;
pub const SHUNT_INDEX_U32: _bindgen_ty_4 = 1;
pub const SHUNT_INDEX_I64: _bindgen_ty_4 = 2;
pub type _bindgen_ty_4 = ::std::os::raw::c_uint;
pub type shunt_format = i32;
pub const SHUNT_FORMAT_BF16: _bindgen_ty_5 = 0;
pub const SHUNT_FORMAT_FP8: _bindgen_ty_5 = 1;
pub const SHUNT_FORMAT_MXFP8: _bindgen_ty_5 = 2;
pub const SHUNT_FORMAT_MXFP4: _bindgen_ty_5 = 3;
pub const SHUNT_FORMAT_NVFP4: _bindgen_ty_5 = 4;
pub const SHUNT_FORMAT_FP8_ROW: _bindgen_ty_5 = 5;
pub const SHUNT_FORMAT_INT4_G32: _bindgen_ty_5 = 6;
pub const SHUNT_FORMAT_INT4_G64: _bindgen_ty_5 = 7;
pub const SHUNT_FORMAT_INT4_G128: _bindgen_ty_5 = 8;
pub const SHUNT_FORMAT_MXFP4_PACKED: _bindgen_ty_5 = 9;
pub const SHUNT_FORMAT_NVFP4_PACKED: _bindgen_ty_5 = 10;
pub const SHUNT_FORMAT_INT4_G32_PACKED: _bindgen_ty_5 = 11;
pub const SHUNT_FORMAT_INT4_G64_PACKED: _bindgen_ty_5 = 12;
pub const SHUNT_FORMAT_INT4_G128_PACKED: _bindgen_ty_5 = 13;
pub const SHUNT_FORMAT_MXFP4_W4A8: _bindgen_ty_5 = 14;
pub const SHUNT_FORMAT_NVFP4_W4A8: _bindgen_ty_5 = 15;
pub const SHUNT_FORMAT_INT4_G32_W4A8: _bindgen_ty_5 = 16;
pub const SHUNT_FORMAT_INT4_G64_W4A8: _bindgen_ty_5 = 17;
pub const SHUNT_FORMAT_INT4_G128_W4A8: _bindgen_ty_5 = 18;
pub type _bindgen_ty_5 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_format_info {
    pub struct_size: usize,
    pub name: *const ::std::os::raw::c_char,
    pub code_bits: i32,
    pub width_multiple: i32,
    pub scale_bytes: i32,
    pub block_width: i32,
    pub weight_block_rows: i32,
    pub has_tensor_scale: i32,
    pub activations: shunt_format,
    pub stored: shunt_format,
    pub packed: shunt_format,
    pub w4a8: shunt_format,
}
impl Default for shunt_format_info {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_format_query(format: shunt_format, info: *mut shunt_format_info) -> shunt_status;
}
pub type shunt_toggle = i32;
pub const SHUNT_TOGGLE_AUTO: _bindgen_ty_6 = 0;
pub const SHUNT_TOGGLE_ON: _bindgen_ty_6 = 1;
pub const SHUNT_TOGGLE_OFF: _bindgen_ty_6 = 2;
pub type _bindgen_ty_6 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_rows {
    pub struct_size: usize,
    pub data: *mut ::std::os::raw::c_void,
    pub row_stride: i64,
    pub scales: *mut ::std::os::raw::c_void,
    pub scale_row_stride: i64,
    pub scale_block_stride: i64,
    pub tensor_scale: *const f32,
}
impl Default for shunt_rows {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_weights {
    pub struct_size: usize,
    pub data: *const ::std::os::raw::c_void,
    pub row_stride: i64,
    pub expert_stride: i64,
    pub scales: *const ::std::os::raw::c_void,
    pub scale_row_stride: i64,
    pub scale_expert_stride: i64,
    pub tensor_scales: *const f32,
    pub bias: *const f32,
    pub bias_expert_stride: i64,
    pub format: shunt_format,
    pub reserved: i32,
    pub zero_points: *const u8,
    pub scale_dtype: shunt_dtype,
    pub bias_type: shunt_real_type,
}
impl Default for shunt_weights {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_weights_query_bytes(
        format: shunt_format,
        n: i64,
        k: i64,
        data_bytes: *mut usize,
        scale_bytes: *mut usize,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_weights_convert(
        source: *const ::std::os::raw::c_void,
        dtype: shunt_dtype,
        n: i64,
        k: i64,
        format: shunt_format,
        data: *mut ::std::os::raw::c_void,
        scales: *mut ::std::os::raw::c_void,
        tensor_scale: *mut f32,
    ) -> shunt_status;
}
pub type shunt_backend = i32;
pub const SHUNT_BACKEND_AUTO: _bindgen_ty_7 = 0;
pub const SHUNT_BACKEND_CUDA: _bindgen_ty_7 = 1;
pub const SHUNT_BACKEND_CPU: _bindgen_ty_7 = 2;
pub type _bindgen_ty_7 = ::std::os::raw::c_uint;
pub type shunt_code_path = i32;
pub const SHUNT_CODE_PATH_AUTO: _bindgen_ty_8 = 0;
pub const SHUNT_CODE_PATH_HOPPER: _bindgen_ty_8 = 1;
pub const SHUNT_CODE_PATH_PORTABLE: _bindgen_ty_8 = 2;
pub type _bindgen_ty_8 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_context {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_context_desc {
    pub struct_size: usize,
    pub backend: shunt_backend,
    pub device: i32,
    pub sm_budget: i32,
    pub cpu_threads: i32,
    pub code_path: shunt_code_path,
    pub shared_bytes: i32,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_context_info {
    pub struct_size: usize,
    pub name: *const ::std::os::raw::c_char,
    pub memory_bytes: usize,
    pub backend: shunt_backend,
    pub device: i32,
    pub sm_count: i32,
    pub sm_budget: i32,
    pub fallback_reason: *const ::std::os::raw::c_char,
    pub code_path: shunt_code_path,
    pub shared_bytes: i32,
}
impl Default for shunt_context_info {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_device_count(count: *mut i32) -> shunt_status;
}
extern "C" {
    pub fn shunt_context_create(desc: *const shunt_context_desc, context: *mut *mut shunt_context) -> shunt_status;
}
extern "C" {
    pub fn shunt_context_get_info(context: *const shunt_context, info: *mut shunt_context_info) -> shunt_status;
}
extern "C" {
    pub fn shunt_context_destroy(context: *mut shunt_context);
}
pub type shunt_memory = i32;
pub const SHUNT_MEMORY_DEVICE: _bindgen_ty_9 = 0;
pub const SHUNT_MEMORY_PINNED_HOST: _bindgen_ty_9 = 1;
pub type _bindgen_ty_9 = ::std::os::raw::c_uint;
extern "C" {
    pub fn shunt_memory_allocate(
        context: *mut shunt_context,
        kind: shunt_memory,
        bytes: usize,
        pointer: *mut *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_memory_free(context: *mut shunt_context, pointer: *mut ::std::os::raw::c_void) -> shunt_status;
}
extern "C" {
    pub fn shunt_memory_copy(
        context: *mut shunt_context,
        destination: *mut ::std::os::raw::c_void,
        source: *const ::std::os::raw::c_void,
        bytes: usize,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_memory_fill(
        context: *mut shunt_context,
        destination: *mut ::std::os::raw::c_void,
        byte: i32,
        bytes: usize,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_transpose_args {
    pub struct_size: usize,
    pub input: *const ::std::os::raw::c_void,
    pub row_stride: i64,
    pub expert_stride: i64,
    pub output: *mut ::std::os::raw::c_void,
    pub k: i64,
    pub n: i64,
    pub num_experts: i32,
    pub element_bits: i32,
}
impl Default for shunt_transpose_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_weights_transpose(
        context: *mut shunt_context,
        args: *const shunt_transpose_args,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_pack_args {
    pub struct_size: usize,
    pub input: *const ::std::os::raw::c_void,
    pub row_stride: i64,
    pub expert_stride: i64,
    pub output: *mut ::std::os::raw::c_void,
    pub n: i64,
    pub k: i64,
    pub num_experts: i32,
    pub format: shunt_format,
}
impl Default for shunt_pack_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_weights_pack(
        context: *mut shunt_context,
        args: *const shunt_pack_args,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
pub type shunt_host_function = ::std::option::Option<unsafe extern "C" fn(user_data: *mut ::std::os::raw::c_void)>;
extern "C" {
    pub fn shunt_stream_create(context: *mut shunt_context, stream: *mut *mut ::std::os::raw::c_void) -> shunt_status;
}
extern "C" {
    pub fn shunt_stream_synchronize(context: *mut shunt_context, stream: *mut ::std::os::raw::c_void) -> shunt_status;
}
extern "C" {
    pub fn shunt_stream_call_host(
        context: *mut shunt_context,
        function: shunt_host_function,
        user_data: *mut ::std::os::raw::c_void,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_stream_destroy(context: *mut shunt_context, stream: *mut ::std::os::raw::c_void) -> shunt_status;
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_event {
    _unused: [u8; 0],
}
extern "C" {
    pub fn shunt_event_create(context: *mut shunt_context, event: *mut *mut shunt_event) -> shunt_status;
}
extern "C" {
    pub fn shunt_event_record(event: *mut shunt_event, stream: *mut ::std::os::raw::c_void) -> shunt_status;
}
extern "C" {
    pub fn shunt_event_wait(event: *mut shunt_event, stream: *mut ::std::os::raw::c_void) -> shunt_status;
}
extern "C" {
    pub fn shunt_event_get_elapsed(
        start: *mut shunt_event,
        end: *mut shunt_event,
        microseconds: *mut f64,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_event_destroy(event: *mut shunt_event);
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_graph {
    _unused: [u8; 0],
}
extern "C" {
    pub fn shunt_graph_begin_capture(context: *mut shunt_context, stream: *mut ::std::os::raw::c_void) -> shunt_status;
}
extern "C" {
    pub fn shunt_graph_end_capture(
        context: *mut shunt_context,
        stream: *mut ::std::os::raw::c_void,
        graph: *mut *mut shunt_graph,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_graph_launch(graph: *mut shunt_graph, stream: *mut ::std::os::raw::c_void) -> shunt_status;
}
extern "C" {
    pub fn shunt_graph_destroy(graph: *mut shunt_graph);
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_mesh {
    _unused: [u8; 0],
}
pub type shunt_transport = i32;
pub const SHUNT_TRANSPORT_AUTO: _bindgen_ty_10 = 0;
pub const SHUNT_TRANSPORT_PEER: _bindgen_ty_10 = 1;
pub const SHUNT_TRANSPORT_NCCL: _bindgen_ty_10 = 2;
pub type _bindgen_ty_10 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_mesh_desc {
    pub struct_size: usize,
    pub timeout_ms: i64,
    pub rank: i32,
    pub num_ranks: i32,
    pub columns: i32,
    pub transport: shunt_transport,
    pub exchange_bytes: i64,
    pub ranks_per_host: i32,
    pub reserved: i32,
}
pub type shunt_all_gather_function = ::std::option::Option<
    unsafe extern "C" fn(
        user_data: *mut ::std::os::raw::c_void,
        mine: *const ::std::os::raw::c_void,
        all: *mut ::std::os::raw::c_void,
        bytes: usize,
    ) -> i32,
>;
extern "C" {
    pub fn shunt_mesh_create(
        context: *mut shunt_context,
        desc: *const shunt_mesh_desc,
        mesh: *mut *mut shunt_mesh,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_mesh_export(mesh: *mut shunt_mesh, ticket: *mut ::std::os::raw::c_void) -> shunt_status;
}
extern "C" {
    pub fn shunt_mesh_connect(
        mesh: *mut shunt_mesh,
        tickets: *const ::std::os::raw::c_void,
        bytes: usize,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_mesh_connect_local(meshes: *const *mut shunt_mesh, num_ranks: i32) -> shunt_status;
}
extern "C" {
    pub fn shunt_mesh_connect_with(
        mesh: *mut shunt_mesh,
        all_gather: shunt_all_gather_function,
        user_data: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_mesh_connect_nccl(mesh: *mut shunt_mesh, nccl_comm: *mut ::std::os::raw::c_void) -> shunt_status;
}
extern "C" {
    pub fn shunt_mesh_get_desc(mesh: *const shunt_mesh, desc: *mut shunt_mesh_desc) -> shunt_status;
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_peer_info {
    pub struct_size: usize,
    pub fallback_reason: *const ::std::os::raw::c_char,
    pub transport: shunt_transport,
    pub host: i32,
    pub nccl_bytes_sent: i64,
    pub relayed_bytes: i64,
}
impl Default for shunt_peer_info {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_mesh_get_peer(mesh: *const shunt_mesh, rank: i32, info: *mut shunt_peer_info) -> shunt_status;
}
extern "C" {
    pub fn shunt_mesh_poll(mesh: *const shunt_mesh) -> shunt_status;
}
extern "C" {
    pub fn shunt_mesh_abort(mesh: *mut shunt_mesh) -> shunt_status;
}
extern "C" {
    pub fn shunt_mesh_destroy(mesh: *mut shunt_mesh);
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_buffer {
    _unused: [u8; 0],
}
extern "C" {
    pub fn shunt_buffer_create(mesh: *mut shunt_mesh, bytes: usize, buffer: *mut *mut shunt_buffer) -> shunt_status;
}
extern "C" {
    pub fn shunt_buffer_get_pointer(
        buffer: *const shunt_buffer,
        pointer: *mut *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_buffer_destroy(buffer: *mut shunt_buffer);
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_plan {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_sizes {
    pub struct_size: usize,
    pub workspace_bytes: usize,
    pub peer_bytes: usize,
}
extern "C" {
    pub fn shunt_plan_get_sizes(plan: *const shunt_plan, sizes: *mut shunt_sizes) -> shunt_status;
}
extern "C" {
    pub fn shunt_plan_poll(plan: *mut shunt_plan) -> shunt_status;
}
extern "C" {
    pub fn shunt_plan_limit_tokens(plan: *mut shunt_plan, tokens: i64) -> shunt_status;
}
extern "C" {
    pub fn shunt_plan_send_exact_sizes(plan: *mut shunt_plan, enabled: i32) -> shunt_status;
}
extern "C" {
    pub fn shunt_plan_destroy(plan: *mut shunt_plan);
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_partition_desc {
    pub struct_size: usize,
    pub axis_size: i64,
    pub unit_numel: i64,
    pub threads_per_gpu: i64,
    pub num_ranks: i32,
    pub dtype: shunt_dtype,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_partition_info {
    pub struct_size: usize,
    pub axis_size: i64,
    pub unit_numel: i64,
    pub axis_part: i64,
    pub axis_remainder: i64,
    pub stride: i64,
    pub tail: i64,
    pub rank_unit_start: i64,
    pub rank_units: i64,
    pub rank_num_elements: i64,
    pub rank_part: i64,
    pub rank_start: i64,
    pub rank_end: i64,
    pub thr_local_start: i64,
}
extern "C" {
    pub fn shunt_partition_query(
        desc: *const shunt_partition_desc,
        rank: i32,
        thread: i64,
        info: *mut shunt_partition_info,
    ) -> shunt_status;
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_role_split_desc {
    pub struct_size: usize,
    pub hidden: i64,
    pub block_size: i32,
    pub n_trips: i32,
    pub flag: i32,
    pub reserved: i32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_role_split_info {
    pub struct_size: usize,
    pub enabled: i32,
    pub n_warps: i32,
    pub n_publisher_warps: i32,
    pub n_copy_warps: i32,
    pub n_copy_threads: i32,
    pub n_items: i32,
    pub n_trips: i32,
    pub is_copy_role: i32,
    pub copy_role_index: i32,
    pub is_publisher_role: i32,
    pub publisher_role_index: i32,
    pub reserved: i32,
}
extern "C" {
    pub fn shunt_role_split_query(
        desc: *const shunt_role_split_desc,
        thread: i32,
        info: *mut shunt_role_split_info,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_plan_get_role_split(plan: *const shunt_plan, desc: *mut shunt_role_split_desc) -> shunt_status;
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_scheduler {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_scheduler_desc {
    pub struct_size: usize,
    pub problems: *const i32,
    pub num_groups: i32,
    pub max_groups: i32,
    pub tile_m: i32,
    pub tile_n: i32,
    pub tile_k: i32,
    pub cta_group: i32,
    pub num_stages: i32,
    pub grid: i32,
    pub band: i32,
    pub reserved: i32,
}
impl Default for shunt_scheduler_desc {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_work_item {
    pub struct_size: usize,
    pub valid: i32,
    pub group: i32,
    pub m: i32,
    pub n: i32,
    pub l: i32,
    pub k_tile_count: i32,
    pub group_changed: i32,
    pub reserved: i32,
}
extern "C" {
    pub fn shunt_scheduler_count_tiles(desc: *const shunt_scheduler_desc, tiles: *mut i64) -> shunt_status;
}
extern "C" {
    pub fn shunt_scheduler_create(
        desc: *const shunt_scheduler_desc,
        block: i32,
        scheduler: *mut *mut shunt_scheduler,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_scheduler_next(scheduler: *mut shunt_scheduler, item: *mut shunt_work_item) -> shunt_status;
}
extern "C" {
    pub fn shunt_scheduler_destroy(scheduler: *mut shunt_scheduler);
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_epilogue_info {
    pub struct_size: usize,
    pub tma_bm: i32,
    pub stage_n: i32,
    pub swizzle: i32,
    pub num_buffers: i32,
}
extern "C" {
    pub fn shunt_epilogue_query(c_dtype: shunt_dtype, info: *mut shunt_epilogue_info) -> shunt_status;
}
pub type shunt_gemm_layout = i32;
pub const SHUNT_GEMM_LAYOUT_RAGGED: _bindgen_ty_11 = 0;
pub const SHUNT_GEMM_LAYOUT_MASKED: _bindgen_ty_11 = 1;
pub const SHUNT_GEMM_LAYOUT_GENERAL: _bindgen_ty_11 = 2;
pub type _bindgen_ty_11 = ::std::os::raw::c_uint;
pub type shunt_epilogue = i32;
pub const SHUNT_EPILOGUE_STORE: _bindgen_ty_12 = 0;
pub const SHUNT_EPILOGUE_REDUCE: _bindgen_ty_12 = 1;
pub type _bindgen_ty_12 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_gemm_config {
    pub struct_size: usize,
    pub tile_m: i32,
    pub cta_group: i32,
    pub pipeline_stages: i32,
    pub split_k: i32,
    pub band: i32,
    pub grid: i32,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_gemm_desc {
    pub struct_size: usize,
    pub max_rows: i64,
    pub n: i64,
    pub k: i64,
    pub config: *const shunt_gemm_config,
    pub num_groups: i32,
    pub layout: shunt_gemm_layout,
    pub format: shunt_format,
    pub c_dtype: shunt_dtype,
    pub epilogue: shunt_epilogue,
    pub reserved: i32,
}
impl Default for shunt_gemm_desc {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_gemm_args {
    pub struct_size: usize,
    pub a: *const shunt_rows,
    pub b: *const shunt_weights,
    pub c: *mut ::std::os::raw::c_void,
    pub c_stride: i64,
    pub offsets: *const i32,
    pub counts: *const i32,
    pub num_rows: i64,
    pub expected_rows: i64,
    pub problems: *const i32,
    pub a_pointers: *const *const ::std::os::raw::c_void,
    pub a_scale_pointers: *const *const ::std::os::raw::c_void,
    pub b_pointers: *const *const ::std::os::raw::c_void,
    pub b_scale_pointers: *const *const ::std::os::raw::c_void,
    pub c_pointers: *const *mut ::std::os::raw::c_void,
    pub row_strides: *const i64,
    pub has_num_rows: i32,
    pub reserved: i32,
}
impl Default for shunt_gemm_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_gemm_query_sizes(desc: *const shunt_gemm_desc, sizes: *mut shunt_sizes) -> shunt_status;
}
extern "C" {
    pub fn shunt_gemm_plan(
        context: *mut shunt_context,
        desc: *const shunt_gemm_desc,
        plan: *mut *mut shunt_plan,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_gemm_get_config(
        plan: *const shunt_plan,
        expected_rows: i64,
        config: *mut shunt_gemm_config,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_gemm_execute(
        plan: *mut shunt_plan,
        args: *const shunt_gemm_args,
        workspace: *mut ::std::os::raw::c_void,
        workspace_bytes: usize,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
pub type shunt_scoring = i32;
pub const SHUNT_SCORING_SOFTMAX: _bindgen_ty_13 = 0;
pub const SHUNT_SCORING_SIGMOID: _bindgen_ty_13 = 1;
pub const SHUNT_SCORING_SQRT_SOFTPLUS: _bindgen_ty_13 = 2;
pub type _bindgen_ty_13 = ::std::os::raw::c_uint;
pub type shunt_group_ranking = i32;
pub const SHUNT_GROUP_RANKING_BEST_TWO: _bindgen_ty_14 = 0;
pub const SHUNT_GROUP_RANKING_BEST: _bindgen_ty_14 = 1;
pub type _bindgen_ty_14 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_route_desc {
    pub struct_size: usize,
    pub max_tokens: i64,
    pub hidden: i64,
    pub num_experts: i32,
    pub top_k: i32,
    pub dtype: shunt_dtype,
    pub scoring: shunt_scoring,
    pub renormalize: i32,
    pub num_groups: i32,
    pub top_groups: i32,
    pub routed_scale: f32,
    pub group_ranking: shunt_group_ranking,
    pub reserved: i32,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_router {
    pub struct_size: usize,
    pub matrix: *const ::std::os::raw::c_void,
    pub row_stride: i64,
    pub logit_bias: *const f32,
    pub choice_bias: *const f32,
    pub dtype: shunt_dtype,
    pub reserved: i32,
    pub expert_scales: *const f32,
    pub id_table: *const i32,
    pub id_table_rows: i64,
    pub logit_bias_type: shunt_real_type,
    pub choice_bias_type: shunt_real_type,
}
impl Default for shunt_router {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_route_args {
    pub struct_size: usize,
    pub num_tokens: i64,
    pub logits: *const ::std::os::raw::c_void,
    pub logits_stride: i64,
    pub input: *const ::std::os::raw::c_void,
    pub input_stride: i64,
    pub router: *const shunt_router,
    pub ids: *mut i32,
    pub weights: *mut f32,
    pub logits_dtype: shunt_dtype,
    pub reserved: i32,
}
impl Default for shunt_route_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_route_query_sizes(desc: *const shunt_route_desc, sizes: *mut shunt_sizes) -> shunt_status;
}
extern "C" {
    pub fn shunt_route_plan(
        context: *mut shunt_context,
        desc: *const shunt_route_desc,
        plan: *mut *mut shunt_plan,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_route_execute(
        plan: *mut shunt_plan,
        args: *const shunt_route_args,
        workspace: *mut ::std::os::raw::c_void,
        workspace_bytes: usize,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_quantize_desc {
    pub struct_size: usize,
    pub max_rows: i64,
    pub width: i64,
    pub dtype: shunt_dtype,
    pub format: shunt_format,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_quantize_args {
    pub struct_size: usize,
    pub num_rows: i64,
    pub input: *const ::std::os::raw::c_void,
    pub input_stride: i64,
    pub output: *const shunt_rows,
}
impl Default for shunt_quantize_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_quantize_plan(
        context: *mut shunt_context,
        desc: *const shunt_quantize_desc,
        plan: *mut *mut shunt_plan,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_quantize_execute(
        plan: *mut shunt_plan,
        args: *const shunt_quantize_args,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
pub type shunt_phase = i32;
pub const SHUNT_PHASE_BOTH: _bindgen_ty_15 = 0;
pub const SHUNT_PHASE_SEND: _bindgen_ty_15 = 1;
pub const SHUNT_PHASE_RECEIVE: _bindgen_ty_15 = 2;
pub type _bindgen_ty_15 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_dispatch_desc {
    pub struct_size: usize,
    pub max_tokens: i64,
    pub hidden: i64,
    pub receive_capacity: i64,
    pub num_experts: i32,
    pub top_k: i32,
    pub num_slots: i32,
    pub max_replicas: i32,
    pub dtype: shunt_dtype,
    pub format: shunt_format,
    pub role_split: shunt_toggle,
    pub block_size: i32,
    pub n_trips: i32,
    pub reserved: i32,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_dispatch_args {
    pub struct_size: usize,
    pub num_tokens: i64,
    pub input: *const ::std::os::raw::c_void,
    pub input_stride: i64,
    pub ids: *const i32,
    pub expert_map: *const i32,
    pub expert_load: *mut i64,
    pub rows: *const shunt_rows,
    pub offsets: *mut i32,
    pub origins: *mut i32,
    pub routes: *mut i32,
    pub phase: shunt_phase,
    pub reserved: i32,
}
impl Default for shunt_dispatch_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_dispatch_query_sizes(
        desc: *const shunt_dispatch_desc,
        mesh: *const shunt_mesh_desc,
        sizes: *mut shunt_sizes,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_dispatch_plan(
        context: *mut shunt_context,
        mesh: *mut shunt_mesh,
        desc: *const shunt_dispatch_desc,
        plan: *mut *mut shunt_plan,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_dispatch_execute(
        plan: *mut shunt_plan,
        args: *const shunt_dispatch_args,
        workspace: *mut ::std::os::raw::c_void,
        workspace_bytes: usize,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_combine_desc {
    pub struct_size: usize,
    pub max_tokens: i64,
    pub hidden: i64,
    pub receive_capacity: i64,
    pub num_slots: i32,
    pub top_k: i32,
    pub row_dtype: shunt_dtype,
    pub dtype: shunt_dtype,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_combine_args {
    pub struct_size: usize,
    pub num_tokens: i64,
    pub rows: *const ::std::os::raw::c_void,
    pub row_stride: i64,
    pub offsets: *const i32,
    pub origins: *const i32,
    pub routes: *const i32,
    pub weights: *const f32,
    pub output: *mut ::std::os::raw::c_void,
    pub output_stride: i64,
    pub phase: shunt_phase,
    pub reserved: i32,
}
impl Default for shunt_combine_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_combine_query_sizes(
        desc: *const shunt_combine_desc,
        mesh: *const shunt_mesh_desc,
        sizes: *mut shunt_sizes,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_combine_plan(
        context: *mut shunt_context,
        mesh: *mut shunt_mesh,
        desc: *const shunt_combine_desc,
        plan: *mut *mut shunt_plan,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_combine_execute(
        plan: *mut shunt_plan,
        args: *const shunt_combine_args,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
pub type shunt_activation = i32;
pub const SHUNT_ACTIVATION_SWIGLU: _bindgen_ty_16 = 0;
pub const SHUNT_ACTIVATION_GEGLU: _bindgen_ty_16 = 1;
pub const SHUNT_ACTIVATION_GEGLU_TANH: _bindgen_ty_16 = 2;
pub const SHUNT_ACTIVATION_GPT_OSS: _bindgen_ty_16 = 3;
pub const SHUNT_ACTIVATION_SWIGLU_CAPPED: _bindgen_ty_16 = 4;
pub const SHUNT_ACTIVATION_SITU: _bindgen_ty_16 = 5;
pub const SHUNT_ACTIVATION_RELU2: _bindgen_ty_16 = 6;
pub type _bindgen_ty_16 = ::std::os::raw::c_uint;
pub type shunt_weighting = i32;
pub const SHUNT_WEIGHTING_OUTPUT: _bindgen_ty_17 = 0;
pub const SHUNT_WEIGHTING_INPUT: _bindgen_ty_17 = 1;
pub type _bindgen_ty_17 = ::std::os::raw::c_uint;
pub type shunt_combine_mode = i32;
pub const SHUNT_COMBINE_ORDERED: _bindgen_ty_18 = 0;
pub const SHUNT_COMBINE_REDUCE: _bindgen_ty_18 = 1;
pub type _bindgen_ty_18 = ::std::os::raw::c_uint;
pub type shunt_token_mode = i32;
pub const SHUNT_TOKENS_SHARDED: _bindgen_ty_19 = 0;
pub const SHUNT_TOKENS_REPLICATED: _bindgen_ty_19 = 1;
pub const SHUNT_TOKENS_REPLICATED_SCATTER: _bindgen_ty_19 = 2;
pub type _bindgen_ty_19 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_moe_desc {
    pub struct_size: usize,
    pub max_tokens: i64,
    pub hidden: i64,
    pub intermediate: i64,
    pub shared_intermediate: i64,
    pub receive_capacity: i64,
    pub gate_up_config: *const shunt_gemm_config,
    pub down_config: *const shunt_gemm_config,
    pub num_experts: i32,
    pub top_k: i32,
    pub dtype: shunt_dtype,
    pub format: shunt_format,
    pub activation: shunt_activation,
    pub activation_limit: f32,
    pub combine: shunt_combine_mode,
    pub token_mode: shunt_token_mode,
    pub scoring: shunt_scoring,
    pub renormalize: i32,
    pub num_groups: i32,
    pub top_groups: i32,
    pub routed_scale: f32,
    pub num_slots: i32,
    pub max_replicas: i32,
    pub role_split: shunt_toggle,
    pub block_size: i32,
    pub n_trips: i32,
    pub batch_invariant: i32,
    pub group_ranking: shunt_group_ranking,
    pub weighting: shunt_weighting,
    pub num_identity_experts: i32,
    pub gate_bound: f32,
    pub up_bound: f32,
    pub has_shared_format: i32,
    pub shared_format: shunt_format,
    pub has_shared_limit: i32,
    pub shared_limit: f32,
    pub has_shared_score: i32,
    pub has_router_norm: i32,
    pub has_latent_norm: i32,
    pub norm_epsilon: f32,
    pub latent: i64,
    pub has_absent_id: i32,
    pub absent_id: i32,
    pub skips_unmapped: i32,
    pub partial_rank: i32,
    pub partial_num_ranks: i32,
    pub reserved: i32,
}
impl Default for shunt_moe_desc {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_moe_weights {
    pub struct_size: usize,
    pub gate: *const shunt_weights,
    pub up: *const shunt_weights,
    pub down: *const shunt_weights,
    pub shared_gate: *const shunt_weights,
    pub shared_up: *const shunt_weights,
    pub shared_down: *const shunt_weights,
    pub router: *const shunt_router,
    pub latent_in: *const shunt_weights,
    pub latent_out: *const shunt_weights,
    pub shared_score: *const ::std::os::raw::c_void,
    pub router_norm: *const ::std::os::raw::c_void,
    pub latent_norm: *const ::std::os::raw::c_void,
    pub vector_dtype: shunt_dtype,
    pub reserved: i32,
}
impl Default for shunt_moe_weights {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_moe_args {
    pub struct_size: usize,
    pub num_tokens: i64,
    pub input: *const ::std::os::raw::c_void,
    pub input_stride: i64,
    pub output: *mut ::std::os::raw::c_void,
    pub output_stride: i64,
    pub weights: *const shunt_moe_weights,
    pub ids: *const i32,
    pub route_weights: *const f32,
    pub logits: *const ::std::os::raw::c_void,
    pub logits_stride: i64,
    pub expert_map: *const i32,
    pub expert_load: *mut i64,
    pub logits_dtype: shunt_dtype,
    pub reserved: i32,
    pub router_input: *const ::std::os::raw::c_void,
    pub router_input_stride: i64,
    pub shared_input: *const ::std::os::raw::c_void,
    pub shared_input_stride: i64,
    pub token_ids: *const i32,
    pub ids_stride: i64,
    pub route_weights_stride: i64,
    pub index_type: shunt_index_type,
    pub route_weights_type: shunt_real_type,
}
impl Default for shunt_moe_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_moe_query_sizes(
        desc: *const shunt_moe_desc,
        mesh: *const shunt_mesh_desc,
        sizes: *mut shunt_sizes,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_moe_plan(
        context: *mut shunt_context,
        mesh: *mut shunt_mesh,
        desc: *const shunt_moe_desc,
        plan: *mut *mut shunt_plan,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_moe_get_config(
        plan: *const shunt_plan,
        num_tokens: i64,
        gate_up: *mut shunt_gemm_config,
        down: *mut shunt_gemm_config,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_moe_execute(
        plan: *mut shunt_plan,
        args: *const shunt_moe_args,
        workspace: *mut ::std::os::raw::c_void,
        workspace_bytes: usize,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
pub type shunt_cluster_axis = i32;
pub const SHUNT_CLUSTER_AXIS_NONE: _bindgen_ty_20 = 0;
pub const SHUNT_CLUSTER_AXIS_0: _bindgen_ty_20 = 1;
pub const SHUNT_CLUSTER_AXIS_1: _bindgen_ty_20 = 2;
pub type _bindgen_ty_20 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_reduce_scatter_desc {
    pub struct_size: usize,
    pub shape: *const i64,
    pub granularity: i64,
    pub num_dims: i32,
    pub has_dim: i32,
    pub dim: i32,
    pub dtype: shunt_dtype,
    pub cluster_axis: shunt_cluster_axis,
    pub reserved: i32,
}
impl Default for shunt_reduce_scatter_desc {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_reduce_scatter_args {
    pub struct_size: usize,
    pub input: *const ::std::os::raw::c_void,
    pub output: *mut ::std::os::raw::c_void,
    pub shape: *const i64,
}
impl Default for shunt_reduce_scatter_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_reduce_scatter_query_sizes(
        desc: *const shunt_reduce_scatter_desc,
        mesh: *const shunt_mesh_desc,
        sizes: *mut shunt_sizes,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_reduce_scatter_plan(
        context: *mut shunt_context,
        mesh: *mut shunt_mesh,
        desc: *const shunt_reduce_scatter_desc,
        plan: *mut *mut shunt_plan,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_reduce_scatter_execute(
        plan: *mut shunt_plan,
        args: *const shunt_reduce_scatter_args,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_all_reduce_desc {
    pub struct_size: usize,
    pub max_elements: i64,
    pub dtype: shunt_dtype,
    pub cluster_axis: shunt_cluster_axis,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_all_reduce_args {
    pub struct_size: usize,
    pub num_elements: i64,
    pub input: *const ::std::os::raw::c_void,
    pub output: *mut ::std::os::raw::c_void,
}
impl Default for shunt_all_reduce_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_all_reduce_query_sizes(
        desc: *const shunt_all_reduce_desc,
        mesh: *const shunt_mesh_desc,
        sizes: *mut shunt_sizes,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_all_reduce_plan(
        context: *mut shunt_context,
        mesh: *mut shunt_mesh,
        desc: *const shunt_all_reduce_desc,
        plan: *mut *mut shunt_plan,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_all_reduce_execute(
        plan: *mut shunt_plan,
        args: *const shunt_all_reduce_args,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
pub type shunt_topology = i32;
pub const SHUNT_TOPOLOGY_AUTO: _bindgen_ty_21 = 0;
pub const SHUNT_TOPOLOGY_RING: _bindgen_ty_21 = 1;
pub const SHUNT_TOPOLOGY_LINEAR: _bindgen_ty_21 = 2;
pub const SHUNT_TOPOLOGY_DIRECT: _bindgen_ty_21 = 3;
pub type _bindgen_ty_21 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_memory_config {
    pub struct_size: usize,
    pub strides: *const i64,
    pub memory: shunt_memory,
    pub reserved: i32,
}
impl Default for shunt_memory_config {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_all_gather_desc {
    pub struct_size: usize,
    pub shape: *const i64,
    pub shard_lengths: *const i64,
    pub memory_config: *const shunt_memory_config,
    pub num_dims: i32,
    pub dim: i32,
    pub element_bytes: i32,
    pub cluster_axis: shunt_cluster_axis,
    pub topology: shunt_topology,
    pub num_links: i32,
    pub num_workers: i32,
    pub num_buffers_per_channel: i32,
}
impl Default for shunt_all_gather_desc {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_all_gather_args {
    pub struct_size: usize,
    pub input: *const ::std::os::raw::c_void,
    pub output: *mut ::std::os::raw::c_void,
    pub shard_lengths: *const i64,
}
impl Default for shunt_all_gather_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct shunt_all_gather_schedule {
    pub struct_size: usize,
    pub buffer_bytes: i64,
    pub bytes_per_link: i64,
    pub topology: shunt_topology,
    pub num_links: i32,
    pub num_workers: i32,
    pub num_buffers_per_channel: i32,
    pub num_steps: i32,
    pub num_peers: i32,
}
extern "C" {
    pub fn shunt_all_gather_query_sizes(
        desc: *const shunt_all_gather_desc,
        mesh: *const shunt_mesh_desc,
        sizes: *mut shunt_sizes,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_all_gather_plan(
        context: *mut shunt_context,
        mesh: *mut shunt_mesh,
        desc: *const shunt_all_gather_desc,
        plan: *mut *mut shunt_plan,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_all_gather_get_schedule(
        plan: *const shunt_plan,
        schedule: *mut shunt_all_gather_schedule,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_all_gather_execute(
        plan: *mut shunt_plan,
        args: *const shunt_all_gather_args,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_gemm_reduce_scatter_desc {
    pub struct_size: usize,
    pub max_rows: i64,
    pub n: i64,
    pub k: i64,
    pub config: *const shunt_gemm_config,
    pub format: shunt_format,
    pub c_dtype: shunt_dtype,
    pub cluster_axis: shunt_cluster_axis,
    pub reserved: i32,
}
impl Default for shunt_gemm_reduce_scatter_desc {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_gemm_reduce_scatter_args {
    pub struct_size: usize,
    pub num_rows: i64,
    pub a: *const shunt_rows,
    pub b: *const shunt_weights,
    pub output: *mut ::std::os::raw::c_void,
}
impl Default for shunt_gemm_reduce_scatter_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_gemm_reduce_scatter_query_sizes(
        desc: *const shunt_gemm_reduce_scatter_desc,
        mesh: *const shunt_mesh_desc,
        sizes: *mut shunt_sizes,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_gemm_reduce_scatter_plan(
        context: *mut shunt_context,
        mesh: *mut shunt_mesh,
        desc: *const shunt_gemm_reduce_scatter_desc,
        plan: *mut *mut shunt_plan,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_gemm_reduce_scatter_execute(
        plan: *mut shunt_plan,
        args: *const shunt_gemm_reduce_scatter_args,
        stream: *mut ::std::os::raw::c_void,
    ) -> shunt_status;
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_checkpoint {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_checkpoint_info {
    pub struct_size: usize,
    pub model_type: *const ::std::os::raw::c_char,
    pub num_layers: i32,
    pub first_moe_layer: i32,
}
impl Default for shunt_checkpoint_info {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_checkpoint_open(
        folder: *const ::std::os::raw::c_char,
        checkpoint: *mut *mut shunt_checkpoint,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_checkpoint_get_info(
        checkpoint: *const shunt_checkpoint,
        info: *mut shunt_checkpoint_info,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_checkpoint_describe(
        checkpoint: *const shunt_checkpoint,
        layer: i32,
        desc: *mut shunt_moe_desc,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_checkpoint_destroy(checkpoint: *mut shunt_checkpoint);
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_layer {
    _unused: [u8; 0],
}
pub type shunt_progress_function = ::std::option::Option<
    unsafe extern "C" fn(user_data: *mut ::std::os::raw::c_void, bytes_done: i64, bytes_total: i64),
>;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_layer_desc {
    pub struct_size: usize,
    pub slot_experts: *const i32,
    pub progress: shunt_progress_function,
    pub user_data: *mut ::std::os::raw::c_void,
    pub layer: i32,
    pub rank: i32,
    pub num_ranks: i32,
    pub num_slots: i32,
    pub has_format: i32,
    pub format: shunt_format,
    pub has_shared_format: i32,
    pub shared_format: shunt_format,
}
impl Default for shunt_layer_desc {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_layer_load(
        context: *mut shunt_context,
        checkpoint: *const shunt_checkpoint,
        desc: *const shunt_layer_desc,
        layer: *mut *mut shunt_layer,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_layer_get_weights(layer: *const shunt_layer, weights: *mut *const shunt_moe_weights) -> shunt_status;
}
extern "C" {
    pub fn shunt_layer_destroy(layer: *mut shunt_layer);
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_tensor {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct shunt_tensor_view {
    pub struct_size: usize,
    pub data: *const ::std::os::raw::c_void,
    pub shape: *const i64,
    pub num_dims: i32,
    pub dtype: shunt_dtype,
}
impl Default for shunt_tensor_view {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn shunt_tensor_read(
        path: *const ::std::os::raw::c_char,
        name: *const ::std::os::raw::c_char,
        tensor: *mut *mut shunt_tensor,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_tensor_get_view(tensor: *const shunt_tensor, view: *mut shunt_tensor_view) -> shunt_status;
}
extern "C" {
    pub fn shunt_tensor_destroy(tensor: *mut shunt_tensor);
}
extern "C" {
    pub fn shunt_tensor_read_ids(
        path: *const ::std::os::raw::c_char,
        name: *const ::std::os::raw::c_char,
        ids: *mut i32,
        count: i64,
    ) -> shunt_status;
}
extern "C" {
    pub fn shunt_tensor_write(
        path: *const ::std::os::raw::c_char,
        name: *const ::std::os::raw::c_char,
        view: *const shunt_tensor_view,
    ) -> shunt_status;
}
