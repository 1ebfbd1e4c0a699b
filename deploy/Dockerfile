# A stand-in for the tensorflow/serving image. From the repository's root:
#   docker build -f deploy/Dockerfile -t salver .
#   docker build -f deploy/Dockerfile -t salver:gpu --target gpu .
#   docker build -f deploy/Dockerfile -t salver --build-arg EXTRAS=tftext,forests,onnx .
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels .

FROM ${BASE} AS common
# Group 0 may write the cache and the state, for platforms that choose the user's number themselves.
RUN useradd --uid 10001 --no-create-home salver \
    && install -d /models \
    && install -d -o salver -g 0 -m 775 /var/cache/salver /var/lib/salver \
    && ln -s /usr/local/bin/tensorflow_model_server /usr/bin/tensorflow_model_server
COPY --chmod=755 deploy/tf_serving_entrypoint.sh /usr/bin/tf_serving_entrypoint.sh
ENV MODEL_BASE_PATH=/models MODEL_NAME=model SALVER_CACHE_DIR=/var/cache/salver SALVER_STATE_DIR=/var/lib/salver PYTHONUNBUFFERED=1
EXPOSE 8500 8501
ENTRYPOINT ["/usr/bin/tf_serving_entrypoint.sh"]

# CUDA's libraries come as wheels. The host's container toolkit supplies the driver.
FROM common AS gpu
ARG EXTRAS=server
RUN --mount=from=build,source=/wheels,target=/wheels pip install --no-cache-dir "$(echo /wheels/*.whl)[gpu,cloud,tracing,${EXTRAS}]"
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001

# The last stage is the default.
FROM common AS cpu
ARG EXTRAS=server
RUN --mount=from=build,source=/wheels,target=/wheels pip install --no-cache-dir "$(echo /wheels/*.whl)[server,cloud,tracing,${EXTRAS}]"
USER 10001
