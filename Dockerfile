# Triton with hps-migrate and its plugin. An engine loads only in the TensorRT that built it, so the plugin,
# the builder and the server all use the one in this image. See docs/plugin.md.
ARG TRITON_RELEASE=25.06
FROM nvcr.io/nvidia/tritonserver:${TRITON_RELEASE}-py3

RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        cmake g++ libhiredis-dev libssl-dev make nlohmann-json3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml hatch_build.py README.md LICENSE /tmp/source/
COPY migrate /tmp/source/migrate
COPY plugins /tmp/source/plugins
COPY sample_models /tmp/source/sample_models

# --data reads Parquet with the base install's pyarrow, and buckets with the s3 and gcs extras.
# The `tensorrt` package would bring a second TensorRT. Take only its bindings, at the image's version, and
# give them their usual name. The environment stays off PATH, where Triton's Python backend would pick it up.
RUN set -eu; \
    python3 -m venv /opt/hps-migrate; \
    python=/opt/hps-migrate/bin/python; \
    cuda=$(nvcc --version | sed -n 's/.*release \([0-9]*\)\..*/\1/p'); \
    version=$(printf '#include <NvInferVersion.h>\nNV_TENSORRT_MAJOR NV_TENSORRT_MINOR NV_TENSORRT_PATCH\n' \
        | c++ -E -P -xc++ - | tail -n 1 | tr ' ' .); \
    $python -m pip install --no-cache-dir '/tmp/source[redis,s3,gcs]' \
        "cuda-python==$cuda.*" "tensorrt-cu$cuda-bindings==$version.*"; \
    site=$($python -c 'import sysconfig; print(sysconfig.get_path("purelib"))'); \
    printf 'from tensorrt_bindings import *\nfrom tensorrt_bindings import __version__\n' > "$site/tensorrt.py"; \
    ln -s /opt/hps-migrate/bin/hps-migrate /usr/local/bin/hps-migrate; \
    rm -rf /tmp/source

# The image fails to build here unless its TensorRT accepts the plugin.
RUN HPS_REDIS=ON hps-migrate build-plugin -o /opt/hps-migrate/plugin \
    && /opt/hps-migrate/bin/python -c 'import ctypes, tensorrt; \
ctypes.CDLL("/opt/hps-migrate/plugin/libhps_plugin.so"); \
assert tensorrt.get_plugin_registry().get_creator("HPS_TRT", "1")'
