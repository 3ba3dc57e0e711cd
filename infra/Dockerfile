# From the checkout's root: docker build --file infra/Dockerfile --tag mailferry:0.1.0 .
FROM python:3.14-slim AS build
WORKDIR /source
COPY pyproject.toml README.md infra/requirements.txt ./
COPY workers workers
RUN python -m venv /opt/mailferry \
    && /opt/mailferry/bin/pip install --no-cache-dir --constraint requirements.txt '.[oauth,telemetry]'

FROM python:3.14-slim
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin mailferry
COPY --from=build /opt/mailferry /opt/mailferry
ENV PATH=/opt/mailferry/bin:$PATH \
    MAILFERRY_CONFIG=/etc/mailferry/mailferry.toml \
    MAILFERRY_HEALTH_PORT=8080 \
    MAILFERRY_LOG_FORMAT=json
USER 10001:10001
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['MAILFERRY_HEALTH_PORT'])); c.request('GET', '/readyz'); r = c.getresponse(); print(r.read().decode()); raise SystemExit(r.status != 200)"]
ENTRYPOINT ["mailferry"]
CMD ["--help"]
