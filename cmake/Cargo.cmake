# Builds the command, and has it write the files that go with it. All land in `staged`, laid out as they are installed.

find_program(COMMTRACE_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
if(NOT COMMTRACE_CARGO)
  message(FATAL_ERROR "Rust 1.94 or later is needed, and cargo is not on the PATH; see rustup.rs")
endif()
set(COMMTRACE_SYSROOT "" CACHE PATH "Link against the older glibc in this directory")

set(staged "${PROJECT_BINARY_DIR}/staged")
set(cargo_dir "${PROJECT_BINARY_DIR}/cargo")
if(CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(cargo_options "")
  set(built "${cargo_dir}/debug/commtrace")
else()
  set(cargo_options --release)
  set(built "${cargo_dir}/release/commtrace")
endif()

if(COMMTRACE_SYSROOT)
  set(libraries "${COMMTRACE_SYSROOT}/usr/lib64")
  if(NOT EXISTS "${libraries}/libc.so")
    message(FATAL_ERROR "COMMTRACE_SYSROOT is no sysroot: ${libraries}/libc.so is missing")
  endif()
  # With --sysroot alone, the compiler still prefers this machine's libraries (-L) and start files (-B).
  set(link_arguments "--sysroot=${COMMTRACE_SYSROOT}" "-L${libraries}" "-B${libraries}")
  # This machine's libgcc_s needs a newer glibc, but each system has its own.
  list(APPEND link_arguments -Wl,--allow-shlib-undefined)
  list(JOIN link_arguments "\", \"-Clink-arg=" link_arguments)
  list(APPEND cargo_options --config "build.rustflags=[\"-Clink-arg=${link_arguments}\"]")
endif()

# It runs every time, since only cargo knows what is out of date.
add_custom_target(commtrace-build ALL
  COMMAND "${COMMTRACE_CARGO}" build --locked --package commtrace --bin commtrace --target-dir "${cargo_dir}" ${cargo_options}
  COMMAND "${CMAKE_COMMAND}" -E rm -rf "${staged}"
  COMMAND "${built}" unpack "${staged}"
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${staged}/bin"
  COMMAND "${CMAKE_COMMAND}" -E copy "${built}" scripts/commtrace-mpirun "${staged}/bin"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)
