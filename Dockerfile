# Any Debian-based pair will do, as long as the runtime's glibc is no older than the builder's.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends curl nginx openssl \
    && rustup component add llvm-tools
WORKDIR /source
# The dependencies have a layer of their own, which a change to src/ leaves in the cache.
COPY Cargo.toml Cargo.lock askama.toml ./
COPY scripts/build-pgo scripts/
RUN mkdir src && touch src/lib.rs && echo 'fn main() {}' > src/main.rs && scripts/build-pgo --first-build-only
COPY docs/runbook.md docs/
COPY src src
# Cargo goes by modification times, and the copies may be older than the stand-ins.
RUN touch src/lib.rs src/main.rs && scripts/build-pgo \
    && install -D --strip target/pgo/dist/epochgate /out/bin/epochgate \
    && mkdir /out/state

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/bin/epochgate /usr/local/bin/epochgate
COPY --from=build --chown=65532:65532 /out/state /var/lib/epochgate
USER 65532:65532
# Mount epochgate.toml and its keys here.
WORKDIR /etc/epochgate
ENV EPOCHGATE_STATE_DIR=/var/lib/epochgate
VOLUME /var/lib/epochgate
EXPOSE 8080 8443 9464
HEALTHCHECK --interval=10s --timeout=3s CMD ["/usr/local/bin/epochgate", "health"]
ENTRYPOINT ["/usr/local/bin/epochgate"]
CMD ["run"]
