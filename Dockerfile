ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS base
ENV PATH=/opt/tcn/bin:$PATH PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
RUN python3 -m venv /opt/tcn \
    && useradd --create-home --uid 10001 tcn \
    && install -d -o tcn /models
COPY pyproject.toml constraints.txt README.md /source/
COPY model /source/model
COPY service /source/service
RUN pip install --constraint /source/constraints.txt /source
WORKDIR /models
ENTRYPOINT ["tcn"]

FROM base AS train
RUN pip install --constraint /source/constraints.txt "/source[train]"
USER tcn
CMD ["train", "--help"]

FROM base AS serve
USER tcn
# Inside the container only. Publish the port on the host's loopback, as docker-compose.yml does.
ENV TCN_HOST=0.0.0.0 TCN_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=20s \
    CMD ["python", "-c", "import os, urllib.request as web; web.urlopen(f'http://127.0.0.1:{os.environ[\"TCN_PORT\"]}/readyz')"]
CMD ["serve", "/models"]
