library_sources += files(
  'all_to_all_buffer.cpp',
  'connect/agreement.cpp',
  'connect/identity.cpp',
  'connect/rendezvous.cpp',
  'connect/ticket.cpp',
  'mesh.cpp',
  'nccl/bounded_call.cpp',
  'nccl/communicator.cpp',
  'nccl/library.cpp',
  'nccl/progress_flags.cpp',
  'nccl/watchdog.cpp',
  'window.cpp',
)
