FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked --package marginalia && cp target/release/marginalia /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home marginalia && install -d -o marginalia /data
COPY --from=build /usr/local/bin/marginalia /usr/local/bin/
USER 10001
WORKDIR /home/marginalia
VOLUME /data
# Pretrained models outlast the container.
ENV HF_HOME=/data/huggingface
EXPOSE 7433 5433

# The probe asks only whether the server is up, with TLS or without, so it need not trust the certificate.
HEALTHCHECK --interval=10s --timeout=5s --start-period=2m \
    CMD curl -fs http://127.0.0.1:7433/health || curl -fsk https://127.0.0.1:7433/health || exit 1

# These addresses are beyond loopback, so the server starts only if it is given a password.
ENTRYPOINT ["marginalia"]
CMD ["serve", "--data", "/data", "--http", "0.0.0.0:7433", "--pg", "0.0.0.0:5433"]
