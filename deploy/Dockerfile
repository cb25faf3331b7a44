# From the repository's root: docker build -f deploy/Dockerfile -t narrows:local .
ARG PYTHON_IMAGE=python:3.13.11-slim-trixie

FROM ${PYTHON_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY requirements/run.txt requirements/
RUN python -m venv /opt/narrows && /opt/narrows/bin/pip install -q -r requirements/run.txt
COPY . .
RUN /opt/narrows/bin/pip install -q --no-deps . && install -m 644 deploy/ready.py /opt/narrows/

FROM ${PYTHON_IMAGE}
# A new volume takes the owner of the folder that it is first mounted on, so nothing needs root.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp narrows \
    && install -d -o narrows -g narrows /data /secrets && cd /secrets \
    && install -d -o narrows -g narrows authority cloud edge-a edge-b kafka redis prometheus grafana
COPY --from=build /opt/narrows /opt/narrows
ENV PATH=/opt/narrows/bin:$PATH NARROWS_DATA=/data NARROWS_LISTEN=0.0.0.0:8420
USER 10001:10001
EXPOSE 8420
HEALTHCHECK --interval=10s --timeout=10s --start-period=5m \
    CMD ["python", "-I", "-S", "/opt/narrows/ready.py"]
ENTRYPOINT ["narrows"]
CMD ["serve"]
