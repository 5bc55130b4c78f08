# The whole stack on one host. Put the five secrets in cluster/.env first: docs/cluster.md shows how.
name: fscil

x-fscil: &fscil
  image: fscil:0.3.0
  build: {context: .., dockerfile: cluster/Dockerfile}
  restart: unless-stopped
  init: true

x-node: &node
  <<: *fscil
  shm_size: 2gb
  volumes: ["cache:/home/fscil/.cache"]
  environment:
    FSCIL_STORE: s3://fscil/store
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ACCESS_KEY_ID: ${MINIO_USER:?set it in cluster/.env}
    AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?set it in cluster/.env}
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?set it in cluster/.env}
    RAY_ADDRESS: auto
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_TOKEN:?set it in cluster/.env}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in cluster/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --username, prefect]
      interval: 3s
      retries: 30

  prefect:
    <<: *fscil
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_API_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD:?set it in cluster/.env}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?set it in cluster/.env}
      PREFECT_SERVER_UI_API_URL: /api
    ports: ["127.0.0.1:4200:4200"]
    depends_on: {postgres: {condition: service_healthy}}
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:4200/api/health"]
      interval: 3s
      retries: 60

  minio:
    image: minio/minio:RELEASE.2025-09-07T16-13-09Z
    restart: unless-stopped
    entrypoint: [sh, -c, "mkdir -p /data/fscil && exec minio server /data"]  # the folder is the bucket
    environment:
      MINIO_ROOT_USER: ${MINIO_USER:?set it in cluster/.env}
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?set it in cluster/.env}
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["minio:/data"]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 3s
      retries: 30

  # fscil drives Ray from a node of the cluster, so the service runs beside the head, which takes no sessions itself.
  ray-head:
    <<: *node
    command:
      - sh
      - -c
      - >-
        ray start --head --num-cpus 0 --num-gpus 0 --include-dashboard false &&
        fscil init ${FSCIL_CONFIG:-default} && exec fscil up
    depends_on: {prefect: {condition: service_healthy}, minio: {condition: service_healthy}}

  ray-worker:
    <<: *node
    command: ray start --address ray-head:6379 --block
    depends_on: [ray-head]
    # gpus: all

volumes: {postgres: {}, minio: {}, cache: {}}
