"""commtrace for Spack. docs/install.md says how to use it."""

from spack_repo.builtin.build_systems.cmake import CMakePackage

from spack.package import depends_on, license, requires, version


class Commtrace(CMakePackage):
    """A flight recorder for communication: it traces MPI, PyTorch, NCCL, UCX and OpenSHMEM jobs with no rebuild."""

    has_code = False

    license("MIT OR Apache-2.0")

    version("0.1.0")

    requires("platform=linux")

    depends_on("c", type="build")
    depends_on("cmake@3.20:", type="build")
    depends_on("rust@1.94:", type="build")

    def cmake_args(self) -> list[str]:
        # One build serves every MPI, so none is needed here.
        return [self.define("BUILD_TESTING", False)]
