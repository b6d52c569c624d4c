# The same files and settings as "make image", for those who build with Docker.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
# Use the very toolchain that go.mod names, should the image have an older one.
ENV GOTOOLCHAIN=auto
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
ARG TARGETARCH
RUN make build VERSION="$VERSION" ARCH="$TARGETARCH"

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/bin/nodeagent /nodeagent
# Lets "kubectl exec POD -- nodeagent ..." find the binary.
ENV PATH=/
ENTRYPOINT ["/nodeagent"]
CMD ["run"]
