# For the OpenTelemetry Collector, 0.110 or newer: OTLP in, traces on to a backend, metrics out to Prometheus.
# In a container, set COLLECTOR_HOST=0.0.0.0.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
  batch: {}

exporters:
  otlphttp:
    endpoint: ${env:TRACES_ENDPOINT:-http://jaeger:4318}
  prometheus:
    endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:8889
    # A stopped worker's gauges must go before an alert takes them for the present. Workers export every minute.
    metric_expiration: 150s

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlphttp]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [prometheus]
