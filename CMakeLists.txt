# Builds commtrace with cargo, and installs or packages it. See docs/install.md.
cmake_minimum_required(VERSION 3.20)

file(STRINGS Cargo.toml version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(commtrace VERSION ${version} DESCRIPTION "A flight recorder for communication" LANGUAGES C)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(Cargo)
include(Install)
include(Packages)

option(BUILD_TESTING "Build the test programs for which MPI or UCX is found" ON)
if(BUILD_TESTING)
  enable_testing()
  include(TestPrograms)
endif()
