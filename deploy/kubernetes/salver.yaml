# Set the image, MODEL_NAME and the volume claim, then:
#   kubectl create secret generic salver-tokens \
#     --from-literal=auth="$(openssl rand -hex 32)" --from-literal=admin="$(openssl rand -hex 32)"
#   kubectl apply -f deploy/kubernetes/salver.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: salver
spec:
  # No `replicas`: applying this file again would undo the autoscaler's choice.
  selector:
    matchLabels: {app.kubernetes.io/name: salver}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: salver}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45 # the pause below, 25 s for the calls in flight, and a margin
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: salver}
      containers:
        - name: salver
          image: salver:0.1.0
          args: [--enable_grpc_healthcheck_service]
          env:
            - {name: MODEL_NAME, value: model}
            # No pod starts until the secret exists, so none is ever open by mistake.
            - {name: SALVER_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: salver-tokens, key: auth}}}
            - {name: SALVER_ADMIN_TOKEN, valueFrom: {secretKeyRef: {name: salver-tokens, key: admin}}}
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: http, containerPort: 8501}
          # The ports open once the models have loaded. This allows that ten minutes.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Requests keep arriving until every node has learnt that the pod is leaving. SIGTERM follows this pause.
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          # Salver sizes its thread pools by the CPU limit, and its requests and queues by the memory limit.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: cache, mountPath: /var/cache/salver}
            - {name: state, mountPath: /var/lib/salver}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models, readOnly: true}
        - {name: cache, emptyDir: {}}
        - {name: state, emptyDir: {}} # use a claim to keep holds and rollbacks when a pod is replaced
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: salver
spec:
  selector: {app.kubernetes.io/name: salver}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: http, port: 8501, targetPort: http, appProtocol: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: salver
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: salver}
  minReplicas: 2
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # A new pod is busy loading its models and racing their engines. That is not demand.
    scaleUp: {stabilizationWindowSeconds: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: salver
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: salver}
