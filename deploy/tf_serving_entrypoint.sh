#!/bin/sh
# The last use of a flag wins, so the container's arguments override these.
# `exec` makes the server the process that `docker stop` signals.
name="${MODEL_NAME:-model}"
exec tensorflow_model_server --port=8500 --rest_api_port=8501 \
    --model_name="$name" --model_base_path="${MODEL_BASE_PATH:-/models}/$name" "$@"
