# commtrace_add_test(NAME name TARGET target NUM_PROCS n [ARGS ...] [HANG_TIMEOUT time] [WORKING_DIRECTORY dir])
#
# Adds a test that runs an MPI program traced, and fails if the program or `commtrace check` does. See docs/cmake.md.
function(commtrace_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "NAME;TARGET;NUM_PROCS;HANG_TIMEOUT;WORKING_DIRECTORY" "ARGS")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "commtrace_add_test does not know: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  foreach(required NAME TARGET NUM_PROCS)
    if(NOT DEFINED arg_${required})
      message(FATAL_ERROR "commtrace_add_test needs ${required}")
    endif()
  endforeach()
  if(NOT arg_NUM_PROCS MATCHES "^[1-9][0-9]*$")
    message(FATAL_ERROR "commtrace_add_test: NUM_PROCS is '${arg_NUM_PROCS}', not a number of processes")
  endif()
  if(NOT MPIEXEC_EXECUTABLE)
    message(FATAL_ERROR "commtrace_add_test needs a launcher: call find_package(MPI) first, or set MPIEXEC_EXECUTABLE")
  endif()
  if(NOT MPIEXEC_NUMPROC_FLAG)
    set(MPIEXEC_NUMPROC_FLAG -n)
  endif()
  if(NOT DEFINED arg_HANG_TIMEOUT)
    set(arg_HANG_TIMEOUT 60s)
  endif()
  if(NOT DEFINED arg_WORKING_DIRECTORY)
    set(arg_WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  endif()

  string(REPLACE "%" "%25" folder "${arg_NAME}")
  string(REPLACE "/" "%2F" folder "${folder}")
  add_test(NAME "${arg_NAME}"
    COMMAND sh "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run-and-check.sh" "$<TARGET_FILE:Commtrace::commtrace>"
      "${CMAKE_CURRENT_BINARY_DIR}/commtrace-traces/${folder}" "${arg_HANG_TIMEOUT}"
      "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} ${arg_NUM_PROCS} ${MPIEXEC_PREFLAGS}
      "$<TARGET_FILE:${arg_TARGET}>" ${MPIEXEC_POSTFLAGS} ${arg_ARGS}
    WORKING_DIRECTORY "${arg_WORKING_DIRECTORY}")
  set_tests_properties("${arg_NAME}" PROPERTIES PROCESSORS ${arg_NUM_PROCS})
endfunction()
