c_compiler = meson.get_compiler('c')
abi_check = find_program('check.py')
abi_environment = {'CC': ' '.join(c_compiler.cmd_array())}
foreach guard : ['header', 'exports', 'baseline', 'frozen', 'load']
  test('abi-' + guard, abi_check, args: [guard, libshunt], env: abi_environment, suite: 'abi', timeout: 120)
endforeach

# It sees the frozen header and not today's.
frozen_client = executable('frozen_client', 'frozen_client.c', c_args: '-pedantic-errors', link_with: libshunt)
test('abi-frozen-client', frozen_client, suite: 'abi', timeout: 120)
