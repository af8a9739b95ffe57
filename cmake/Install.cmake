# What is installed. No file names the prefix, so the tree can be moved. The folders are fixed, since the files find each
# other by relative paths.

include(CMakePackageConfigHelpers)
write_basic_package_version_file(CommtraceConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
configure_file(cmake/commtrace.pc.in commtrace.pc @ONLY)
configure_file(cmake/modulefile.in modulefile @ONLY)

install(PROGRAMS "${staged}/bin/commtrace" "${staged}/bin/commtrace-mpirun" DESTINATION bin)
install(PROGRAMS "${staged}/lib/libcommtrace.so" DESTINATION lib)
install(DIRECTORY "${staged}/share" DESTINATION .)
install(FILES include/commtrace.h DESTINATION include)
install(FILES "${PROJECT_BINARY_DIR}/commtrace.pc" DESTINATION lib/pkgconfig)
install(FILES "${PROJECT_BINARY_DIR}/modulefile" DESTINATION share/modulefiles/commtrace RENAME ${PROJECT_VERSION})
install(
  FILES cmake/CommtraceConfig.cmake cmake/CommtraceAddTest.cmake cmake/run-and-check.sh
    "${PROJECT_BINARY_DIR}/CommtraceConfigVersion.cmake"
  DESTINATION lib/cmake/Commtrace)
install(FILES README.md LICENSE-APACHE LICENSE-MIT DESTINATION share/doc/commtrace)
install(DIRECTORY docs DESTINATION share/doc/commtrace)
