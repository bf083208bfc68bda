# The default target runs on the CPU. For an NVIDIA GPU: docker build --target gpu, and docker run --gpus all.
FROM python:3.14-slim AS build-cpu
WORKDIR /src
COPY pyproject.toml requirements.lock README.md ./
COPY octdaemon octdaemon
COPY engines engines
COPY migrations migrations
COPY config config
RUN python -m venv /opt/octdaemon \
    && /opt/octdaemon/bin/pip install --no-cache-dir -c requirements.lock ".[postgres,s3]"

# CUDA and TensorRT come as wheels, and the driver from the host.
FROM build-cpu AS build-gpu
RUN /opt/octdaemon/bin/pip install --no-cache-dir -c requirements.lock ".[gpu]"

FROM python:3.14-slim AS base
# A volume that is mounted on one of these folders takes its owner. The second is for a shared spool.
RUN useradd --uid 10001 --create-home octdaemon \
    && install -d -o octdaemon -m 0700 /var/lib/octdaemon /srv/octdaemon
USER 10001
# Off loopback every sender must be listed: set OCTDAEMON_SENDERS.
ENV PATH=/opt/octdaemon/bin:$PATH \
    OCTDAEMON_DATA_DIR=/var/lib/octdaemon \
    OCTDAEMON_CACHE_DIR=/var/lib/octdaemon/cache \
    OCTDAEMON_HOST=0.0.0.0 \
    OCTDAEMON_MONITOR_PORT=9464
VOLUME /var/lib/octdaemon
EXPOSE 11112
# The first start builds an engine.
HEALTHCHECK --start-period=30m --timeout=25s CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['OCTDAEMON_MONITOR_PORT'])); c.request('GET', '/readyz'); r = c.getresponse(); print(r.read().decode()); sys.exit(r.status != 200)"]
ENTRYPOINT ["octdaemon"]
CMD ["serve"]

FROM base AS gpu
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build-gpu /opt/octdaemon /opt/octdaemon

FROM base AS cpu
COPY --from=build-cpu /opt/octdaemon /opt/octdaemon
