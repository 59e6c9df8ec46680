# The CUDA image. The CUDA libraries come with torch; the host needs only a driver.
ARG BASE=python:3.11.7-slim-bookworm
FROM ${BASE}

# Where packages come from. Unset, these are pip's defaults.
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_CERT

LABEL org.opencontainers.image.title="ssc-geometry (CUDA)" \
      org.opencontainers.image.description="Complete local audits of spiking classifiers" \
      org.opencontainers.image.licenses="MIT AND CC-BY-4.0" \
      org.opencontainers.image.version="1.0.0"

WORKDIR /capsule
COPY . .
RUN sh docker/provision.sh cuda
USER 1000
ENTRYPOINT ["sh", "/capsule/docker/entrypoint.sh"]
CMD ["help"]
