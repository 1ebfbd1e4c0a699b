# Set the image, create the secret salver-tokens as ../kubernetes/salver.yaml shows, and apply this file.
# An InferenceService then chooses it with `runtime: salver`.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: salver
spec:
  # Not selected automatically, so services that use KServe's own TensorFlow runtime stay on it.
  supportedModelFormats:
    - {name: tensorflow, version: "1", autoSelect: false}
    - {name: tensorflow, version: "2", autoSelect: false}
  protocolVersions: [v1, grpc-v1, v2, grpc-v2]
  containers:
    - name: kserve-container
      image: salver:0.1.0
      # These override the entrypoint's flags. KServe fills in the name, and downloads the model to /mnt/models.
      args:
        - "--model_name={{.Name}}"
        - --model_base_path=/mnt/models
        - --rest_api_port=8080
        - --port=9000
      env:
        - {name: SALVER_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: salver-tokens, key: auth}}}
        - {name: SALVER_ADMIN_TOKEN, valueFrom: {secretKeyRef: {name: salver-tokens, key: admin}}}
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
