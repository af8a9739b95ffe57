/* Preloaded, it makes UCX claim a version that does not exist yet. */
void ucp_get_version(unsigned *major, unsigned *minor, unsigned *release) { *major = 2, *minor = 0, *release = 1; }
