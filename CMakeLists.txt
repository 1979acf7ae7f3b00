cmake_minimum_required(VERSION 3.18)
project(cuttpy LANGUAGES CXX)

option(CUTTPY_DRIVER "Build the stand-alone test driver instead of the Python module" OFF)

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

file(GLOB engine_sources CONFIGURE_DEPENDS native/*.cpp native/host/*.cpp)
# These are compiled once for each instruction set.
set(kernel_sources ${engine_sources})
list(FILTER kernel_sources INCLUDE REGEX "/host/(boxes|lines|shuffle|slabs|steps|tiles|units).cpp$")
list(REMOVE_ITEM engine_sources ${kernel_sources})
add_library(engine STATIC ${engine_sources})
target_include_directories(engine PUBLIC native)
target_link_libraries(engine PUBLIC Threads::Threads)

function(add_instruction_set name)
  add_library(boxes_${name} OBJECT ${kernel_sources})
  target_compile_definitions(boxes_${name} PRIVATE CUTTPY_ISA=${name} CUTTPY_RUN_BOXES=run_boxes_${name}
                                                   CUTTPY_ADD_TERM=add_term_${name})
  target_compile_options(boxes_${name} PRIVATE ${ARGN})
  target_sources(engine PRIVATE $<TARGET_OBJECTS:boxes_${name}>)
endfunction()

add_instruction_set(baseline)
if(CUTTPY_X86_64)
  add_instruction_set(sse4 -msse4.1)
  add_instruction_set(avx2 -mavx2 -mf16c)
endif()

if(CUTTPY_DRIVER)
  add_executable(driver tests/native/driver.cpp)
  target_link_libraries(driver PRIVATE engine)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB module_sources CONFIGURE_DEPENDS native/batch/*.cpp native/binding/*.cpp native/cuda/*.cpp)
  nanobind_add_module(_cuttpy_native NOMINSIZE ${module_sources})
  target_link_libraries(_cuttpy_native PRIVATE engine Python::NumPy ${CMAKE_DL_LIBS})
  install(TARGETS _cuttpy_native LIBRARY DESTINATION cuttpy)
endif()
