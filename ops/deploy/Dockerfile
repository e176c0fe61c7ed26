# Build from the top of the repository: docker build -f ops/deploy/Dockerfile -t freshrecall .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/freshrecall && /opt/freshrecall/bin/pip install --no-cache-dir '/source[registry]'
# Every channel's kernels, for each level of CPU and not for the builder's own type.
RUN /opt/freshrecall/bin/freshrecall compile

FROM python:3.11-slim
# The base image has no bytecode for the standard library, and a read-only root could not keep any.
RUN python -m compileall -q -x '/(site-packages|lib2to3|tests?)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
# A new volume takes its folder's mode, so any user can write to it.
RUN install -d -m 1777 /data /backups /secrets /scrape
COPY --from=build /opt/freshrecall /opt/freshrecall
ENV PATH=/opt/freshrecall/bin:$PATH \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/kernels \
    FRESHRECALL_DATA_DIR=/data
USER 10001:10001
WORKDIR /data
EXPOSE 8080
ENTRYPOINT ["freshrecall"]
# The worker refuses this address unless FRESHRECALL_HTTP_TOKEN is set.
CMD ["serve", "--http", "0.0.0.0:8080"]
