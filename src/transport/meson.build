library_sources += files(
  'agreement.cpp',
  'communicator.cpp',
  'errand.cpp',
  'identity.cpp',
  'mesh.cpp',
  'nccl_library.cpp',
  'post.cpp',
  'pulse.cpp',
  'rendezvous.cpp',
  'ticket.cpp',
  'warden.cpp',
  'window.cpp',
)
