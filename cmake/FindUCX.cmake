# Finds UCX's headers and libraries, under UCX_ROOT, beside ucx_info or in the usual places.
#
# Sets UCX_FOUND and UCX_VERSION, and gives the target UCX::ucp.

find_program(UCX_INFO ucx_info)
if(UCX_INFO)
  get_filename_component(_ucx_prefix "${UCX_INFO}/../.." ABSOLUTE)
endif()
find_path(UCX_INCLUDE_DIR ucp/api/ucp.h HINTS ${_ucx_prefix} PATH_SUFFIXES include)
find_library(UCX_UCP_LIBRARY ucp HINTS ${_ucx_prefix} PATH_SUFFIXES lib)
find_library(UCX_UCS_LIBRARY ucs HINTS ${_ucx_prefix} PATH_SUFFIXES lib)
mark_as_advanced(UCX_INFO UCX_INCLUDE_DIR UCX_UCP_LIBRARY UCX_UCS_LIBRARY)

if(EXISTS "${UCX_INCLUDE_DIR}/ucp/api/ucp_version.h")
  file(STRINGS "${UCX_INCLUDE_DIR}/ucp/api/ucp_version.h" _ucx_lines REGEX "#define UCP_API_M(AJ|IN)OR +[0-9]")
  string(REGEX MATCHALL "[0-9]+" _ucx_numbers "${_ucx_lines}")
  list(JOIN _ucx_numbers . UCX_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(UCX REQUIRED_VARS UCX_UCP_LIBRARY UCX_UCS_LIBRARY UCX_INCLUDE_DIR VERSION_VAR UCX_VERSION)

if(UCX_FOUND AND NOT TARGET UCX::ucp)
  add_library(UCX::ucp UNKNOWN IMPORTED)
  set_target_properties(UCX::ucp PROPERTIES
    IMPORTED_LOCATION "${UCX_UCP_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${UCX_INCLUDE_DIR}"
    INTERFACE_LINK_LIBRARIES "${UCX_UCS_LIBRARY}")
endif()
