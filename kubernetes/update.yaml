# A daily, gated update of the replicas in serving.yaml. See docs/kubernetes.md. No cluster has run this.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: update
spec:
  schedule: "0 6 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0  # A model that failed its gate would fail again.
      template:
        spec:
          restartPolicy: Never
          nodeSelector:
            nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 900  # On SIGTERM, update puts the replicas back.
          containers:
            - name: update
              image: registry.example.com/hps-migrate:25.06
              args:
                - hps-migrate
                - update
                - /models/repo
                - /models/checkpoint
                - --data=/models/heldout
                - --min-auc=0.75
                - --max-regression=0.02
                - --engine=required
                - --keep=3
                - --url=http://triton-0.triton-replicas:8000
                - --url=http://triton-1.triton-replicas:8000
                - --json
              env:
                - name: ADMIN_KEY
                  valueFrom:
                    secretKeyRef: {name: triton-admin, key: key}
                - name: HPS_TRITON_HEADERS
                  value: "admin-key: $(ADMIN_KEY)"
              resources:
                limits: {nvidia.com/gpu: 1, memory: 32Gi}
              volumeMounts:
                - {name: models, mountPath: /models}
          volumes:
            - name: models
              persistentVolumeClaim: {claimName: models}
