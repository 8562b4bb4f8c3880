# A CPU worker and the `sluice` command.

FROM debian:12-slim AS build
WORKDIR /source
COPY scripts/common.sh scripts/setup.sh scripts/
RUN scripts/setup.sh build
COPY . .
RUN make --jobs="$(nproc)"

FROM debian:12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libcurl4 libevent-2.1-7 libhiredis0.14 \
        libcsv3 libjansson4 libpcre2-8-0 librdkafka1 libssl3 libutf8proc2 libxxhash0 redis-tools \
        libnghttp2-14 libprotobuf-c1 libzmq5 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 sluice \
    && install -d -o sluice -g sluice /models
COPY --from=build /source/build/sluice-worker /source/build/sluice /usr/local/bin/
ENV HF_HOME=/models
USER 10001
ENTRYPOINT ["sluice-worker"]
