# One image for Ray's head and workers, MLflow and the submitter. docs/kubernetes.md has the commands.

# Any image with bash, useradd, Python 3.14 with venv, and gcc or apt-get.
ARG BASE=python:3.14-slim-trixie
FROM ${BASE}

# Unset, torch is the CUDA 13 build. It runs without a GPU, or with driver 580 or later and a Turing or newer card.
# The URL of PyTorch's cpu index gives an image that is several gigabytes smaller, without the `gpu` extra.
ARG TORCH_INDEX=

# On a GPU torch sends some operations to Triton, which compiles a launcher for them.
RUN case "$TORCH_INDEX" in */cpu | */cpu/) exit 0 ;; esac; command -v gcc && exit 0; \
    apt-get update \
 && apt-get install --yes --no-install-recommends gcc libc6-dev \
 && rm -r /var/lib/apt/lists

# GKE mounts the driver under /usr/local/nvidia, and leaves it to the image to look there.
ENV PATH=/opt/skysweep/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1

# The dependencies have their own layer, which a change to the source does not invalidate.
# Another build of torch has its own CUDA libraries, so the default build's pins are dropped for it.
COPY pyproject.toml constraints.txt /usr/src/skysweep/
RUN cd /usr/src/skysweep \
 && python3 -m venv /opt/skysweep \
 && extras="autopilot detector kubernetes maps meshes server" \
 && case "$TORCH_INDEX" in */cpu | */cpu/) ;; *) extras="$extras gpu" ;; esac \
 && python -c "import sys, tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*sum(map(p['optional-dependencies'].__getitem__, sys.argv[1:]), p['dependencies']), sep='\n')" $extras >requirements.txt \
 && if [ -n "$TORCH_INDEX" ]; then \
      sed -i -E '/^(cuda|nvidia)[-_]|^triton=/d' constraints.txt \
      && pip install --no-deps -c constraints.txt --index-url "$TORCH_INDEX" torch torchvision; \
    fi \
 && pip install -c constraints.txt -r requirements.txt \
 && useradd --create-home --non-unique --uid 1000 skysweep

COPY . /usr/src/skysweep/
RUN pip install --no-deps /usr/src/skysweep \
 && echo "{}" >/home/skysweep/ray_bootstrap_config.yaml

# The empty file above keeps a Ray head from probing cloud metadata addresses, and these disable telemetry.
ENV HOME=/home/skysweep \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled: \
    MLFLOW_DISABLE_TELEMETRY=true
USER 1000:1000
WORKDIR /home/skysweep
CMD ["skysweep", "--help"]
