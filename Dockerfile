# Targets: serve (the default), cuda and train. docs/deployment.md describes them.
ARG PYTHON_IMAGE=python:3.14-slim

FROM ${PYTHON_IMAGE} AS base
# Numba's cache is filled as the image is built, so it must suit any processor that runs it.
ENV NUMBA_CPU_NAME=generic

FROM base AS install
ENV PATH=/opt/tcn/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/source/constraints.txt
COPY pyproject.toml constraints.txt README.md /source/
COPY model /source/model
COPY service /source/service
RUN python3 -m venv /opt/tcn && pip install /source && python -m tcn_model.warm_up

FROM install AS install-cuda
RUN pip install "/source[cuda]" && python -m tcn_model.warm_up

FROM install AS install-train
# The CPU build of PyTorch, unless TORCH_BUILD is cuda.
ARG TORCH_BUILD TORCH_INDEX
COPY deploy/install-torch /source/
RUN /source/install-torch $PIP_CONSTRAINT && pip install "/source[train]" \
    && python -m tcn_model.warm_up

FROM base AS runtime
ENV PATH=/opt/tcn/bin:$PATH PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 10001 tcn && install -d -o tcn -g tcn /models
# By number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /models
ENTRYPOINT ["tcn"]

FROM runtime AS train
COPY --from=install-train /opt/tcn /opt/tcn
CMD ["train", "--help"]

FROM runtime AS server
# On this address, it won't start without TCN_API_KEYS or TCN_ALLOW_ANONYMOUS.
ENV TCN_HOST=0.0.0.0 TCN_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import os, urllib.request as web; web.build_opener(web.ProxyHandler({})).open(f'http://127.0.0.1:{os.environ[\"TCN_PORT\"]}/readyz')"]
CMD ["serve", "/models"]

FROM server AS cuda
ENV TCN_PROVIDER=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=install-cuda /opt/tcn /opt/tcn

FROM server AS serve
ENV TCN_PROVIDER=cpu
COPY --from=install /opt/tcn /opt/tcn
