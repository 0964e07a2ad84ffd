# Any image with Python 3.11 or later and glibc will do.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml requirements.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/gpuhour \
 && /opt/gpuhour/bin/pip install --no-cache-dir --constraint requirements.txt '.[hub,postgres,aws,azure,google]'

FROM build AS build-burst
RUN /opt/gpuhour/bin/pip install --no-cache-dir --constraint requirements.txt '.[burst]'

# With `--target burst`: burst's controller and gateway. This one needs a base with apt.
FROM ${BASE} AS burst
RUN apt-get update \
 && apt-get install --yes --no-install-recommends iproute2 iptables wireguard-go wireguard-tools \
 && rm -r /var/lib/apt/lists/*
COPY --from=build-burst /opt/gpuhour /opt/gpuhour
ENV PATH=/opt/gpuhour/bin:$PATH HOME=/tmp
USER 65532:0
ENTRYPOINT ["gpuhour"]

# The compiler stays in this stage, which needs a base with apt.
FROM ${BASE} AS build-vgpu
RUN apt-get update \
 && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY pyproject.toml requirements.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/gpuhour \
 && /opt/gpuhour/bin/pip install --no-cache-dir --constraint requirements.txt '.[vgpu]' \
 && /opt/gpuhour/bin/gpuhour vgpu build --out /opt/gpuhour/lib

# With `--target vgpu`: the webhook, controller, device plugin and daemon of virtual GPUs.
FROM ${BASE} AS vgpu
COPY --from=build-vgpu /opt/gpuhour /opt/gpuhour
ENV PATH=/opt/gpuhour/bin:$PATH HOME=/tmp
USER 65532:0
ENTRYPOINT ["gpuhour"]

FROM ${BASE}
COPY --from=build /opt/gpuhour /opt/gpuhour
# OpenShift runs an image as any user of group 0.
RUN install -d -o 65532 -g 0 -m 0775 /data
ENV PATH=/opt/gpuhour/bin:$PATH HOME=/tmp GPUHOUR_DATA=/data/workspace XDG_CACHE_HOME=/data/cache
USER 65532:0
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["gpuhour"]
CMD ["hub", "--host=0.0.0.0"]
