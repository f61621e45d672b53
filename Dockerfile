FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo install --locked --path . --root /installed --target-dir target

FROM debian:trixie-slim
# curl is for the health check, and the Postgres client for `backup` and `restore`.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl postgresql-client tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/tollbook tollbook
COPY --from=build /installed/bin/ /usr/local/bin/

USER 10001:10001
WORKDIR /var/lib/tollbook
ENV TOLLBOOK_LISTEN=0.0.0.0:7420 TOLLBOOK_DATA_DIR=/var/lib/tollbook
VOLUME /var/lib/tollbook
EXPOSE 7420
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD curl --fail --silent --noproxy '*' "http://127.0.0.1:${TOLLBOOK_LISTEN##*:}/readyz"
ENTRYPOINT ["tollbook-server"]
CMD ["serve"]
