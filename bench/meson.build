# The rest of this folder is Python: see run.py.
if has_tests
  executable('host_cost', 'host_cost.c', dependencies: shunt_client_dep)
endif
