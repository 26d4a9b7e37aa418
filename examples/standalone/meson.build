project('standalone', 'cpp', default_options: ['cpp_std=c++20'])

shared_library('kernels', 'kernels.cpp',
  dependencies: dependency('dlspan'), gnu_symbol_visibility: 'inlineshidden')

executable('standalone', 'main.cpp', dependencies: dependency('dlspan-core'))
