FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/idem ./cmd/idem && mkdir /out/data

# This base has certificates for downloads, and the C library through which a GPU's driver is loaded.
FROM gcr.io/distroless/base-debian12:nonroot
COPY --from=build /out/idem /usr/local/bin/idem
COPY --from=build --chown=nonroot:nonroot /out/data /data
ENV HF_HOME=/data/huggingface XDG_CACHE_HOME=/data/cache NVIDIA_DRIVER_CAPABILITIES=compute
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/idem"]
CMD ["serve", "--host", "0.0.0.0"]
