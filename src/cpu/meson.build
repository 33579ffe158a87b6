subdir('collectives')
