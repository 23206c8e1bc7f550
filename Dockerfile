# docker build --tag mlflow-iot:0.1.0 .          the image
# docker build --target binary --output dist .   only the static program

FROM rust:1.100-alpine AS build
RUN apk add --no-cache musl-dev
WORKDIR /source
COPY . .
ARG FEATURES=cloud,ros2
# Where this image is published, which `deploy` then names by default.
ARG MLFLOW_IOT_IMAGE
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols" \
    cargo build --release --locked --features "$FEATURES" --target host-tuple && \
    cp target/*-musl/release/mlflow-iot /

FROM scratch AS binary
COPY --from=build /mlflow-iot /

# Alpine has the public certificate authorities, `wget` for probes, and `tar` for `kubectl cp`.
FROM alpine:3.24
RUN adduser -D -u 65532 -h /srv/mlflow-iot mlflow-iot
COPY --from=build /mlflow-iot /usr/local/bin/
USER 65532:65532
WORKDIR /srv/mlflow-iot
ENTRYPOINT ["mlflow-iot"]
CMD ["--help"]
