# Needs BuildKit, the default builder from Docker 23 on, or buildah.
# The base's CUDA is the one that the locked torch was built with: cuda-toolkit in docker/cuda.lock.
ARG BASE=nvidia/cuda:13.0.3-devel-ubuntu24.04

# `--build-context wheels=DIR` replaces this empty stage with a folder of wheels for pip to look in.
FROM scratch AS wheels
WORKDIR /none

# hadolint ignore=DL3006
FROM ${BASE}

# The distribution keeps only the newest version of a package, so a pinned one would soon fail to install.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates g++ git libaio-dev python3-dev python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && git config --system safe.directory '*' \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# The optional secrets are for a private index: pip's settings, and the CA bundle that they name.
COPY docker/requirements.lock docker/cuda.lock /opt/dsparity/
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=ca \
    --mount=type=bind,from=wheels,target=/run/wheels \
    grep -v '^deepspeed==' /opt/dsparity/requirements.lock >/tmp/requirements.txt \
    && pip install --find-links /run/wheels --constraint /opt/dsparity/cuda.lock --requirement /tmp/requirements.txt \
    && rm /tmp/requirements.txt

# Turing to Blackwell, and PTX for what comes later. Ops built at run time target the GPU at hand instead.
ARG TORCH_CUDA_ARCH_LIST="7.5;8.0;8.6;8.9;9.0;10.0;12.0+PTX"
# How many compilers run at once. Each takes up to 2 GB.
ARG MAX_JOBS=4
COPY docker/install-deepspeed docker/portable-g++ /opt/dsparity/
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=ca \
    /opt/dsparity/install-deepspeed /opt/dsparity/requirements.lock

# A change to dsparity itself rebuilds only what follows.
COPY pyproject.toml README.md asv.conf.json /opt/dsparity/source/
COPY benchmarks /opt/dsparity/source/benchmarks
COPY harness /opt/dsparity/source/harness
COPY docker/entrypoint /opt/dsparity/
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=ca \
    pip install --no-deps /opt/dsparity/source \
    && pip check \
    && ln -s /opt/venv/lib/python3*/site-packages/dsparity/suite /opt/dsparity/suite \
    && chmod -R a+rX /opt/dsparity \
    && install -d -m 1777 /data

ENV DSPARITY_IN_IMAGE=1
WORKDIR /data
# tini passes signals on and reaps orphans. The entry point gives up root for the mounted folder's owner.
ENTRYPOINT ["/usr/bin/tini", "-s", "--", "/opt/dsparity/entrypoint"]
CMD []
