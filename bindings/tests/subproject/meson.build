project('engine', 'c')

shunt = dependency('shunt', fallback: 'shunt', default_options: ['tool=disabled', 'tests=disabled'])
executable('layer', 'layer.c', dependencies: shunt)
