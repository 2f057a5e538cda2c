# From the top of the checkout:
#   docker build -f envoy/deploy/Dockerfile -t ratewatch:dev .
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    GOOS=$TARGETOS GOARCH=$TARGETARCH make build VERSION=$VERSION && mkdir /data

# Alpine has root certificates, and the shell that the chart's sidecar needs.
FROM alpine:3.22
COPY --from=build /src/bin/ratewatch /usr/local/bin/
COPY --from=build --chown=65532:65532 /data /var/lib/ratewatch
USER 65532:65532
WORKDIR /var/lib/ratewatch
EXPOSE 9002 9003
ENTRYPOINT ["ratewatch"]
CMD ["serve"]
