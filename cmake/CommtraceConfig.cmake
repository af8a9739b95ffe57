# find_package(Commtrace) gives Commtrace::header, Commtrace::commtrace and commtrace_add_test.

if(CMAKE_VERSION VERSION_LESS 3.20)
  set(Commtrace_FOUND FALSE)
  set(Commtrace_NOT_FOUND_MESSAGE "Commtrace needs CMake 3.20 or later")
  return()
endif()

if(NOT TARGET Commtrace::header)
  # The real path, because CMake may have come through /lib, a link to /usr/lib.
  get_filename_component(_commtrace_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_commtrace_prefix "${_commtrace_prefix}/../../.." ABSOLUTE)
  add_library(Commtrace::header INTERFACE IMPORTED)
  set_target_properties(Commtrace::header PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_commtrace_prefix}/include")
  add_executable(Commtrace::commtrace IMPORTED)
  set_target_properties(Commtrace::commtrace PROPERTIES IMPORTED_LOCATION "${_commtrace_prefix}/bin/commtrace")
  unset(_commtrace_prefix)
endif()

include("${CMAKE_CURRENT_LIST_DIR}/CommtraceAddTest.cmake")
