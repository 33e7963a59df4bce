# The services that compose.yaml includes. Relative paths start at the repository's root.

x-image: &image
  image: vpp
  pull_policy: never # the service `prefect` builds it

x-s3: &s3
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_ACCESS_KEY_ID: vpp
  AWS_SECRET_ACCESS_KEY: &password ${VPP_PASSWORD:?set VPP_PASSWORD to 8 or more letters and digits}
  AWS_DEFAULT_REGION: us-east-1

x-ray: &ray
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: *password

x-prefect-client: &prefect-client
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: vpp:${VPP_PASSWORD}

x-healthcheck-retries: &healthcheck-retries
  interval: 5s
  retries: 60

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: vpp
      POSTGRES_PASSWORD: *password
    configs:
      - source: databases
        target: /docker-entrypoint-initdb.d/databases.sql
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *healthcheck-retries
      test: pg_isready --host 127.0.0.1 --username vpp

  s3:
    # The build of MinIO that the tests run.
    build:
      context: deployments
      dockerfile_inline: |
        FROM mambaorg/micromamba:2
        RUN micromamba install --yes --name base --channel conda-forge minio-server
        USER root
    command: minio server /data --address :9000
    environment:
      MINIO_ROOT_USER: vpp
      MINIO_ROOT_PASSWORD: *password
      MINIO_UPDATE: "off"
      MINIO_CALLHOME_ENABLE: "off"
      MINIO_BROWSER: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: [s3:/data]

  bucket:
    <<: *image
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "vpp" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="vpp")
    environment: *s3
    restart: on-failure
    depends_on: [s3]

  prefect:
    <<: *image
    build:
      context: .
      dockerfile: deployments/Dockerfile
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://vpp:${VPP_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: vpp:${VPP_PASSWORD}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200,http://localhost:4200
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/prefect-ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *healthcheck-retries
      test: wget --quiet --output-document - http://127.0.0.1:4200/api/health

  mlflow:
    <<: *image
    command: >-
      mlflow server --host 0.0.0.0 --workers 2 --artifacts-destination s3://vpp/mlflow
      --allowed-hosts mlflow.localhost:5000,localhost:5000,127.0.0.1:5000
      --cors-allowed-origins http://mlflow.localhost:5000
    environment:
      <<: *s3
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://vpp:${VPP_PASSWORD}@postgres/mlflow
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    networks:
      default:
        # Browsers resolve this name to loopback, so links in the Prefect UI also work on the host.
        aliases: [mlflow.localhost]
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *healthcheck-retries
      test: wget --quiet --output-document - http://127.0.0.1:5000/health

  ray:
    <<: *image
    command: ray start --head --block --dashboard-host 0.0.0.0 --ray-client-server-port 10001
    environment: *ray
    shm_size: 2gb
    restart: on-failure
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      <<: *healthcheck-retries
      test: ray health-check

  deploy:
    <<: *image
    command: >-
      sh -c "prefect work-pool create vpp --type process --overwrite
      && prefect --no-prompt deploy --all --prefect-file /opt/vpp/prefect.yaml"
    environment: *prefect-client
    depends_on:
      prefect: { condition: service_healthy }

  worker:
    <<: *image
    command: prefect worker start --pool vpp --install-policy never
    environment:
      <<: [*s3, *ray, *prefect-client]
      RAY_ADDRESS: ray://ray:10001
      MLFLOW_TRACKING_URI: http://mlflow.localhost:5000
      VPP_STORE: s3://vpp/store
    volumes:
      # In the short syntax, a relative path such as `data` would be the name of a volume.
      - type: bind
        source: ${VPP_DATA:-data}
        target: /data
        read_only: true
    restart: on-failure
    depends_on:
      bucket: { condition: service_completed_successfully }
      deploy: { condition: service_completed_successfully }
      mlflow: { condition: service_healthy }
      ray: { condition: service_healthy }

  recovery:
    <<: *image
    command: python -m flows.recovery
    environment:
      <<: *prefect-client
      RAY_ADDRESS: ray://ray:10001
    restart: on-failure
    depends_on:
      prefect: { condition: service_healthy }

configs:
  databases:
    content: |
      CREATE DATABASE prefect;
      CREATE DATABASE mlflow;

volumes:
  postgres:
  s3:
