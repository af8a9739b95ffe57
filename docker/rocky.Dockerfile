# Open MPI, UCX, a compiler and commtrace. From the repository's root:
#
#     docker build -f docker/rocky.Dockerfile -t commtrace .
ARG BASE=rockylinux/rockylinux:9
FROM rust:1.94-slim AS rust

FROM $BASE AS base
COPY scripts/setup /src/scripts/setup
RUN /src/scripts/setup --build && dnf clean all
ENV PATH=/usr/lib64/openmpi/bin:$PATH LD_LIBRARY_PATH=/usr/lib64/openmpi/lib

FROM base AS build
COPY --from=rust /usr/local/rustup /usr/local/rustup
COPY --from=rust /usr/local/cargo /usr/local/cargo
ENV RUSTUP_HOME=/usr/local/rustup CARGO_HOME=/usr/local/cargo PATH=/usr/local/cargo/bin:$PATH
COPY . /src
RUN cmake -S /src -B /build && cmake --build /build && cmake --install /build --prefix /opt/commtrace

FROM base
COPY --from=build /opt/commtrace /opt/commtrace
ENV PATH=/opt/commtrace/bin:$PATH
