project('uses_mpi', 'c', 'cpp', 'fortran')

foreach language, source : {'c': '../hello.c', 'cpp': 'sum.cpp', 'fortran': 'sum.f90'}
  mpi = dependency('mpi', language: language, method: 'config-tool')
  executable('in_' + language, source, dependencies: mpi)
endforeach
