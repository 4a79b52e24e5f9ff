# Two replicas of Triton on one repository. See docs/kubernetes.md. No cluster has run this.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 200Gi
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: triton
spec:
  replicas: 2
  serviceName: triton-replicas
  podManagementPolicy: OrderedReady  # One build at a time.
  selector:
    matchLabels: {app: triton}
  template:
    metadata:
      labels: {app: triton}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
    spec:
      # The replicas share one engine, which loads only on the model of GPU that built it.
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      initContainers:
        - name: build
          image: registry.example.com/hps-migrate:25.06
          args:
            - hps-migrate
            - build
            - /models/repo
            - --plugin-library=/opt/hps-migrate/plugin/libhps_plugin.so
          resources:
            limits: {nvidia.com/gpu: 1, memory: 32Gi}
          volumeMounts:
            - {name: models, mountPath: /models}
      containers:
        - name: triton
          image: registry.example.com/hps-migrate:25.06
          args:
            - hps-migrate
            - serve
            - /models/repo
            - --host=0.0.0.0
            - --
            - --log-file=/proc/1/fd/1  # For kubectl logs.
            - --strict-readiness=false  # Or a version that fails to load takes the pod out of service.
            - --exit-timeout-secs=30
            - --http-restricted-api=model-repository:admin-key=$(ADMIN_KEY)
            - --grpc-restricted-protocol=model-repository:admin-key=$(ADMIN_KEY)
          env:
            - name: ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: triton-admin, key: key}
            - name: HPS_TRITON_HEADERS
              value: "admin-key: $(ADMIN_KEY)"
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # Triton opens its ports once the tables are loaded. This allows 30 minutes.
          startupProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 10
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:  # The Service takes a moment to stop sending requests.
              exec:
                command: [sleep, "10"]
          resources:
            requests: {cpu: 4}
            limits: {nvidia.com/gpu: 1, memory: 32Gi}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
---
# For clients.
apiVersion: v1
kind: Service
metadata:
  name: triton
spec:
  selector: {app: triton}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc}
---
# For update and rollback. It gives each pod a name, such as triton-0.triton-replicas.
apiVersion: v1
kind: Service
metadata:
  name: triton-replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: triton}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: triton
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: triton}
