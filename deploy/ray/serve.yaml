# Salver on Ray Serve. Start it with `serve run deploy/ray/serve.yaml`; docs/scaling.md has the details.
proxy_location: EveryNode

http_options:
  host: 0.0.0.0
  port: 8501

grpc_options:
  port: 8500
  grpc_servicer_functions:
    - salver.cluster.application.add_grpc_methods

logging_config:
  enable_access_log: false

# Keep this the cluster's only application: TF Serving's gRPC clients do not say which one they want.
applications:
  - name: salver
    route_prefix: /
    import_path: salver.cluster.application:build
    runtime_env:
      env_vars:
        # Salver never blocks its event loop for long, so it can share Ray's and save each request a thread switch.
        RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0"
    args:
      # A folder that every node has mounted, or an s3:// or gs:// URI. Flags of `salver serve` go here too.
      path: /models
    deployments:
      - name: Salver
        ray_actor_options:
          num_cpus: 1
        autoscaling_config:
          min_replicas: 2
          max_replicas: 16
          target_ongoing_requests: 8
        health_check_period_s: 2 # how soon a dead replica is noticed and replaced
