# A user's project, with a test that passes and three that fail.
cmake_minimum_required(VERSION 3.20)
project(pair C)
enable_testing()

find_package(MPI REQUIRED)
find_package(Commtrace 0.1 REQUIRED)

add_executable(pair pair.c)
target_compile_options(pair PRIVATE -g)
target_link_libraries(pair PRIVATE MPI::MPI_C Commtrace::header)

commtrace_add_test(NAME pair/passes TARGET pair NUM_PROCS 2 ARGS pass "a b;c")
commtrace_add_test(NAME deadlocks TARGET pair NUM_PROCS 2 ARGS deadlock HANG_TIMEOUT 2s)
commtrace_add_test(NAME loses TARGET pair NUM_PROCS 2 ARGS lose)
commtrace_add_test(NAME exits TARGET pair NUM_PROCS 2 ARGS exit)
