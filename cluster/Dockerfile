# One image for every node: docker build -f cluster/Dockerfile -t fscil:0.3.0 .
FROM python:3.11-slim

# g++ is for torch.compile, libexpat1 for rasterio, and wget for KubeRay's probes.
RUN apt-get update && apt-get install -y --no-install-recommends g++ libexpat1 wget && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN pip install --no-cache-dir '/src[all]' && rm -r /src

RUN useradd --create-home --uid 1000 fscil
USER 1000
WORKDIR /home/fscil
# Without this file a Ray head asks three clouds' metadata addresses what it runs on.
RUN echo '{}' > ray_bootstrap_config.yaml && mkdir .cache
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    DO_NOT_TRACK=1
CMD ["fscil", "--help"]
