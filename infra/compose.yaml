# The four pools and their services on one host. See docs/deployment.md.
name: mailferry

x-environment: &environment
  MAILFERRY_POSTGRES_URL: postgresql://mailferry:${POSTGRES_PASSWORD:?set it to letters and digits}@postgres/mailferry?sslmode=disable
  MAILFERRY_AMQP_URL: amqp://mailferry:${RABBITMQ_PASSWORD:?set it to letters and digits}@rabbitmq/
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}

x-mailbox-environment: &mailbox-environment
  <<: *environment
  MAILBOX_PASSWORD: ${MAILBOX_PASSWORD:?set it to the password of the mail account}

x-worker: &worker
  build: { context: .., dockerfile: infra/Dockerfile }
  environment: *environment
  volumes: ["./mailferry.toml:/etc/mailferry/mailferry.toml:ro"]
  depends_on:
    postgres: { condition: service_healthy }
    rabbitmq: { condition: service_healthy }
  restart: unless-stopped
  stop_grace_period: 45s
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  poller:
    <<: *worker
    command: [worker, poller]
    environment: *mailbox-environment

  parser:
    <<: *worker
    command: [worker, parser]

  writer:
    <<: *worker
    command: [worker, writer]

  acknowledger:
    <<: *worker
    command: [worker, acknowledger]
    environment: *mailbox-environment

  postgres:
    image: postgres:18
    command: [postgres, -c, max_connections=200, -c, shared_buffers=256MB, -c, max_wal_size=4GB, -c, jit=off,
              -c, log_min_messages=log, -c, log_min_error_statement=panic]  # an error would quote cell values
    environment:
      POSTGRES_USER: mailferry
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql"]
    shm_size: 256mb
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mailferry]
      interval: 5s
      start_period: 30s

  rabbitmq:
    image: rabbitmq:4.2
    hostname: rabbitmq  # its data is filed under this name
    environment:
      RABBITMQ_DEFAULT_USER: mailferry
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    restart: unless-stopped
    healthcheck:
      # Not rabbitmq-diagnostics: run as root before the first start, it leaves a cookie the server cannot read.
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 5s
      start_period: 60s

volumes:
  postgres:
  rabbitmq:
