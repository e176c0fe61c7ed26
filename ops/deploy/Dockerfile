# Build from the top of the repository: docker build -f ops/deploy/Dockerfile -t freshrecall .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/freshrecall && /opt/freshrecall/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home freshrecall && install -d -o freshrecall /data /secrets /backups
COPY --from=build /opt/freshrecall /opt/freshrecall
ENV PATH=/opt/freshrecall/bin:$PATH \
    NUMBA_CACHE_DIR=/home/freshrecall/kernels \
    FRESHRECALL_DATA_DIR=/data
USER 10001
WORKDIR /home/freshrecall
# Compiled here, the kernels are ready at start-up on any CPU of the builder's type. Other CPUs compile their own.
RUN python -c "from freshrecall.models.engine import Engine; Engine().warm_up()"
EXPOSE 8080
ENTRYPOINT ["freshrecall"]
# The worker refuses this address unless FRESHRECALL_HTTP_TOKEN is set.
CMD ["serve", "--http", "0.0.0.0:8080"]
