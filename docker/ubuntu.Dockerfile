# Open MPI, UCX, a compiler and commtrace. From the repository's root:
#
#     docker build -f docker/ubuntu.Dockerfile -t commtrace .
ARG BASE=ubuntu:24.04
FROM rust:1.94-slim AS rust

FROM $BASE AS base
COPY scripts/setup /src/scripts/setup
RUN /src/scripts/setup --build && rm -rf /var/lib/apt/lists/*

FROM base AS build
COPY --from=rust /usr/local/rustup /usr/local/rustup
COPY --from=rust /usr/local/cargo /usr/local/cargo
ENV RUSTUP_HOME=/usr/local/rustup CARGO_HOME=/usr/local/cargo PATH=/usr/local/cargo/bin:$PATH
COPY . /src
RUN cmake -S /src -B /build && cmake --build /build && cmake --install /build --prefix /opt/commtrace

FROM base
COPY --from=build /opt/commtrace /opt/commtrace
ENV PATH=/opt/commtrace/bin:$PATH
