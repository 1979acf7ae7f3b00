cmake_minimum_required(VERSION 3.18)
project(cuttpy LANGUAGES CXX)

option(CUTTPY_DRIVER "Build the stand-alone test driver instead of the Python module" OFF)
set(CUTTPY_WIDER_SETS 2 CACHE STRING "Instruction sets beyond the baseline on x86-64: 1 adds AVX2, and 2 AVX-512")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" CUTTPY_X86_64)
# A fused multiply-add would make scaled results depend on the instruction set.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-trapping-math)
if(CUTTPY_X86_64)
  # GCC 12.2 fuses complex products regardless, wherever flags such as -march=native give it the instruction.
  add_compile_options(-mno-fma -mno-fma4 -mno-avx512f)
endif()
find_package(Threads REQUIRED)

file(GLOB engine_sources CONFIGURE_DEPENDS native/*.cpp native/host/*.cpp native/host/plan/*.cpp)
# These are compiled once for each instruction set.
file(GLOB kernel_sources CONFIGURE_DEPENDS native/host/kernels/*.cpp)
add_library(engine STATIC ${engine_sources})
target_include_directories(engine PUBLIC native)
target_compile_definitions(engine PRIVATE CUTTPY_WIDER_SETS=${CUTTPY_WIDER_SETS})
target_link_libraries(engine PUBLIC Threads::Threads)

# `isa` names the set whose build of the other kernels these ones call.
function(add_instruction_set name isa sources)
  add_library(kernels_${name} OBJECT ${sources})
  target_compile_definitions(kernels_${name} PRIVATE CUTTPY_TIER=${name} CUTTPY_ISA=${isa}
                                                     CUTTPY_ADD_TERM=add_term_${name})
  target_compile_options(kernels_${name} PRIVATE ${ARGN})
  target_sources(engine PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

if(CUTTPY_X86_64)
  set(baseline_flags -msse4.1)
endif()
add_instruction_set(baseline baseline "${kernel_sources}" ${baseline_flags})
if(CUTTPY_X86_64 AND CUTTPY_WIDER_SETS GREATER 0)
  add_instruction_set(avx2 avx2 "${kernel_sources}" -mavx2 -mf16c)
endif()
if(CUTTPY_X86_64 AND CUTTPY_WIDER_SETS GREATER 1)
  # Only kernels with no complex product are built for AVX-512.
  # A test replaces these flags, to run the kernels on a processor that lacks the instructions.
  set(CUTTPY_AVX512_FLAGS -mavx512f -mavx512bw -mavx512vl -mavx512dq -mf16c CACHE STRING "")
  set(CUTTPY_VBMI_FLAGS -mavx512vbmi CACHE STRING "")
  set(lines native/host/kernels/lines.cpp)
  add_instruction_set(avx512 avx2 "${lines};native/host/kernels/fused.cpp" ${CUTTPY_AVX512_FLAGS})
  add_instruction_set(avx512vbmi avx2 "${lines}" ${CUTTPY_AVX512_FLAGS} ${CUTTPY_VBMI_FLAGS})
endif()

if(CUTTPY_DRIVER)
  add_executable(driver tests/native/driver.cpp native/batch/blocks.cpp native/batch/host.cpp
                        native/batch/overlap.cpp native/virtual/pieces.cpp)
  # As one file, these are several times as quick to compile.
  file(GLOB virtual_sources CONFIGURE_DEPENDS native/virtual/host.cpp native/virtual/host/*.cpp)
  add_library(virtual OBJECT ${virtual_sources})
  set_target_properties(virtual PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(driver PRIVATE virtual engine)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB module_sources CONFIGURE_DEPENDS native/batch/*.cpp native/binding/*.cpp native/cuda/*.cpp
                                             native/virtual/*.cpp native/virtual/*/*.cpp)
  nanobind_add_module(_cuttpy_native NOMINSIZE ${module_sources})
  target_link_libraries(_cuttpy_native PRIVATE engine Python::NumPy ${CMAKE_DL_LIBS})
  # native/binding/memo.cpp uses this private function of CPython's where it exists.
  set(CMAKE_REQUIRED_INCLUDES ${Python_INCLUDE_DIRS})
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  check_cxx_symbol_exists(_PyInterpreterState_GetEvalFrameFunc Python.h CUTTPY_SEES_FRAME_HOOKS)
  if(CUTTPY_SEES_FRAME_HOOKS)
    set_source_files_properties(native/binding/memo.cpp PROPERTIES COMPILE_DEFINITIONS CUTTPY_SEES_FRAME_HOOKS)
  endif()
  install(TARGETS _cuttpy_native LIBRARY DESTINATION cuttpy)
endif()
