# A program for each of MPI and UCX that is found, so that `ctest` shows whether tracing works with this machine's own.

add_executable(Commtrace::commtrace IMPORTED)
set_target_properties(Commtrace::commtrace PROPERTIES IMPORTED_LOCATION "${staged}/bin/commtrace")

find_package(MPI COMPONENTS C)
if(MPI_FOUND AND MPIEXEC_EXECUTABLE)
  include(CommtraceAddTest)
  add_executable(stencil examples/stencil.c)
  target_include_directories(stencil PRIVATE include)
  target_link_libraries(stencil PRIVATE MPI::MPI_C)
  commtrace_add_test(NAME mpi TARGET stencil NUM_PROCS 2)
endif()

find_package(UCX 1.13)
if(UCX_FOUND)
  add_executable(streams tests/programs/ucx/streams.c)
  # Its calls are inside assertions.
  target_compile_options(streams PRIVATE -UNDEBUG)
  target_link_libraries(streams PRIVATE UCX::ucp)
  add_test(NAME ucx
    COMMAND sh "${CMAKE_CURRENT_LIST_DIR}/run-and-check.sh" "$<TARGET_FILE:Commtrace::commtrace>"
      "${PROJECT_BINARY_DIR}/commtrace-traces/ucx" 60s "$<TARGET_FILE:streams>")
endif()
